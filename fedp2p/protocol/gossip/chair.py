"""A chair is in office for one sum. It deals the groups, adds the few sums at the top, and names the next."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from msgspec import structs

from fedp2p.privacy.cover import covers
from fedp2p.privacy.fixed_point import Integers
from fedp2p.protocol.concurrency import abandon, now
from fedp2p.protocol.environment import Offload
from fedp2p.protocol.gossip import groups, pace, weights
from fedp2p.protocol.gossip.gathering import GARBLED, Gathering
from fedp2p.protocol.gossip.leader import Leader
from fedp2p.protocol.gossip.seal import is_sound, unsealed
from fedp2p.protocol.membership.rpc import CALL_ERRORS, Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Gather, Prepare, Prepared
from fedp2p.protocol.readiness import Readiness
from fedp2p.protocol.records import (
    Announcement,
    Lag,
    Member,
    Outcome,
    Pace,
    Position,
    Seat,
    StepWeights,
    Timing,
)
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.calls import Dropout
from fedp2p.protocol.rounds.office import Garbled, Office, outcome_of
from fedp2p.protocol.state.state import Progress, State
from fedp2p.protocol.sums.sum import Sum
from fedp2p.protocol.timing import paced

log = logging.getLogger(__name__)

OVERDUE_MARGIN_S = 0.5


class Chair(Office):
    def __init__(
        self,
        membership: Membership,
        replica: Replica,
        readiness: Readiness,
        rpc: Rpc,
        offload: Offload,
        leader: Leader,
    ) -> None:
        super().__init__(membership, replica, readiness, rpc, offload)
        self._leader = leader
        self._tried_at: Position | None = None

    @property
    def watched(self) -> str | None:
        """Few members hear from a chair, so only a state that stands still is a reason to probe it."""
        state = self._replica.state
        overdue = state and now() - self._replica.moved_at > state.progress.pace.step_s + OVERDUE_MARGIN_S
        return super().watched if overdue else None

    def _was_handed_office(self) -> bool:
        state = self._replica.state
        return bool(state and self._replica.has_grown and state.progress.aggregator == self._membership.me.id)

    async def _round(self, state: State, members: list[Member]) -> None:
        progress = state.progress
        is_optional = progress.stage == "score" and progress.step < progress.steps
        if is_optional and any(pace.is_overdue(progress.pace, member.id) for member in members):
            return await self._decree("skip", members)
        await super()._round(state, members)
        return await self._hand_over()

    async def _hand_over(self) -> None:
        """To the next chair, or to whoever takes its place."""
        position = self._replica.position
        while self._replica.position == position and not self._in_office():
            chair = self.elected
            self._replica.nudge(member for member in self._membership.live if member.id == chair)
            await self._membership.changed.until(
                lambda: self._replica.position != position or self.elected != chair  # noqa: B023 (awaited here)
            )

    async def _sum(
        self, kind: Sum, announcement: Announcement, members: list[Member]
    ) -> tuple[Outcome, Integers]:
        progress = kind.state.progress
        if kind.is_step and self._plan.steps_in_groups:
            outcome, gathering = await self._step_in_groups(kind, announcement, members)
        else:
            hands = groups.dealt(announcement.roster, self._seed(progress), hiding=False)
            gathering = await self._gather(kind, announcement, hands)
            outcome = outcome_of(kind, announcement, members, progress.accumulation, pace=progress.pace)
        assert outcome.pace is not None
        self._backoff.cleared(member.id for member in members)
        notes = structs.replace(outcome.pace, patience_s=self._patience_s(progress))
        accumulation = progress.accumulation
        if kind.is_step and not gathering.faults:
            timing = _timing_of(gathering)
            accumulation, timings = paced(notes.timings, timing, accumulation, members)
            notes = structs.replace(notes, timing=timing, timings=timings)
        outcome = structs.replace(
            outcome,
            aggregator=self._successor(gathering, notes),
            participants=outcome.participants.abridged(kind.state.attendance.turns),
            accumulation=accumulation,
            pace=notes,
        )
        return outcome, unsealed(gathering.total)[None]

    async def _step_in_groups(
        self, kind: Sum, announcement: Announcement, members: list[Member]
    ) -> tuple[Outcome, Gathering]:
        progress, due = kind.state.progress, weights.due(announcement.roster)
        hiding = self._plan.masks_possible and covers([member.rows for member in members])
        seats, apart = self._seated(kind.state, announcement.roster, members, hiding)
        hands = groups.dealt(seats, self._seed(progress), hiding)
        roster, weight = tuple(seat for hand in hands for seat in hand), sum(seat.weight for seat in seats)
        announcement = structs.replace(
            announcement, roster=roster, step_seats=len(roster), step_weight=weight
        )
        can_go_on = len(hands) > 1 and self._tried_at != progress.position  # a second try takes its time
        self._tried_at = progress.position
        limit_s = pace.time_limit(progress.pace, progress.accumulation, seats) if can_go_on else 0.0

        prepared: dict[str, int] = {}
        preparing = [asyncio.create_task(self._prepare(seat, prepared)) for seat in apart]
        try:
            gathering = await self._gather(kind, announcement, hands, limit_s)
        finally:
            for task in preparing:
                abandon(task)

        seconds, before = gathering.seconds, progress.pace
        slow = pace.slow_among(roster, seconds)
        at_fault = {fault.id for fault in gathering.faults if fault.kind != "garbled"}
        if at_fault and self._readiness.minority(kind.state, [m for m in members if m.id not in at_fault]):
            raise Dropout(next(fault for fault in gathering.faults if fault.id in at_fault))
        if needed := pace.needed(kind.rules.task, kind.state.model.schema, members, before, at_fault):
            raise Dropout(next(fault for fault in gathering.faults if fault.id in needed))
        # A prepared term can be late only by its link, and then the limit has to grow.
        limit_was_short = any(seat.prepared and seat.id in at_fault for seat in roster)
        took_s = now() - gathering.started_at if limit_was_short or not gathering.faults else before.step_s
        notes = structs.replace(
            before,
            step_s=pace.step_seconds(before, took_s, seconds, slow),
            accumulation=progress.accumulation,
            lags=pace.lags_after(before, [*roster, *apart], seconds, slow, at_fault, prepared),
        )
        summed = [seat for seat in roster if seat.id in seconds]
        missed = {seat.shard_id: pace.lag_of(before, seat.id).missed for seat in summed}
        outcome = outcome_of(
            kind,
            announcement,
            [one for one in members if one.id in seconds],
            progress.accumulation,
            pace=notes,
        )
        participants = structs.replace(
            outcome.participants,
            weights=StepWeights(weight, sum(seat.weight for seat in summed), due),
            made_up={shard_id: steps for shard_id, steps in missed.items() if steps},
        )
        return structs.replace(outcome, participants=participants), gathering

    def _seated(
        self, state: State, roster: Sequence[Seat], members: list[Member], hiding: bool
    ) -> tuple[list[Seat], list[Seat]]:
        """Those in the step, and those that work apart. Cover comes before speed."""
        notes = state.progress.pace
        apart = pace.working_apart(self._replica.rules.task, state.model.schema, members, notes)
        seated = weights.reweighted(roster, members, notes.lags, apart)
        if groups.can_cover(seated) if hiding else any(seat.turn for seat in seated):
            return seated, [structs.replace(one, turn=max(1, one.turn)) for one in roster if one.id in apart]
        unprepared = {member_id: Lag(missed=lag.missed) for member_id, lag in notes.lags.items()}
        return weights.reweighted(roster, members, unprepared, ()), []

    async def _gather(
        self, kind: Sum, announcement: Announcement, hands: list[list[Seat]], limit_s: float = 0.0
    ) -> Gathering:
        """Raises `Dropout` or `Garbled` if nothing came of it."""
        progress = kind.state.progress
        self._tell_all_but(announcement.roster)
        tree = groups.as_tree(hands, self._membership.me.id, self._unfit(progress.pace))
        patience_s = self._patience_s(progress)
        timing = progress.pace.timing if kind.is_step else None
        request = Gather(announcement, tree, patience_s, limit_s, timing=timing)
        self._under_way = gathering = self._leader.gathering(request, kind)
        await gathering.run()
        if not announcement.in_groups and not is_sound(gathering.total, announcement, len(gathering.seconds)):
            self._leader.count_bad_term()
            raise Garbled(GARBLED)
        if not gathering.seconds:
            fault = min(gathering.faults, key=lambda one: one.kind == "garbled")
            raise Garbled(GARBLED) if fault.kind == "garbled" else Dropout(fault)
        for fault in gathering.faults:
            name = self._membership.names().get(fault.id, "a lost member")
            log.warning("a step goes on without the group of %s: %s", name, fault.reason)
            self._membership.doubt(fault.id)
        return gathering

    async def _prepare(self, seat: Seat, prepared: dict[str, int]) -> None:
        with suppress(*CALL_ERRORS):
            while not prepared.get(seat.id):
                reply = await self._rpc.ask(seat.id, Prepare(seat.turn), Prepared)
                prepared[seat.id] = reply.rows

    def _successor(self, gathering: Gathering, notes: Pace) -> str:
        """The next by id. A chair stays until a member's back-off is over, as only that chair knows of it."""
        me, unfit = self._membership.me.id, self._unfit(notes)
        if self._backoff.has_failures:
            return me
        return min([me, *gathering.seconds], key=lambda one: (unfit.get(one, 0), one <= me, one))

    def _unfit(self, notes: Pace) -> dict[str, int]:
        """To carry others' sums."""
        slow = {one: 1 for one, lag in notes.lags.items() if lag.slow_steps >= pace.SLOW_STEPS}
        return slow | {member.id: 2 for member in self._membership.live if member.relayed}

    def _patience_s(self, progress: Progress) -> float:
        return max(progress.pace.patience_s, self._backoff.longest_patience_s)

    def _seed(self, progress: Progress) -> object:
        return self._plan.seed, progress.position.run, progress.step, progress.stage


def _timing_of(gathering: Gathering) -> Timing:
    waited_for = [seat.id for seat in gathering.announcement.roster if not seat.prepared]
    compute_s = max((gathering.seconds[one] for one in waited_for), default=0.0)
    return Timing(compute_s, max(0.0, now() - gathering.started_at - compute_s))
