"""Who aggregates. No vote is needed: if views differ for a while, the fork rule settles it."""

from collections.abc import Sequence

from fedp2p.protocol.records import Member
from fedp2p.protocol.state import State


def elect(state: State | None, live: Sequence[Member]) -> str:
    """The last round's aggregator while it lives; else the lowest id, among the ready if there are any."""
    incumbent = state.progress.aggregator if state else None
    return min(live, key=lambda member: (member.id != incumbent, not member.ready, member.id)).id
