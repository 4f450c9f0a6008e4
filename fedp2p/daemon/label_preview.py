"""While a peer waits, its status shows which labels a run would have, and who holds each."""

from collections import defaultdict

from fedp2p.data.spelling import as_spelt_in, likely_twins, merged
from fedp2p.protocol.view import View
from fedp2p.status.report import LabelStatus

MOST_NAMES = 20_000  # in one status
MOST_TWINS = 50


def label_preview(view: View, waits: bool) -> tuple[tuple[LabelStatus, ...], tuple[tuple[str, str], ...]]:
    """Holders and likely twins. Twins stay in sight afterwards, as a run may start before anyone looks."""
    held = {one.name: one.member.schema for one in view.members if one.member.schema}
    labels = merged(list(held.values()), view.state.model.schema if view.state else ())
    spellings = {name: as_spelt_in(labels, own) for name, own in held.items()}
    twins = likely_twins(tuple(frozenset(own.values()) for own in spellings.values()))[:MOST_TWINS]
    return _holders(labels, spellings) if waits else (), twins


def _holders(labels: tuple[str, ...], spellings: dict[str, dict[str, str]]) -> tuple[LabelStatus, ...]:
    """`spellings` says, for each member, how its own are spelt among the labels."""
    holders, others = defaultdict[str, list[str]](list), defaultdict[str, set[str]](set)
    for name in sorted(spellings):
        for own, shared in spellings[name].items():
            holders[shared].append(name)
            others[shared] |= {own} - {shared}
    listed = max(1, MOST_NAMES // max(1, len(labels)))
    return tuple(
        LabelStatus(
            label=label, members=tuple(holders[label][:listed]), other_spellings=tuple(sorted(others[label]))
        )
        for label in labels
    )
