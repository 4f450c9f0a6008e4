"""While a peer waits, its status shows which labels a run would have, and who holds each."""

from collections import defaultdict

from fedp2p.data.spelling import as_spelt_in, likely_twins, merged
from fedp2p.protocol.view import View
from fedp2p.status.report import LabelStatus

MOST_NAMES = 20_000  # in one status
MOST_TWINS = 50


def label_holders(view: View) -> tuple[LabelStatus, ...]:
    labels, spellings = _spellings(view)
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


def twin_labels(view: View) -> tuple[tuple[str, str], ...]:
    """They stay in sight afterwards, since a run may start before anyone looks."""
    return likely_twins(tuple(frozenset(own.values()) for own in _spellings(view)[1].values()))[:MOST_TWINS]


def _spellings(view: View) -> tuple[tuple[str, ...], dict[str, dict[str, str]]]:
    """The labels, and for each member how its own are spelt among those."""
    held = {one.name: one.member.schema for one in view.members if one.member.schema}
    labels = merged(list(held.values()), view.state.model.schema if view.state else ())
    return labels, {name: as_spelt_in(labels, own) for name, own in held.items()}
