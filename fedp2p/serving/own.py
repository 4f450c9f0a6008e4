"""Which of a version's heads answers: the shared one, or one of this member's. Imports no torch."""

from dataclasses import dataclass, replace
from pathlib import Path
from weakref import WeakKeyDictionary

import msgspec
from msgspec import structs

from fedp2p.data.spelling import as_spelt_in
from fedp2p.errors import BadInput
from fedp2p.storage.records import Answers, GivenRows
from fedp2p.storage.table import ROWS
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


def check_fitted(version: Version, folder: Path) -> None:
    """Raises `BadInput` if a peer stopped before it could choose between its own labels and the shared."""
    if version.own is not None or not (version.finished and version.provenance.has_data):
        return
    if not isinstance(shared := version.model, Classifier):
        return
    given = ROWS.read(folder) or GivenRows()
    known = as_spelt_in(shared.labels, given.labels)
    kept_out = sum(rows for label, rows in given.labels.items() if label not in known)
    if shared.lists or 2 * kept_out > sum(given.labels.values()):
        raise BadInput(
            f"this member's own head for version {version.name} is not fitted yet, and the shared labels may "
            "not be its own: let its peer run until it is done, or give --answers shared"
        )


def for_trials(version: Version) -> Version:
    """With heads that were fitted without this member's validation rows."""
    if (own := own_heads(version.own)) is None:
        return version
    heads = {kind: head.for_trials() for kind, head in own.heads.items()}
    return replace(version, own=msgspec.msgpack.encode(structs.replace(own, heads=heads)))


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
