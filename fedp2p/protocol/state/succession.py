"""When a federation owes a new version, and whom that waits for."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from fedp2p.config.plan import Plan
from fedp2p.protocol.records import Member, Participant, VersionRequest
from fedp2p.protocol.state.requests import RequestLog
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.state.transitions import ENOUGH_CREDIT, MOST_REPEATS

PeerT = TypeVar("PeerT", Member, Participant)


def of_the_federation(state: State, live: Sequence[Member]) -> list[Member]:
    """A peer with no state may yet join another federation that it has met."""
    return [member for member in live if member.origin and member.origin.id == state.origin.id]


def open_requests(state: State | None, live: Sequence[Member]) -> dict[str, VersionRequest]:
    log = state.heritage.requests if state else RequestLog()
    return {one.id: one.request for one in live if one.request and log.is_open(one.request)}


def excused(state: State, live: Sequence[Member]) -> set[str]:
    return {member for request in open_requests(state, live).values() for member in request.without}


def is_due(plan: Plan, state: State, live: Sequence[Member]) -> bool:
    """After a run has ended."""
    ours = of_the_federation(state, live)
    if state.progress.replanned or open_requests(state, ours):
        return True
    # Only a user's request may go on without the members whose budget the last version spent.
    if plan.private and not state.progress.failure and any(one.needs_budget or one.excuse for one in ours):
        return False
    founders_are_here = set(state.attendance.founders) <= {one.shard_id for one in ours if one.ready}
    return (state.attendance.owed and founders_are_here) or any(
        asks_for_a_run(state, member) for member in ours
    )


def is_outdated(state: State, live: Sequence[Member]) -> bool:
    """While a run is under way: whether it has rows that are no more, or a user wants another."""
    ours = of_the_federation(state, live)
    return bool(open_requests(state, ours)) or any(
        was.rows and now and now.ready and now.shard_id != was.shard_id
        for was, now in whereabouts(state, ours)
    )


def asks_for_a_run(state: State, member: Member) -> bool:
    progress, credit = state.progress, state.attendance.credit
    if not member.ready or member.needs_budget:
        return False
    if progress.failure:
        return tickets([member])[0] not in progress.tried_by
    if member.shard_id not in credit:
        return True
    return credit[member.shard_id] < ENOUGH_CREDIT and state.heritage.repeats < MOST_REPEATS


def tickets(members: Iterable[Member]) -> tuple[str, ...]:
    """One for each member with rows, which changes when it restarts or its rows do."""
    return tuple(short_hash(member.id, member.boot, member.shard_id) for member in members if member.offer)


def whereabouts(state: State, live: Sequence[Member]) -> list[tuple[Participant, Member | None]]:
    """Each member of the last run, and the live peer that it is."""
    return list(matched(state.attendance.members, live).items())


def matched(members: Sequence[Participant], peers: Sequence[PeerT]) -> dict[Participant, PeerT | None]:
    """By its key, or by its rows if it has had to change that. Never by name, which anyone may have."""
    likenesses: list[Callable[[Participant, PeerT], bool]] = [
        lambda was, now: was.shard_id == now.shard_id,
        lambda was, now: not was.rows and bool(now.rows),  # nothing more is known of it
    ]
    unclaimed = {peer.id: peer for peer in peers}
    found = {one: unclaimed.pop(one.id, None) for one in members}
    for is_like in likenesses:
        for participant in [one for one, peer in found.items() if peer is None]:
            match = next((one for one in unclaimed.values() if is_like(participant, one)), None)
            found[participant] = unclaimed.pop(match.id) if match else None
    return found
