"""The rounds, as the member in office runs them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedp2p.privacy.cover import covers
from fedp2p.protocol.aggregate.bench import Bench
from fedp2p.protocol.aggregate.election import elect
from fedp2p.protocol.aggregate.summation import Dropout, Hung, Summation
from fedp2p.protocol.context import Context
from fedp2p.protocol.membership.courier import Declined
from fedp2p.protocol.readiness import Fail, Finish, Start, Train, Wait, lacking, tickets
from fedp2p.protocol.records import (
    MAX_SENTENCE_CHARS,
    Announcement,
    Link,
    Member,
    Outcome,
    Position,
    Timing,
    Turnout,
)
from fedp2p.protocol.state import State
from fedp2p.protocol.sums.kinds import sum_for
from fedp2p.protocol.sums.roster import is_covered
from fedp2p.protocol.surroundings import Invalid
from fedp2p.protocol.waiting import abandon, now

log = logging.getLogger(__name__)

IDLE_S = 0.5
NO_PAYLOAD = np.zeros(0, np.uint8)
OVERDUE_S = 3.0
TRIES_OF_AN_UNUSABLE_SUM = 3


class Aggregator:
    def __init__(self, context: Context) -> None:
        self.pause: Wait | None = None  # for members that are serving a back-off
        self._context = context
        self._bench = Bench()
        self._attempts = context.table.me.boot << 32
        self._repeated: Position | None = None  # a member has given its input to another roster
        self._unusable: Counter[Position] = Counter()
        self._summation: Summation | None = None
        self._timing: Timing | None = None  # of the last step, until the members have been told
        self._told: Position | None = None

    @property
    def elected(self) -> str:
        return elect(self._context.chain.state, self._context.table.live)

    @property
    def overdue(self) -> list[str]:
        """The members that the current round has waited for unusually long."""
        summation = self._summation
        if summation is None or now() - summation.started_at < OVERDUE_S:
            return []
        return [seat.id for seat in summation.announcement.roster if seat.id not in summation.seconds]

    async def run(self) -> None:
        context = self._context
        while True:
            await context.changed.until(self._in_office)
            # A member may hold a round that the last aggregator never got to this peer.
            await context.survey(context.table.others)
            while self._in_office():
                if context.chain.ahead() or context.chain.shape is None or not await self._act():
                    self._tell(context.table.others)
                    await context.changed.wait(IDLE_S)
            self.pause = None

    def _in_office(self) -> bool:
        return self.elected == self._context.table.me.id

    async def _act(self) -> bool:
        """False if there is nothing to do for now."""
        context, self.pause = self._context, None
        state, live = context.chain.state, context.table.live
        match context.verdict():
            case Start(labels, members):
                await self._decree("start", members, labels=labels)
            case Finish():
                await self._decree("finish", live, tried_by=tickets(live))
            case Fail(cause):
                await self._decree("fail", live, cause=cause, tried_by=tickets(live))
            case Train(members) if state:
                sound = self._bench.sound(members, now())
                self.pause = lacking(context.plan, state.model.labels, sound) or self._thin(members, sound)
                if self.pause:
                    return False
                await self._round(state, sound)
            case _:
                return False
        return True

    def _thin(self, members: list[Member], sound: list[Member]) -> Wait | None:
        """A short back-off is no reason to show the other members' terms."""
        had_cover = self._context.plan.masks_possible and covers([member.rows for member in members])
        if had_cover and not covers([member.rows for member in sound]):
            names = ", ".join(member.name for member in members if member not in sound)
            return Wait(f"paused: masks need {names}, whose last term did not come")
        return None

    async def _round(self, state: State, members: list[Member]) -> None:
        context, stage, kind = self._context, state.progress.stage, sum_for(self._context.rules, state)
        seats = kind.seats(members, self._repeated == state.position, self._bench.efforts)
        if not seats or (context.plan.masking == "required" and not is_covered(seats)):
            log.warning("a %s is skipped, as no sum could hide each member's part in it", stage)
            return await self._decree("skip", members)
        self._attempts += 1
        announcement = Announcement(
            context.table.me.id, state.position, self._attempts, stage, seats, kind.rescores(seats)
        )
        seated = {seat.id for seat in seats}
        self._tell([member for member in context.table.others if member.id not in seated])

        layout = kind.coding(len(seats)).dtype, kind.size(announcement.rescoring)
        summation = Summation(context, self._bench, announcement, *layout)
        try:
            if await self._sum_while_in_office(summation):
                payload = await context.surroundings.offload(
                    lambda: kind.result(announcement, summation.totals)
                )
                await context.chain.extend(self._outcome_of(announcement, members), payload)
                if stage == "step":
                    self._bench.finished(seats, summation.seconds)
                    self._timing = summation.timing
        except Dropout as dropout:
            await self._discard(announcement, dropout)
        except (Invalid, ValueError) as error:
            await self._give_up_on(state, members, str(error))
        return None

    async def _sum_while_in_office(self, summation: Summation) -> bool:
        context, parent = self._context, summation.announcement.parent
        self._summation = summation
        summing = asyncio.create_task(summation.run(self._timing))
        self._timing = None
        summing.add_done_callback(lambda _: context.changed.notify())
        try:
            await context.changed.until(
                lambda: summing.done() or context.chain.position != parent or not self._in_office()
            )
            if not summing.done():
                return False
            summing.result()
            return True
        finally:
            abandon(summing)
            self._summation = None

    async def _discard(self, announcement: Announcement, dropout: Dropout) -> None:
        context, cause = self._context, dropout.cause
        if isinstance(cause, Declined) and cause.kind == "repeat" and self._repeated != announcement.parent:
            self._repeated = announcement.parent
        else:
            name = context.table.names().get(dropout.member_id, "a lost member")
            log.warning("a %s is thrown away because of %s: %s", announcement.task, name, cause)
            if not context.chain.ahead():
                self._bench.failed(dropout.member_id, isinstance(cause, Hung), now())
        await asyncio.sleep(0)

    async def _give_up_on(self, state: State, members: list[Member], reason: str) -> None:
        """Every term came, and their sum is of no use. Only a step has new rows to try with."""
        log.warning("round %d is thrown away: %s", state.progress.round + 1, reason)
        self._unusable = Counter({state.position: self._unusable[state.position] + 1})
        if self._context.chain.state is not state:
            return
        if state.progress.stage != "step":
            await self._decree("skip", members)
        elif self._unusable[state.position] >= TRIES_OF_AN_UNUSABLE_SUM:
            await self._decree("fail", members, cause=reason, tried_by=tickets(self._context.table.live))
        await asyncio.sleep(IDLE_S)

    def _tell(self, members: Sequence[Member]) -> None:
        """Those on the roster get the last result with the announcement; these have to ask for it."""
        context = self._context
        if self._told != context.chain.position:
            self._told = context.chain.position
            context.nudge(members)

    async def _decree(self, link: Link, members: Sequence[Member], cause: str = "", **details: Any) -> None:
        """Add a link that needs no sum."""
        chain, me = self._context.chain, self._context.table.me
        outcome = Outcome(
            parent=chain.position,
            link=link,
            aggregator=me.id,
            turnout=Turnout.of(members),
            cause=cause[:MAX_SENTENCE_CHARS],
            **details,
        )
        await chain.extend(outcome, NO_PAYLOAD)

    def _outcome_of(self, announcement: Announcement, members: Sequence[Member]) -> Outcome:
        """Members that a step's draw passed over count too, as the draw is fair."""
        seated = {seat.id for seat in announcement.roster}
        counted = [member for member in members if announcement.task == "step" or member.id in seated]
        return Outcome(
            parent=announcement.parent,
            link="sum",
            aggregator=announcement.aggregator,
            turnout=Turnout.of(counted),
            contributors=len(seated),
            rescoring=announcement.rescoring,
            partial=announcement.partial,
        )
