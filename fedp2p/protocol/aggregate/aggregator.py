"""The rounds, as the member in office runs them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fedp2p.privacy.cover import covers
from fedp2p.protocol.aggregate.backoff import Backoff
from fedp2p.protocol.aggregate.summation import Dropout, Hung, Summation
from fedp2p.protocol.environment import Invalid, Offload
from fedp2p.protocol.membership.rpc import Declined, Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.readiness import Fail, Finish, Readiness, Start, Train, Wait, elect, lacking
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
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.succession import tickets
from fedp2p.protocol.sums.kinds import Sum, sum_for
from fedp2p.protocol.sums.roster import is_covered
from fedp2p.protocol.tasks import abandon, now
from fedp2p.protocol.timing import Pacer

log = logging.getLogger(__name__)

IDLE_S = 0.5
NO_PAYLOAD = np.zeros(0, np.uint8)
OVERDUE_S = 3.0
TRIES_OF_AN_UNUSABLE_SUM = 3


class Aggregator:
    def __init__(
        self, membership: Membership, replica: Replica, readiness: Readiness, rpc: Rpc, offload: Offload
    ) -> None:
        self.pause: Wait | None = None  # for members that are serving a back-off
        self._membership = membership
        self._replica = replica
        self._plan = replica.rules.plan
        self._readiness = readiness
        self._rpc = rpc
        self._offload = offload
        self._backoff, self._pacer = Backoff(), Pacer()
        self._attempts = self._membership.me.boot << 32
        self._repeated: Position | None = None  # a member has given its input to another roster
        self._unusable: Counter[Position] = Counter()
        self._summation: Summation | None = None
        self._timing: Timing | None = None  # of the last step, until the members have been told
        self._told: Position | None = None

    @property
    def elected(self) -> str:
        return elect(self._replica.state, self._membership.live)

    @property
    def overdue(self) -> list[str]:
        """The members that the current round has waited for unusually long."""
        summation = self._summation
        if summation is None or now() - summation.started_at < OVERDUE_S:
            return []
        return [seat.id for seat in summation.announcement.roster if seat.id not in summation.seconds]

    async def run(self) -> None:
        while True:
            await self._membership.changed.until(self._in_office)
            # A member may hold a round that the last aggregator never got to this peer.
            await self._replica.survey(self._membership.others)
            while self._in_office():
                if self._replica.ahead() or self._replica.shape is None or not await self._act():
                    self._tell(self._membership.others)
                    await self._membership.changed.wait(IDLE_S)
            self.pause = None

    def _in_office(self) -> bool:
        return self.elected == self._membership.me.id

    async def _act(self) -> bool:
        """False if there is nothing to do for now."""
        self.pause = None
        state, live = self._replica.state, self._membership.live
        match self._readiness.verdict():
            case Start(opening, members):
                await self._decree("start", members, opening=opening)
            case Finish():
                await self._decree("finish", live, tried_by=tickets(live))
            case Fail(cause):
                await self._decree("fail", live, cause=cause, tried_by=tickets(live))
            case Train(members) if state:
                sound = self._backoff.sound(members, now())
                self.pause = lacking(self._plan, state.model.labels, sound) or self._thin(members, sound)
                if self.pause:
                    return False
                await self._round(state, sound)
            case _:
                return False
        return True

    def _thin(self, members: list[Member], sound: list[Member]) -> Wait | None:
        """A short back-off is no reason to show the other members' terms."""
        had_cover = self._plan.masks_possible and covers([member.rows for member in members])
        if had_cover and not covers([member.rows for member in sound]):
            names = ", ".join(member.name for member in members if member not in sound)
            return Wait(f"paused: masks need {names}, whose last term did not come")
        return None

    async def _round(self, state: State, members: list[Member]) -> None:
        """Seat the members, announce the sum, collect their terms, and add its result to the chain."""
        me, stage, kind = self._membership.me, state.progress.stage, sum_for(self._replica.rules, state)
        seats = kind.seats(members, self._repeated == state.position, self._backoff.efforts)
        if not seats or (self._plan.masking == "required" and not is_covered(seats)):
            log.warning("a %s is skipped, as no sum could hide each member's part in it", stage)
            return await self._decree("skip", members)

        self._attempts += 1
        announcement = Announcement(me.id, state.position, self._attempts, stage, seats, kind.rescores(seats))
        kind = replace(kind, partial=announcement.partial, tags=announcement.tags)
        seated = {seat.id for seat in seats}
        self._tell([member for member in self._membership.others if member.id not in seated])
        layout = kind.coding(len(seats)).dtype, kind.size(announcement.rescoring)
        summation = Summation(
            self._membership, self._replica, self._rpc, self._backoff, announcement, *layout
        )
        # Members that a step's draw passed over count too, as the draw is fair.
        counted = [member for member in members if kind.is_step or member.id in seated]
        turnout = Turnout.of(counted, state.progress.turns if kind.is_step else None)
        try:
            if not await self._sum_while_in_office(summation):
                return None
            stride = state.progress.stride
            if kind.is_step:
                stride = self._pacer.stride_after(summation.timing, stride, members)
            payload = await self._offload(lambda: kind.result(announcement, summation.totals))
            await self._replica.extend(_outcome_of(announcement, turnout, stride), payload)
        except Dropout as dropout:
            return await self._discard(announcement, dropout)
        except (Invalid, ValueError) as error:
            return await self._give_up_on(kind, members, str(error))
        if kind.is_step:
            self._backoff.finished(seats, summation.seconds)
            self._timing = summation.timing
        return None

    async def _sum_while_in_office(self, summation: Summation) -> bool:
        parent = summation.announcement.parent
        self._summation = summation
        summing = asyncio.create_task(summation.run(self._timing))
        self._timing = None
        summing.add_done_callback(lambda _: self._membership.changed.notify())
        try:
            await self._membership.changed.until(
                lambda: summing.done() or self._replica.position != parent or not self._in_office()
            )
            if not summing.done():
                return False
            summing.result()
            return True
        finally:
            abandon(summing)
            self._summation = None

    async def _discard(self, announcement: Announcement, dropout: Dropout) -> None:
        cause = dropout.cause
        if isinstance(cause, Declined) and cause.kind == "repeat" and self._repeated != announcement.parent:
            self._repeated = announcement.parent
        else:
            name = self._membership.names().get(dropout.member_id, "a lost member")
            log.warning("a %s is thrown away because of %s: %s", announcement.task, name, cause)
            if not self._replica.ahead():
                self._backoff.failed(dropout.member_id, isinstance(cause, Hung), now())
        await asyncio.sleep(0)

    async def _give_up_on(self, kind: Sum, members: list[Member], reason: str) -> None:
        """Every term came, and their sum is of no use. Only a step has new rows to try with."""
        state = kind.state
        log.warning("round %d is thrown away: %s", state.progress.round + 1, reason)
        self._unusable = Counter({state.position: self._unusable[state.position] + 1})
        if self._replica.state is not state:
            return
        if not kind.is_step:
            await self._decree("skip", members)
        elif self._unusable[state.position] >= TRIES_OF_AN_UNUSABLE_SUM:
            await self._decree("fail", members, cause=reason, tried_by=tickets(self._membership.live))
        await asyncio.sleep(IDLE_S)

    def _tell(self, members: Sequence[Member]) -> None:
        """Those on the roster get the last result with the announcement; these have to ask for it."""
        if self._told != self._replica.position:
            self._told = self._replica.position
            self._replica.nudge(members)

    async def _decree(self, link: Link, members: Sequence[Member], cause: str = "", **details: Any) -> None:
        """Add a link that needs no sum."""
        replica, me = self._replica, self._membership.me
        outcome = Outcome(
            parent=replica.position,
            link=link,
            aggregator=me.id,
            turnout=Turnout.of(members, () if link == "start" else None),
            cause=cause[:MAX_SENTENCE_CHARS],
            **details,
        )
        await replica.extend(outcome, NO_PAYLOAD)


def _outcome_of(announcement: Announcement, turnout: Turnout, stride: int) -> Outcome:
    return Outcome(
        parent=announcement.parent,
        link="sum",
        aggregator=announcement.aggregator,
        turnout=turnout,
        contributors=len(announcement.roster),
        rescoring=announcement.rescoring,
        partial=announcement.partial,
        stride=stride,
    )
