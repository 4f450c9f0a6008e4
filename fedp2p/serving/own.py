"""Which of a version's heads answers: the shared one, or one of this member's. Imports no torch."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import msgspec

from fedp2p.errors import BadInput
from fedp2p.storage.records import Answers
from fedp2p.storage.versions import Version
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.gain import Comparison
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.own.records import Correspondence, HeadKind, OwnHeads

NOT_FITTED = "this member has no head of its own for it; a peer with rows fits one once a run has finished"


@dataclass(frozen=True)
class ServedHead:
    model: Classifier
    kind: HeadKind
    reason: str  # to follow "as"
    holds_rows: bool = False  # of this member, beyond what the shared model does
    comparison: Comparison | None = None
    metrics: Metrics | None = None  # on this member's rows, where the federation's don't speak for it
    correspondence: tuple[Correspondence, ...] = ()
    warnings: tuple[str, ...] = ()


def own_heads(own: bytes | None) -> OwnHeads | None:
    """None if there are none, or they are damaged."""
    try:
        return msgspec.msgpack.decode(own, type=OwnHeads) if own else None
    except msgspec.DecodeError:
        return None


_known = WeakKeyDictionary[Version, dict[Answers, ServedHead]]()


def served_head(version: Version, answers: Answers) -> ServedHead:
    """The same object each time, or its model would be loaded again. Raises `BadInput` if there is none."""
    shared = Classifier.of(version.model)
    if answers not in (heads := _known.setdefault(version, {})):
        heads[answers] = _chosen(version, shared, answers)
    return heads[answers]


def _chosen(version: Version, shared: Classifier, answers: Answers) -> ServedHead:
    heads, name = own_heads(version.own), version.name
    if heads is None and version.own is not None and answers != "shared":
        raise BadInput(
            f"this member's own head for version {name} is damaged: start its peer, which fits it again, "
            "or give --answers shared"
        )
    kind: HeadKind = "shared" if heads is None else heads.auto
    kind = kind if answers == "auto" else answers
    head = heads.heads.get(kind) if heads else None
    if kind == "own" and head is None:
        why = "a head needs two labels, and its rows have fewer" if heads else NOT_FITTED
        raise BadInput(f"version {name} can't answer in this member's own labels, as {why}")
    if head is None and version.checkpoint.state.is_untrained:
        raise BadInput(
            f"version {name} has no shared head, as too few labels could be shared: only a member with rows "
            "of two labels can answer, with its own head. --labels on every member puts them all in"
        )
    reason = f"--answers {answers} was given" if answers != "auto" else heads.reason if heads else ""
    comparison = heads.comparisons.get(kind) if heads else None
    metrics = comparison.shared if comparison and (head or shared.lists) else None
    return ServedHead(
        model=head.on(shared) if head else shared,
        kind=kind,
        reason=reason or NOT_FITTED,
        holds_rows=bool(head and head.holds_rows),
        comparison=comparison,
        metrics=metrics,
        correspondence=heads.correspondence if heads else (),
        warnings=heads.warnings if heads else (),
    )
