"""Whether training can go on, and under whom. `decide` is a pure function of what a peer knows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fedp2p.data.spelling import are_among, as_spelt_in
from fedp2p.errors import listed
from fedp2p.privacy.cover import FEWEST_MEMBERS, FEWEST_ROWS, beside_the_largest, covers
from fedp2p.privacy.masks import is_masked
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.records import Member, Opening
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.state import succession
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.task import Task
from fedp2p.protocol.sums.givers import as_givers, could_mask, with_followers

WITHOUT = "`fedp2p retrain --without NAME` goes on without one"
THIRD_MEMBER = "waiting a moment for a third member, since updates can't be masked without one"
SETTLE_S = 1.5  # after an arrival, since peers that were started together arrive one by one
THIRD_FOUNDER_S = 5.0  # after the second founder's arrival, for a third that was started with them
UNMASK_AFTER_S = 10.0  # of missing a run's third member, which may only be new to this peer, or slow
FAIL_AFTER_S = 90.0  # of waiting for faulty members; a learner is restarted and tried again within that


@dataclass(frozen=True)
class Wait:
    reason: str
    lasting: bool = True  # it needs someone to step in
    fault: str = ""  # why members that the run needs sit out, if that is all that stops it
    for_peers: bool = False  # who have yet to start, or to be admitted
    for_masks: bool = False  # a ready member could give them, but not in this run


@dataclass(frozen=True)
class Start:
    opening: Opening
    members: list[Member]


@dataclass(frozen=True)
class Train:
    members: list[Member]


@dataclass(frozen=True)
class Finish:
    """Privacy budgets ran out before the schedule did."""


@dataclass(frozen=True)
class Fail:
    cause: str


@dataclass(frozen=True)
class Rest:
    """The run is done, and no rows ask for another."""


Verdict = Wait | Start | Train | Finish | Fail | Rest


class Readiness:
    """`decide`, with the little that it needs to know of the past."""

    def __init__(self, task: Task, membership: Membership, replica: Replica, min_peers: int) -> None:
        self._task = task
        self._membership = membership
        self._replica = replica
        self._min_peers = min_peers
        self._has_seen_training = False
        self._faulty_since: float | None = None
        self._maskless_since: float | None = None

    def verdict(self) -> Verdict:
        return self._with_patience(self._decided())

    def review(self) -> Verdict:
        """The verdict, after noting since when it has been so. Call it regularly."""
        self._has_seen_training |= any(member.phase == "training" for member in self._membership.live)
        verdict = self._decided()
        is_faulty = isinstance(verdict, Wait) and verdict.fault
        self._faulty_since = (self._faulty_since or now()) if is_faulty else None
        self._maskless_since = (self._maskless_since or now()) if self._loses_masks(verdict) else None
        return self._with_patience(verdict)

    def minority(self, state: State, members: Sequence[Member]) -> Wait | None:
        live = as_givers(self._task, self._membership.live, state)
        return minority(state, members, live, _not_counted(state, live, self._membership.expelled))

    def _decided(self) -> Verdict:
        resuming = not (self._has_seen_training or self._replica.has_grown)
        membership, state = self._membership, self._replica.state
        verdict = decide(self._task, state, membership.live, self._min_peers, resuming, membership.expelled)
        beginning = isinstance(verdict, Start) or (isinstance(verdict, Train) and resuming)
        if beginning and now() - membership.last_arrival < SETTLE_S:
            return Wait("about to start", lasting=False)
        return verdict

    def _with_patience(self, verdict: Verdict) -> Verdict:
        if isinstance(verdict, Wait) and verdict.fault and _seconds_since(self._faulty_since) > FAIL_AFTER_S:
            return Fail(verdict.fault)
        return Wait(THIRD_MEMBER, lasting=False) if self._awaits_a_third(verdict) else verdict

    def _awaits_a_third(self, verdict: Verdict) -> bool:
        """Two don't go unmasked while a third may be about to arrive, or to come back."""
        membership = self._membership
        if isinstance(verdict, Start) and self._replica.state is None:
            is_pair = self._task.plan.masks_possible and len(membership.live) == 2
            return is_pair and _seconds_since(membership.last_arrival) < THIRD_FOUNDER_S
        return self._loses_masks(verdict) and _seconds_since(self._maskless_since) < UNMASK_AFTER_S

    def _loses_masks(self, verdict: Verdict) -> bool:
        state, plan = self._replica.state, self._task.plan
        if not (state and isinstance(verdict, Train)) or is_masked(plan, len(verdict.members)):
            return False
        return is_masked(plan, len(state.attendance.members))


def _seconds_since(moment: float | None) -> float:
    return 0.0 if moment is None else now() - moment


def decide(
    task: Task,
    state: State | None,
    live: Sequence[Member],
    min_peers: int,
    resuming: bool,
    removed: Collection[str] = (),
) -> Verdict:
    """`resuming`: this peer has just restarted, and has not yet seen the federation at work."""
    if state is None:
        expected = max(min_peers, *(member.expects for member in live))
        coming, untrained = _coming(task, live)
        ready = [one for one in coming if one.ready]
        return _gathering(live, expected) or _start(task, state, ready, coming, untrained)
    excused = _not_counted(state, live, removed)
    if state.done:
        return _next_run(task, state, live, min_peers, excused)
    givers = as_givers(task, live, state)
    verdict = _going_on(task, state, givers, min_peers, resuming, excused)
    is_stuck = isinstance(verdict, Wait) and verdict.lasting and not verdict.fault
    lost_for_good = is_stuck and any(member.id in removed for member in state.attendance.members)
    # A run that has no place for the third member's rows would wait for its masks for ever.
    needs_newcomer = isinstance(verdict, Wait) and verdict.for_masks and not task.plan.private
    if not (lost_for_good or needs_newcomer or succession.is_outdated(state, givers)):
        return verdict
    next_run = _next_run(task, state, live, min_peers, excused)
    # A private run goes on while it can, since the budget that it has spent would be lost.
    return next_run if is_stuck or (isinstance(next_run, Start) and not task.plan.private) else verdict


def _coming(task: Task, live: Sequence[Member]) -> tuple[Sequence[Member], bool]:
    """The members as a new run would count them, and whether that would leave nothing to train."""
    givers, whole = as_givers(task, live), with_followers(task.plan, live)
    if givers == whole or len(task.schema_for([one for one in givers if one.ready], ())) >= task.fewest_names:
        return givers, False
    return whole, True


def counted(task: Task, state: State | None, live: Sequence[Member]) -> Sequence[Member]:
    """The members as the run under way counts them, or else as the next one would."""
    return as_givers(task, live, state) if state and not state.done else _coming(task, live)[0]


def _not_counted(state: State, live: Sequence[Member], removed: Collection[str]) -> set[str]:
    """The run's members that nobody is to wait for."""
    excused = {*removed, *succession.excused(state, succession.of_the_federation(state, live))}
    return excused & {member.id for member in state.attendance.members} if excused else excused


def _next_run(
    task: Task, state: State, live: Sequence[Member], min_peers: int, excused: Collection[str]
) -> Wait | Start | Rest:
    ours, untrained = _coming(task, succession.of_the_federation(state, live))
    if state.done and not succession.is_due(task.plan, state, ours):
        return Rest()
    ready = [member for member in ours if member.ready and not member.needs_budget]
    if not (state.origin.finished and state.attendance.members):
        wait = _gathering(live, 1 if excused else min_peers) or minority(state, ready, ours, excused)
        return wait or _start(task, state, ready, ours, untrained)
    if wait := _gathering(live, 1):
        return wait
    absent, unable = [], []
    for participant, member in succession.whereabouts(state, ours):
        if participant.id not in excused:
            absent += [participant.name] if member is None else []
            gives = member and member.has_data and member.excuse != "small"
            unable += [member] if member and gives and member not in ready else []
    number = state.next_version
    if absent:
        plan_note = " with the new plan" if state.progress.replanned else ""
        return Wait(f"version {number} waits for {listed(absent)} to be here{plan_note}; {WITHOUT}")
    if spent := [member.name for member in unable if member.needs_budget]:
        return Wait(
            f"version {number} waits for {listed(spent)}, whose privacy budget is spent until their own user "
            f"raises --epsilon; {WITHOUT}"
        )
    if unable:
        names = listed(member.name for member in unable)
        return Wait(f"version {number} waits for {names}, whose status says why it sits out; {WITHOUT}")
    return _start(task, state, ready, ours, untrained)


def _going_on(
    task: Task, state: State, live: Sequence[Member], min_peers: int, resuming: bool, excused: Collection[str]
) -> Verdict:
    if state.origin.finished and state.attendance.members:
        min_peers = min(min_peers, len(state.attendance.members))
    if resuming and (wait := _gathering(live, min_peers)):
        return wait
    # Without them, a peer that has just restarted would take sums over too few members to hide each other.
    if unread := [member.name for member in live if member.offer and member.offer.lacks_schema]:
        return Wait(f"fetching the {task.noun}s of {listed(unread)}", lasting=False)
    schema = set(state.model.schema)
    fitting = [member for member in live if member.offer and are_among(member.schema, schema)]
    members = [member for member in fitting if member.ready]
    spent, faulty = ([member for member in fitting if member.excuse == why] for why in ("spent", "faulty"))
    if state.progress.stage == "score":
        members += spent  # validation rows have a budget of their own

    def obstacle(givers: Sequence[Member]) -> Wait | None:
        return (
            minority(state, givers, live, excused)
            or lacking(task, schema, givers)
            or _unhidden(task, givers, live, schema)
        )

    if not (wait := obstacle(members)):
        return Train(members)
    if spent and not obstacle(members + spent):
        return Finish()
    has_paid = task.plan.private and state.progress.step  # with a budget that no new run would have
    if faulty and not has_paid and not obstacle(members + faulty):
        return Wait(
            wait.reason, fault=f"{listed(m.name for m in faulty)} can't take part: {faulty[0].trouble}"
        )
    if minority(state, members, live, excused) or not lacking(task, schema, members):
        return wait
    whereabouts = succession.whereabouts(state, live)
    if preparing := [one.name for one, member in whereabouts if member and member.preparing]:
        return Wait(f"waiting for {listed(preparing)} to finish preparing", lasting=False)
    if absent := [one.name for one, member in whereabouts if member is None]:
        return Wait(f"{wait.reason}; waiting for {listed(absent)}, or {WITHOUT}")
    return wait


def minority(
    state: State, members: Sequence[Member], live: Sequence[Member], excused: Collection[str]
) -> Wait | None:
    """Unless `members` hold over half of the run's rows. So two sides of a partition can't both go on."""
    counted = [(was, now) for was, now in succession.whereabouts(state, live) if was.id not in excused]
    givers = {member.id for member in members}
    missing = [(was, now) for was, now in counted if was.rows and not (now and now.id in givers)]
    rows, away = (sum(was.rows for was, _ in group) for group in (counted, missing))
    if not missing or 2 * away < rows:
        return None
    names = listed(was.name for was, _ in missing)
    if all(now and now.preparing for _, now in missing):
        return Wait(f"waiting for {names} to finish preparing", lasting=False)
    return Wait(
        f"paused: a run needs over half of its rows, and the ready members hold {1 - away / rows:.0%}; "
        f"waiting for {names}, or {WITHOUT}"
    )


def lacking(task: Task, schema: Collection[str], members: Sequence[Member]) -> Wait | None:
    """Without the rows for one of its names, training would teach the model never to answer it."""
    missing = set(schema).difference(*(member.schema for member in members))
    if missing and (
        missing := missing.difference(*(as_spelt_in(schema, one.schema).values() for one in members))
    ):
        return Wait(f"paused: no ready member holds rows with the {task.noun} {listed(missing)}")
    if task.plan.masking == "required" and not covers(rows := [member.rows for member in members]):
        return Wait(
            f"--masking required needs {FEWEST_MEMBERS} ready members, with {FEWEST_ROWS} training rows "
            f"beside those of the largest; there are {len(members)}, with {beside_the_largest(rows)}"
        )
    return None


def _unhidden(
    task: Task, givers: Sequence[Member], live: Sequence[Member], schema: Collection[str] | None = None
) -> Wait | None:
    """Unless the givers' sums are as well hidden as those of all who have rows would be."""
    plan, ids = task.plan, {member.id for member in givers}
    has_cover = plan.private or covers([member.rows for member in givers])
    missing = [member for member in could_mask(plan, live, schema) if member.id not in ids]
    if not missing or (is_masked(plan, len(givers)) and has_cover):
        return None
    if preparing := [member.name for member in missing if member.preparing]:
        return Wait(f"waiting for {listed(preparing)} to finish preparing", lasting=False)
    return Wait(
        f"paused: masks need {listed(member.name for member in missing)}, whose status says why it gives no "
        "rows; mend that, or stop that peer to go on without masks",
        for_masks=any(member.ready for member in missing),
    )


def _gathering(live: Sequence[Member], min_peers: int) -> Wait | None:
    here = sum(member.has_data for member in live)
    if here < min_peers:
        counted = f"{here} of {min_peers} peers with data {'is' if here == 1 else 'are'} here"
        return Wait(counted, for_peers=True)
    if preparing := [member.name for member in live if member.preparing]:
        return Wait(f"waiting for {listed(preparing)} to finish preparing", lasting=False)
    return None


def _start(
    task: Task, state: State | None, members: list[Member], live: Sequence[Member], untrained: bool
) -> Wait | Start:
    if not members:
        return Wait("every member with data sits out; their status says why")
    earlier = state.model.schema if state else ()
    schema = task.schema_for(members, earlier)
    if objection := task.objection(schema):
        return Wait(objection)
    opening = Opening(schema, succession.open_requests(state, live), untrained)
    if untrained:  # no sum is taken
        return Start(opening, members)
    return lacking(task, schema, members) or _unhidden(task, members, live) or Start(opening, members)


def elect(state: State | None, live: Sequence[Member]) -> str:
    """The last round's aggregator while it lives; else the lowest id, among the ready if there are any,
    and among those that need no relay. An aggregator that needs one gives way to a ready member that doesn't.

    No vote is needed: if views differ for a while, the fork rule settles it.
    """
    incumbent = state.progress.aggregator if state else None
    if any(one.ready and not one.relayed for one in live):
        live = [one for one in live if not one.relayed]
    return min(live, key=lambda one: (one.id != incumbent, not one.ready, one.relayed, one.id)).id
