"""The facts that a node's user sees: what it is doing or waiting for, its members, and what is amiss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedp2p.privacy.cover import FEWEST_MEMBERS
from fedp2p.privacy.disclosure import Disclosure
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.readiness import Rest, Train, Verdict, Wait
from fedp2p.protocol.records import Headway, Member, Phase, Position
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.contributor import Contributor
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.succession import asks_for_a_run, open_requests
from fedp2p.protocol.state.transitions import Rules
from fedp2p.protocol.sums.kinds import sum_for
from fedp2p.protocol.timing import LinkMonitor

FRESH_S = 15.0  # of a member's headway


@dataclass(frozen=True)
class Activity:
    phase: Phase
    wait: Wait | None = None  # what holds up this run or, once it is done, the next
    is_behind: bool = False  # a member holds a newer state
    joins_later: bool = False  # this peer's rows don't fit the run's schema
    overdue: Sequence[str] = ()  # the ids of members that the round has waited for unusually long
    long_sum: str = ""  # what the task calls the sum under way, if that takes a while


@dataclass(frozen=True)
class Concerns:
    left_out: tuple[str, ...]  # members that sat out the whole of the last run
    had_thin_cover: bool  # where masks were to be expected
    slow_link: str  # as `LinkMonitor` has logged it


@dataclass(frozen=True)
class MemberView:
    member: Member
    name: str  # distinct among the members
    level: bool  # it is known to hold this peer's state
    headway: Headway | None = None  # if it has told this peer lately


@dataclass(frozen=True)
class GossipView:
    partners: tuple[str, ...]
    chair: str
    exchanges: int

    @classmethod
    def of(cls, partner: Contributor, chair: str, names: Mapping[str, str]) -> "GossipView":
        return cls(tuple(names[one] for one in partner.partners if one in names), chair, partner.terms_given)


@dataclass(frozen=True, kw_only=True)
class View:
    name: str
    me: Member
    rules: Rules
    state: State | None
    activity: Activity
    members: tuple[MemberView, ...]  # the live ones, this peer included
    aggregator: str | None
    gossip: GossipView | None
    problems: Mapping[str, str]  # by id, why an admitted peer does not take part
    concerns: Concerns
    refused_messages: int


def member_views(membership: Membership, position: Position) -> tuple[MemberView, ...]:
    me, names = membership.me, membership.names()
    entries = [membership.entries[member.id] for member in membership.others]
    others = [
        MemberView(
            one.member,
            names[one.member.id],
            one.position == position,
            one.headway if now() - one.headway_at < FRESH_S else None,
        )
        for one in entries
    ]
    return (MemberView(me, names[me.id], level=True), *others)


def concerns_of(membership: Membership, replica: Replica, sent: Disclosure, link: LinkMonitor) -> Concerns:
    state, left_out = replica.state, []
    if state and state.is_version and state.attendance.turns:
        took_part = {one.id for one in state.attendance.members}
        sitting_out = (one for one in membership.live if one.excuse and one.id not in took_part)
        left_out = [one.name for one in sitting_out if one.shard_id not in state.attendance.turns]
    known = [membership.me, *(entry.member for entry in membership.entries.values())]
    expects_masks = sent.cover is not None or sum(member.has_data for member in known) >= FEWEST_MEMBERS
    return Concerns(
        left_out=tuple(left_out),
        had_thin_cover=replica.rules.plan.masks_possible and sent.exposed and expects_masks,
        slow_link=link.notice if state and not state.done else "",
    )


def activity_of(
    membership: Membership, replica: Replica, verdict: Verdict, pause: Wait | None, overdue: Sequence[str]
) -> Activity:
    """`pause` and `overdue` are what this peer waits for, if it is the aggregator."""
    me, state, wait = membership.me, replica.state, verdict if isinstance(verdict, Wait) else None
    if me.preparing or replica.shape is None:
        return Activity("preparing")
    if state and state.done and not replica.ahead():
        rests, held_up = isinstance(verdict, Rest), wait and wait.lasting
        if state.progress.failure and (rests or held_up):
            return Activity("failed")
        if rests or (held_up and not _awaits_a_run(state, me)):
            return Activity("done", wait)
    if me.trouble or not isinstance(verdict, Train) or state is None:
        return Activity("waiting", wait, is_behind=bool(replica.ahead()))
    if pause:
        return Activity("waiting", pause)
    return Activity(
        "training",
        joins_later=bool(me.offer) and me not in verdict.members,
        overdue=overdue,
        long_sum=sum_for(replica.rules, state).activity,
    )


def _awaits_a_run(state: State, me: Member) -> bool:
    return state.progress.replanned or bool(open_requests(state, [me])) or asks_for_a_run(state, me)
