"""The parts of a peer that both modes work with."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from fedp2p.protocol.chain import Chain
from fedp2p.protocol.link_watch import LinkWatch
from fedp2p.protocol.membership.courier import CALL_ERRORS, Courier
from fedp2p.protocol.membership.table import Table
from fedp2p.protocol.messages import Body, Nudge
from fedp2p.protocol.parcels import Shelf
from fedp2p.protocol.readiness import Fail, Start, Train, Verdict, Wait, decide
from fedp2p.protocol.records import Member
from fedp2p.protocol.sums.source import Source
from fedp2p.protocol.surroundings import Surroundings
from fedp2p.protocol.transitions import Rules
from fedp2p.protocol.waiting import Errands, Signal, now

SETTLE_S = 1.5  # after an arrival, since peers that were started together arrive one by one
FAIL_AFTER_S = 90.0  # of waiting for faulty members; a learner is restarted and tried again within that


class Context:
    def __init__(
        self,
        me: Member,
        rules: Rules,
        min_peers: int,
        surroundings: Surroundings,
        answer: Callable[[str, Body], Awaitable[Body]],
    ) -> None:
        self.rules = rules
        self.plan = rules.plan
        self.surroundings = surroundings
        self.changed = changed = Signal()
        self.errands = Errands()
        self.shelf = Shelf()
        self.link = LinkWatch(rules)
        self.table = Table(me, changed, surroundings.random)
        self.courier = Courier(
            self.table, surroundings.transport, changed, lambda: self.chain.position, answer
        )
        self.chain: Chain = Chain(rules, self.table, self.courier, self.shelf, changed, surroundings.offload)
        self.source = Source(rules, self.table, changed, surroundings)
        self._min_peers = min_peers
        self._has_seen_training = False
        self._faulty_since: float | None = None
        self._nudging: set[str] = set()

    def verdict(self) -> Verdict:
        resuming = not (self._has_seen_training or self.chain.has_grown)
        verdict = decide(self.plan, self.chain.state, self.table.live, self._min_peers, resuming)
        beginning = isinstance(verdict, Start) or (isinstance(verdict, Train) and resuming)
        if beginning and now() - self.table.last_arrival < SETTLE_S:
            return Wait("about to start", lasting=False)
        hopeless = self._faulty_since is not None and now() - self._faulty_since > FAIL_AFTER_S
        return Fail(verdict.fault) if isinstance(verdict, Wait) and verdict.fault and hopeless else verdict

    def review(self) -> None:
        """Keep up what `verdict` needs to know of the past."""
        self._has_seen_training |= any(member.phase == "training" for member in self.table.live)
        verdict = self.verdict()
        if isinstance(verdict, Fail) or (isinstance(verdict, Wait) and verdict.fault):
            self._faulty_since = self._faulty_since or now()
        else:
            self._faulty_since = None

    def nudge(self, members: Iterable[Member]) -> None:
        """Tell members, in the background, that there is a newer state to fetch."""
        for member in members:
            if member.id not in self._nudging and member.id != self.table.me.id:
                self._nudging.add(member.id)
                self.errands.start(self._nudge_until_current(member.id))

    async def survey(self, members: Iterable[Member]) -> None:
        """Learn where these members stand, or that they are gone."""
        await asyncio.gather(*(self._ask_position(member.id) for member in members))

    async def _nudge_until_current(self, member_id: str) -> None:
        try:
            told = None
            while told != self.chain.position.hash:
                told = self.chain.position.hash
                await self._ask_position(member_id)
        finally:
            self._nudging.discard(member_id)

    async def _ask_position(self, member_id: str) -> None:
        try:
            await self.courier.ask(member_id, Nudge(), Nudge)
        except CALL_ERRORS:
            self.table.doubt(member_id)
