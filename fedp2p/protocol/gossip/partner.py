"""A member's side of a sum in gossip mode. Its terms are sealed, and a slow one computes them beforehand."""

import asyncio
from dataclasses import dataclass

from fedp2p.data.spelling import are_among
from fedp2p.model import Doubles, Floats
from fedp2p.privacy.fixed_point import Integers
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.gossip.seal import sealed
from fedp2p.protocol.messages import Prepare, Prepared, Refused
from fedp2p.protocol.records import Announcement, Seat
from fedp2p.protocol.rounds.calls import POLL_S
from fedp2p.protocol.rounds.contributor import Contributor
from fedp2p.protocol.state.state import State
from fedp2p.protocol.sums.kinds import sum_for
from fedp2p.protocol.sums.source import Portion, Unable
from fedp2p.protocol.sums.sum import Sum

Computed = tuple[Doubles | Floats, float]  # a term, and the seconds that it took


@dataclass(frozen=True)
class _Preparation:
    purpose: object
    rows: int
    task: asyncio.Task[Computed | None]

    @property
    def made_for(self) -> tuple[object, int]:
        return self.purpose, self.rows

    @property
    def result(self) -> Computed | None:
        return self.task.result() if self.task.done() and not self.task.cancelled() else None


class Partner(Contributor):
    partners: tuple[str, ...] = ()  # in its last group
    terms_given = 0
    _preparation: _Preparation | None = None

    async def prepare(self, request: Prepare) -> Prepared | Refused:
        if not self._plan.steps_in_groups or request.rows > self._longest_turn():
            return Refused("invalid", "the plan has no such turn")
        # On a slow link it may always be a result behind, so any state of the run's steps will do.
        state, me = self._replica.state, self._membership.me
        in_steps = state and not state.done and (state.progress.step or state.progress.stage == "step")
        if not (state and in_steps and me.ready and are_among(me.schema, state.model.schema)):
            return Refused("unable", "this peer has no step to take")
        preparation = self._preparation
        if preparation is None or preparation.purpose != self._purpose(state):
            self._take_preparation()
            task = self._tasks.start(self._compute_ahead(state, request.rows))
            self._preparation = preparation = _Preparation(self._purpose(state), request.rows, task)
        await asyncio.wait([preparation.task], timeout=POLL_S)
        if preparation.task.done() and not preparation.result:
            self._preparation = None if self._preparation is preparation else self._preparation
            return Refused("unable", "its update failed")
        return Prepared(preparation.rows if preparation.result else 0)

    def _may_ask(self, sender: str, announcement: Announcement) -> bool:
        fits_the_plan = self._plan.steps_in_groups and announcement.stage == "step"
        return announcement.in_groups == fits_the_plan and any(
            one.id == sender for one in announcement.roster
        )

    async def _computed(self, kind: Sum, portion: Portion, seat: Seat) -> Computed:
        """A prepared term is taken or dropped here, so it never enters a second sum."""
        preparation = self._take_preparation() if kind.is_step else None
        wanted = self._purpose(kind.state), seat.turn
        if seat.prepared and preparation and preparation.result and preparation.made_for == wanted:
            return preparation.result
        return await super()._computed(kind, portion, seat)

    def _finished(self, term: Integers, announcement: Announcement) -> Integers:
        return sealed(term, announcement)

    def _note_given(self, announcement: Announcement, asker: str) -> None:
        group = [seat.id for seat in announcement.roster] if announcement.in_groups else [asker]
        self.partners = tuple(one for one in group if one != self._membership.me.id) or self.partners
        self.terms_given += 1

    async def _compute_ahead(self, state: State, rows: int) -> Computed | None:
        began_at, kind = now(), sum_for(self._replica.rules, state, "step")
        try:
            return await kind.term(self._source, Portion(rows=rows, distinct=True)), now() - began_at
        except Unable:
            return None

    def _take_preparation(self) -> _Preparation | None:
        preparation, self._preparation = self._preparation, None
        if preparation:
            preparation.task.cancel()
        return preparation

    def _purpose(self, state: State) -> object:
        return state.position.run, state.model.schema, self._membership.me.shard_id
