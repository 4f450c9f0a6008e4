"""The rounds, as the member in office runs them."""

import asyncio
import logging
from collections.abc import Sequence

import numpy as np

from fedp2p.protocol.aggregate import roster
from fedp2p.protocol.aggregate.bench import Bench
from fedp2p.protocol.aggregate.election import elect
from fedp2p.protocol.aggregate.layout import result_payload, term_layout
from fedp2p.protocol.aggregate.summation import Dropout, Hung, Summation
from fedp2p.protocol.context import Context
from fedp2p.protocol.membership.courier import Declined
from fedp2p.protocol.readiness import Finish, Start, Train, lacking
from fedp2p.protocol.records import Announcement, Link, Member, Outcome, Position, Task, Timing
from fedp2p.protocol.state import State
from fedp2p.protocol.surroundings import Invalid
from fedp2p.protocol.waiting import abandon, now

log = logging.getLogger(__name__)

IDLE_S = 0.5
NO_PAYLOAD = np.zeros(0, np.uint8)
OVERDUE_S = 3.0


class Aggregator:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._bench = Bench()
        self._attempts = context.table.me.boot << 32
        self._unrepeatable: Position | None = None  # its solve or score has been tried and can't be again
        self._summation: Summation | None = None
        self._timing: Timing | None = None  # of the last step, until the members have been told
        self._pause = ""
        self._told: Position | None = None

    @property
    def elected(self) -> str:
        return elect(self._context.chain.state, self._context.table.live)

    @property
    def holdup(self) -> str:
        """What the current round is waiting for, if it is waiting unusually."""
        summation = self._summation
        if summation is None or now() - summation.started_at < OVERDUE_S:
            return self._pause
        names = self._context.table.names()
        awaited = [seat.id for seat in summation.announcement.roster if seat.id not in summation.seconds]
        return "waiting for " + ", ".join(names.get(member_id, "a lost member") for member_id in awaited[:5])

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
            self._pause = ""

    def _in_office(self) -> bool:
        return self.elected == self._context.table.me.id

    async def _act(self) -> bool:
        """False if there is nothing to do for now."""
        context, self._pause = self._context, ""
        state = context.chain.state
        match context.verdict():
            case Start(labels, members):
                await context.chain.extend(self._outcome("start", members, labels), NO_PAYLOAD)
            case Finish():
                await context.chain.extend(self._outcome("finish", context.table.live), NO_PAYLOAD)
            case Train(members) if state:
                sound = self._bench.sound(members, now())
                if wait := lacking(context.plan, state.model.labels, sound):
                    self._pause = wait.reason
                    return False
                await self._round(state, sound)
            case _:
                return False
        return True

    async def _round(self, state: State, members: list[Member]) -> None:
        context, rules = self._context, self._context.rules
        task = self._next_task(state)
        if task is None:
            return await context.chain.extend(self._outcome("finish", members), NO_PAYLOAD)
        rested = self._bench.rested(members, now())
        all_needed = task != "step" or lacking(context.plan, state.model.labels, rested)
        seats = roster.seat(rules, state.progress, task, members if all_needed else rested)
        self._attempts += 1
        announcement = Announcement(context.table.me.id, state.position, self._attempts, task, seats)
        seated = {seat.id for seat in seats}
        self._tell([member for member in context.table.others if member.id not in seated])

        summation = Summation(context, self._bench, announcement, *term_layout(rules, state, announcement))
        try:
            if not await self._sum_while_in_office(summation):
                return None
            payload = await context.surroundings.offload(
                lambda: result_payload(rules, state, announcement, summation.totals)
            )
            outcome = self._outcome(task, members, parent=state.position, contributors=len(seats))
            await context.chain.extend(outcome, payload)
        except Dropout as dropout:
            await self._discard(announcement, dropout)
        except (Invalid, ValueError) as error:
            log.warning("round %d is thrown away: %s", state.progress.round + 1, error)
            self._unrepeatable = state.position
            await asyncio.sleep(IDLE_S)
        else:
            if task == "step":
                self._bench.finished(seats, summation.seconds, now())
                self._timing = summation.timing
        return None

    def _next_task(self, state: State) -> Task | None:
        """A step takes the place of a sum that can't be repeated, unless there is no budget for one."""
        stage = state.progress.stage
        assert stage != "done"
        if stage == "step" or self._unrepeatable != state.position:
            return stage
        return None if self._context.plan.private and stage == "score" else "step"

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
        name = context.table.names().get(dropout.member_id, "a lost member")
        log.warning("a %s is thrown away because of %s: %s", announcement.task, name, cause)
        if isinstance(cause, Declined) and cause.kind == "repeat" and announcement.task != "step":
            self._unrepeatable = announcement.parent
        elif not context.chain.ahead():
            self._bench.failed(dropout.member_id, isinstance(cause, Hung), now())
        await asyncio.sleep(0)

    def _tell(self, members: Sequence[Member]) -> None:
        """Those on the roster get the last result with the announcement; these have to ask for it."""
        context = self._context
        if self._told != context.chain.position:
            self._told = context.chain.position
            context.nudge(members)

    def _outcome(
        self,
        task: Link,
        members: Sequence[Member],
        labels: tuple[str, ...] = (),
        parent: Position | None = None,
        contributors: int = 0,
    ) -> Outcome:
        return Outcome(
            parent=parent or self._context.chain.position,
            task=task,
            aggregator=self._context.table.me.id,
            rows=sum(member.rows for member in members),
            contributors=contributors,
            tags=tuple(sorted(member.tag for member in members)),
            labels=labels,
        )
