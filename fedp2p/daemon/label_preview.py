"""While a peer waits, its status shows which labels a run would have, and who holds each."""

from collections import defaultdict

from msgspec import structs

from fedp2p.data.spelling import as_spelt_in, likely_twins, merged
from fedp2p.protocol.state.state import State
from fedp2p.protocol.view import View
from fedp2p.status.report import LabelStatus, Status

MOST_NAMES = 20_000  # in one status
MOST_TWINS = 50


def with_label_preview(status: Status, view: View, state: State | None) -> Status:
    """Twins stay in sight afterwards, since a run may start before anyone looks."""
    held = {one.name: one.member.schema for one in view.members if one.member.schema}
    labels = merged(list(held.values()), state.model.schema if state else ())
    spellings = {name: as_spelt_in(labels, own) for name, own in held.items()}
    twins = likely_twins(tuple(frozenset(own.values()) for own in spellings.values()))[:MOST_TWINS]
    if status.state not in ("preparing", "waiting"):
        return structs.replace(status, likely_twins=twins)
    holders, others = defaultdict[str, list[str]](list), defaultdict[str, set[str]](set)
    for name in sorted(spellings):
        for own, shared in spellings[name].items():
            holders[shared].append(name)
            others[shared] |= {own} - {shared}
    listed = max(1, MOST_NAMES // max(1, len(labels)))
    preview = tuple(
        LabelStatus(
            label=label, members=tuple(holders[label][:listed]), other_spellings=tuple(sorted(others[label]))
        )
        for label in labels
    )
    return structs.replace(status, label_holders=preview, likely_twins=twins)
