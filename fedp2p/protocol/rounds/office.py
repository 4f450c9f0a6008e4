"""The rounds, as the member in office runs them. Each mode has its own way to collect a sum."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Coroutine, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from fedp2p.privacy.cover import covers
from fedp2p.privacy.fixed_point import Integers
from fedp2p.protocol.concurrency import abandon, now
from fedp2p.protocol.environment import Invalid, Offload
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.readiness import Fail, Finish, Readiness, Start, Train, Wait, elect, lacking
from fedp2p.protocol.records import (
    MAX_SENTENCE_CHARS,
    Announcement,
    Fault,
    LinkKind,
    Member,
    Opening,
    Outcome,
    Pace,
    Participants,
    Position,
    Seat,
)
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.backoff import Backoff
from fedp2p.protocol.rounds.calls import Dropout
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.succession import tickets
from fedp2p.protocol.sums.kinds import sum_for
from fedp2p.protocol.sums.roster import is_covered
from fedp2p.protocol.sums.sum import Sum

log = logging.getLogger(__name__)
T = TypeVar("T")

IDLE_S = 0.5
NO_PAYLOAD = np.zeros(0, np.uint8)
OVERDUE_S = 3.0
TRIES_OF_AN_UNUSABLE_SUM = 3


class Garbled(Invalid):
    """A term was damaged, and nobody knows whose. The same sum may well succeed next time."""


class _Attempt(Protocol):
    started_at: float

    @property
    def awaited(self) -> list[str]: ...


class Office(ABC):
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
        self._backoff = Backoff()
        self._attempts = self._membership.me.boot << 32
        self._repeated: Position | None = None  # a member has given its input to another roster
        self._unusable: Counter[Position] = Counter()
        self._under_way: _Attempt | None = None
        self._told: Position | None = None

    @property
    def elected(self) -> str:
        return elect(self._replica.state, self._membership.live)

    @property
    def watched(self) -> str | None:
        """The member whose death must be noticed at once."""
        state = self._replica.state
        return self.elected if state and not state.done else None

    @property
    def overdue(self) -> list[str]:
        """The members that the current round has waited for unusually long."""
        attempt = self._under_way
        return attempt.awaited if attempt and now() - attempt.started_at >= OVERDUE_S else []

    async def run(self) -> None:
        while True:
            await self._membership.changed.until(self._in_office)
            if not self._was_handed_office():
                # A member may hold a round that the last one in office never got to this peer.
                await self._replica.survey(self._membership.others)
            while self._in_office():
                if self._replica.ahead() or self._replica.shape is None or not await self._act():
                    self._tell(self._membership.others)
                    await self._membership.changed.wait(IDLE_S)
            self.pause = None

    @abstractmethod
    async def _sum(
        self, kind: Sum, announcement: Announcement, members: list[Member]
    ) -> tuple[Outcome, Integers]:
        """The link and its totals. Raises `Dropout` or `Garbled`."""

    def _was_handed_office(self) -> bool:
        return False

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
                self.pause = self._hindrance(state, members, sound) if len(sound) < len(members) else None
                if self.pause:
                    return False
                await self._round(state, sound)
            case _:
                return False
        return True

    def _hindrance(self, state: State, members: list[Member], sound: list[Member]) -> Wait | None:
        """Of a round without those that serve a back-off. That is no reason to show the others' terms."""
        if wait := self._readiness.minority(state, sound) or lacking(
            self._replica.rules.task, state.model.schema, sound
        ):
            return wait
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
        kind = replace(kind, partial=announcement.partial, shard_ids=announcement.shard_ids)
        try:
            if summed := await self._while_in_office(self._sum(kind, announcement, members)):
                outcome, totals = summed
                payload = await self._offload(lambda: kind.result(announcement, totals))
                await self._replica.extend(outcome, payload)
        except Dropout as dropout:
            await self._discard(announcement, dropout.fault)
        except (Invalid, ValueError) as error:
            await self._give_up_on(kind, members, error)
        return None

    async def _while_in_office(self, work: Coroutine[Any, Any, T]) -> T | None:
        parent, task = self._replica.position, asyncio.create_task(work)
        task.add_done_callback(lambda _: self._membership.changed.notify())
        try:
            await self._membership.changed.until(
                lambda: task.done() or self._replica.position != parent or not self._in_office()
            )
            return task.result() if task.done() else None
        finally:
            abandon(task)
            self._under_way = None

    async def _discard(self, announcement: Announcement, fault: Fault) -> None:
        if fault.kind == "repeat" and self._repeated != announcement.parent:
            self._repeated = announcement.parent
        else:
            name = self._membership.names().get(fault.id, "a lost member")
            log.warning("a %s is thrown away because of %s: %s", announcement.stage, name, fault.reason)
            if fault.kind != "late" and not self._replica.ahead():
                self._backoff.failed(fault.id, fault.kind == "hung", now())
        await asyncio.sleep(0)

    async def _give_up_on(self, kind: Sum, members: list[Member], error: Exception) -> None:
        """Every term came, and their sum is of no use. Only a step has new rows to try with."""
        state = kind.state
        log.warning("round %d is thrown away: %s", state.progress.round + 1, error)
        self._unusable = Counter({state.position: self._unusable[state.position] + 1})
        if self._replica.state is not state:
            return
        tries = TRIES_OF_AN_UNUSABLE_SUM if kind.is_step or isinstance(error, Garbled) else 1
        if self._unusable[state.position] >= tries and kind.is_step:
            await self._decree("fail", members, cause=str(error), tried_by=tickets(self._membership.live))
        elif self._unusable[state.position] >= tries:
            await self._decree("skip", members)
        await asyncio.sleep(IDLE_S)

    def _tell_all_but(self, roster: Sequence[Seat]) -> None:
        seated = {seat.id for seat in roster}
        self._tell([member for member in self._membership.others if member.id not in seated])

    def _tell(self, members: Sequence[Member]) -> None:
        """Those on the roster get the last result with the announcement; these have to ask for it."""
        if self._told != self._replica.position:
            self._told = self._replica.position
            self._replica.nudge(members)

    async def _decree(
        self,
        link: LinkKind,
        members: Sequence[Member],
        opening: Opening | None = None,
        cause: str = "",
        tried_by: tuple[str, ...] = (),
    ) -> None:
        """Add a link that needs no sum."""
        replica, me = self._replica, self._membership.me
        outcome = Outcome(
            parent=replica.position,
            link=link,
            aggregator=me.id,
            participants=Participants.of(members, (), opening.schema)
            if opening
            else Participants.of(members),
            opening=opening,
            cause=cause[:MAX_SENTENCE_CHARS],
            tried_by=tried_by,
        )
        await replica.extend(outcome, NO_PAYLOAD)


def outcome_of(
    kind: Sum,
    announcement: Announcement,
    members: Sequence[Member],
    accumulation: int,
    pace: Pace | None = None,
) -> Outcome:
    seated = {seat.id for seat in announcement.roster}
    # Members that a step's draw passed over count too, as the draw is fair.
    counted = [member for member in members if kind.is_step or member.id in seated]
    return Outcome(
        parent=announcement.parent,
        link="sum",
        aggregator=announcement.aggregator,
        participants=Participants.of(
            counted, kind.state.attendance.turns if kind.is_step else None, kind.state.model.schema
        ),
        contributors=announcement.contributors,
        rescoring=announcement.rescoring,
        partial=announcement.partial,
        accumulation=accumulation,
        pace=pace,
    )
