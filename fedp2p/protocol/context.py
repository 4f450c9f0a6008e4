"""The parts of a peer that both modes work with."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from fedp2p.protocol.chain import Chain
from fedp2p.protocol.link_watch import LinkWatch
from fedp2p.protocol.membership.courier import CALL_ERRORS, Courier
from fedp2p.protocol.membership.table import Table
from fedp2p.protocol.messages import Body, Nudge
from fedp2p.protocol.parcels import Shelf
from fedp2p.protocol.readiness import Start, Train, Verdict, Wait, decide
from fedp2p.protocol.records import Member
from fedp2p.protocol.source import Source
from fedp2p.protocol.surroundings import Surroundings
from fedp2p.protocol.transitions import Rules
from fedp2p.protocol.waiting import Errands, Signal, now

SETTLE_S = 1.5  # after an arrival, since peers that were started together arrive one by one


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
        self.source = Source(rules, self.table, self.chain, changed, surroundings)
        self._min_peers = min_peers
        self._resuming = True
        self._nudging: set[str] = set()

    def verdict(self) -> Verdict:
        live = self.table.live
        self._resuming = self._resuming and not any(member.phase == "training" for member in live)
        verdict = decide(self.plan, self.chain.state, live, self._min_peers, self._resuming)
        beginning = isinstance(verdict, Start) or (isinstance(verdict, Train) and self._resuming)
        if beginning and now() - self.table.last_arrival < SETTLE_S:
            return Wait("about to start", lasting=False)
        self._resuming = self._resuming and not beginning
        return verdict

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
