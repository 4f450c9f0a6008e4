"""A node as its user sees it: what it is doing or waiting for, its members, and what a run fell short of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedp2p.config.plan import Plan
from fedp2p.errors import listed
from fedp2p.privacy.cover import FEWEST_MEMBERS
from fedp2p.privacy.disclosure import Disclosure
from fedp2p.privacy.statement import THIN_COVER
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.readiness import Rest, Train, Verdict, Wait
from fedp2p.protocol.records import Member, Phase, Position
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.contributor import Contributor
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.succession import asks_for_a_run, open_requests
from fedp2p.protocol.state.task import Task
from fedp2p.protocol.sums.kinds import sum_for
from fedp2p.protocol.timing import LinkMonitor

FULL_SAY = 0.9  # of a run's steps


@dataclass(frozen=True)
class Situation:
    phase: Phase
    detail: str


@dataclass(frozen=True)
class MemberView:
    member: Member
    name: str  # distinct among the members
    address: str
    level: bool  # it is known to hold this peer's state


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
    situation: Situation
    members: tuple[MemberView, ...]  # the live ones, this peer included
    aggregator: str | None
    gossip: GossipView | None
    problems: Mapping[str, str]  # by address, why a peer that was seen is no member
    addresses: tuple[str, ...]  # of all who have been members since this peer started
    warnings: tuple[str, ...]
    refused_messages: int


def member_views(membership: Membership, position: Position) -> tuple[MemberView, ...]:
    me, names = membership.me, membership.names()
    entries = [membership.entries[member.id] for member in membership.others]
    others = [
        MemberView(one.member, names[one.member.id], one.address, one.position == position) for one in entries
    ]
    return (MemberView(me, names[me.id], me.addresses[0], level=True), *others)


def warnings_of(
    membership: Membership, replica: Replica, sent: Disclosure, link: LinkMonitor
) -> tuple[str, ...]:
    state, names = replica.state, membership.names()
    known = [membership.me, *(entry.member for entry in membership.entries.values())]
    found = shortfalls(replica.rules.task, state) if state else []
    if state and state.done and not state.progress.failure:
        took_part = {one.id for one in state.attendance.members}
        sitting_out = (one for one in membership.live if one.excuse and one.id not in took_part)
        left_out = [one.name for one in sitting_out if one.shard_id not in state.attendance.turns]
        if left_out and state.attendance.turns:
            found.append(f"the last run had none of the rows of {listed(left_out)}, whose status says why")
    expects_masks = sent.cover or sum(member.has_data for member in known) >= FEWEST_MEMBERS
    if replica.rules.plan.masks_possible and sent.exposed and expects_masks:
        found.append(THIN_COVER)
    if state and not state.done and link.notice:
        found.append(link.notice)
    found += [
        f"{names[member_id]} can't be dialled at {entry.address}, so another member relays; "
        "check its firewall, or give it --advertise"
        for member_id, entry in membership.entries.items()
        if entry.alive and entry.via
    ]
    return tuple(found)


def situation_of(
    membership: Membership, replica: Replica, verdict: Verdict, pause: Wait | None, overdue: Sequence[str]
) -> Situation:
    """`pause` and `overdue` are what this peer waits for, if it is the aggregator."""
    me, state, plan = membership.me, replica.state, replica.rules.plan
    if me.preparing or replica.shape is None:
        return Situation("preparing", "preparing")
    if state and state.done and not replica.ahead():
        held_up = isinstance(verdict, Wait) and verdict.lasting
        if state.progress.failure and (held_up or isinstance(verdict, Rest)):
            return Situation("failed", _failed_detail(state))
        if isinstance(verdict, Rest):
            return Situation("done", _done_detail(plan, membership, state))
        if isinstance(verdict, Wait) and held_up and not _awaits_a_run(state, me):
            why = f"this peer sits out: {me.trouble}" if me.excuse == "unconfirmed" else verdict.reason
            return Situation("done", f"serving the model; {why}")
    if me.trouble:
        return Situation("waiting", f"this peer sits out: {me.trouble}")
    if isinstance(verdict, Wait):
        return Situation("waiting", verdict.reason)
    if not isinstance(verdict, Train) or state is None:
        return Situation("waiting", "fetching the newest model" if replica.ahead() else "about to start")
    if pause:
        return Situation("waiting", pause.reason)
    progress, names = state.progress, membership.names()
    detail = f"round {progress.round} of {progress.rounds}"
    detail = f"version {state.heritage.version}, {detail}" if state.heritage.version > 1 else detail
    if me.offer and me not in verdict.members:
        detail += f"; this peer has a new {replica.rules.task.noun}, so its rows join the next version"
    elif overdue:
        detail += f"; waiting for {listed(names.get(member_id, 'a lost member') for member_id in overdue)}"
    elif activity := sum_for(replica.rules, state).activity:
        detail += f"; {activity}"
    elif progress.step >= progress.steps:
        detail += "; settling on the final model"
    return Situation("training", detail)


def shortfalls(task: Task, state: State) -> list[str]:
    """All that a finished run lacks. Every member finds the same."""
    progress, attendance, scoring = state.progress, state.attendance, state.scoring
    if not state.is_version:
        return []
    names_by_shard = {member.shard_id: member.name for member in attendance.members}
    most_turns = max(attendance.turns.values(), default=0)
    absent = [
        f"{names_by_shard.get(shard_id, 'a former member')} ({turns} of {progress.step} steps)"
        for shard_id, turns in attendance.turns.items()
        if turns < FULL_SAY * most_turns
    ]
    applying = {
        f"the last run had only part of the rows of {listed(absent)}": bool(absent),
        **dict.fromkeys(task.shortfalls(state), True),
        f"privacy budgets ran out after {progress.step} of {progress.steps} steps": (
            progress.step < progress.steps and not progress.stopped_early
        ),
        "the last model was not scored: its validation sum had no rows, or was skipped for lack of cover": (
            scoring.latest is None or scoring.latest.round != progress.round
        ),
        "the scores cover only part of the members' validation rows": (
            scoring.served is not None and not scoring.on_all_rows
        ),
    }
    return [warning for warning, applies in applying.items() if applies]


def _awaits_a_run(state: State, me: Member) -> bool:
    return state.progress.replanned or bool(open_requests(state, [me])) or asks_for_a_run(state, me)


def _failed_detail(state: State) -> str:
    serving = "The best model so far is still served. " if state.served else ""
    serving = "The earlier version is still served. " if state.origin.finished else serving
    return f"the run failed: {state.progress.failure}. {serving}Once that is mended, restart a member"


def _done_detail(plan: Plan, membership: Membership, state: State) -> str:
    me, detail = membership.me, f"finished after {state.progress.round} rounds; serving the model"
    if me.trouble:
        return f"{detail}. This peer sits out: {me.trouble}"
    if plan.private and me.offer and not state.attendance.credit.get(me.shard_id):
        return f"{detail}, which has not seen this peer's rows: another version needs more privacy budget"
    if any(member.preparing for member in membership.live):
        return f"{detail} while another member prepares"
    if state.progress.stopped_early and state.progress.step:
        return f"{detail} that was solved before the steps, as tuning didn't help; --epochs makes it go on"
    return detail
