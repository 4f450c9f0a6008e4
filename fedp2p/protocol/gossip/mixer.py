"""Chooses partners, and keeps roughly in step with them. It never waits for the federation as a whole."""

import asyncio
import math
from collections import deque
from random import Random

import numpy as np

from fedp2p.algorithms.model import Doubles, Floats
from fedp2p.algorithms.spelling import are_among
from fedp2p.protocol.gossip.exchange import Exchanger, Pool
from fedp2p.protocol.membership.rpc import CALL_ERRORS, Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import AwaitHeight, Nudge
from fedp2p.protocol.records import Member
from fedp2p.protocol.replica import GOSSIP_SLACK, Replica
from fedp2p.protocol.state.state import short_hash
from fedp2p.protocol.tasks import now

POLL_S = 1.0
FIRST_PAUSE_S = 0.1  # after a partner was not ready
LONGEST_PAUSE_S = 1.0
EXCHANGES_PER_DOUBLING = 25  # of the members; agreeing is then given up
LONGEST_WAIT_S = 20.0  # for one partner, beyond twice this peer's own pace
AGREED = 2e-3  # the distance below which two pools count as the same
CALM_EXCHANGES = 3  # in a row, each with another partner
SHOWN_PARTNERS = 4
HEARD_SHARE = 0.75  # of a member's weight
MARKS = 64  # places that show whose rows are in a total; in a larger federation, members share them


class Mixer:
    def __init__(
        self, membership: Membership, replica: Replica, rpc: Rpc, random: Random, exchanger: Exchanger
    ) -> None:
        self.partners: deque[str] = deque(maxlen=SHOWN_PARTNERS)
        self._membership = membership
        self._replica = replica
        self._rpc = rpc
        self._random = random
        self.exchanger = exchanger

    async def mix(self, pool: Pool, exchanges: int, lag: int) -> float | None:
        """Average with some partners in turn, and wait for any that is over `lag` steps behind."""
        met: list[str] = []
        distance = None
        for _ in range(exchanges):
            if partner := self._choose(pool, self.candidates(), met):
                distance = await self.exchanger.swap(pool, partner)
                await self._await_partner(partner, lag)
        return distance

    async def agree(self, pool: Pool, in_step: bool = False) -> float | None:
        """Average until partners hold the same, which takes about log(members) exchanges.

        A partner that was not ready is asked again at the end, or the quick would agree without its rows.
        With `in_step`, a partner counts only once it has taken as many steps as this peer.
        """
        met: list[str] = []
        late: set[str] = set()
        calm, distance, pause_s, idle_s = 0, None, FIRST_PAUSE_S, 0.0
        limit = EXCHANGES_PER_DOUBLING * math.ceil(math.log2(len(self.candidates()) + 2))
        while self.exchanger.is_open(pool) and len(met) < limit and idle_s <= LONGEST_WAIT_S:
            candidates = self.candidates()
            agreed = calm >= min(CALM_EXCHANGES, len(candidates))
            if agreed and not (candidates := [member for member in candidates if member.id in late]):
                break
            partner = self._choose(pool, candidates, [] if agreed else met)
            distance = await self.exchanger.swap(pool, partner) if partner else None
            waited = partner and in_step and await self._await_partner(partner, lag=0)
            if distance is not None:
                calm = calm + 1 if distance < AGREED and not waited else 0
                late.discard(partner)
            elif partner:
                late.add(partner)
            if distance is None and not waited:
                await asyncio.sleep(pause_s)
                idle_s, pause_s = idle_s + pause_s, min(2 * pause_s, LONGEST_PAUSE_S)
        return distance

    def open_sum(self, kind: str, topic: str, term: Doubles | Floats) -> Pool:
        """Beside the term stands a mark of this peer, which is averaged with it."""
        me = self._membership.me
        values = np.concatenate([term / me.rows, np.arange(MARKS) == _mark(me)]).astype(np.float32)
        return self.exchanger.open(Pool(kind, topic, values, me.rows, 32))

    def total(self, pool: Pool) -> tuple[Doubles, list[Member]]:
        """The sum so far, and the members that have most of their weight in it.

        A crash or a cut link can leave a member out of an average that partners agree on.
        """
        mean = pool.values.astype(np.float64) / max(pool.values[-MARKS:].sum(), 1e-9)
        members = [self._membership.me, *self.candidates()]
        marks, rows = [_mark(member) for member in members], [member.rows for member in members]
        is_heard = mean[-MARKS:] >= HEARD_SHARE * np.bincount(marks, rows, MARKS) / sum(rows)
        heard = [member for member, mark in zip(members, marks, strict=True) if is_heard[mark]]
        return mean[:-MARKS] * sum(member.rows for member in heard), heard

    async def answer(self, request: AwaitHeight) -> Nudge:
        await self._membership.changed.until(lambda: self._replica.position.height >= request.height, POLL_S)
        return Nudge()

    def candidates(self) -> list[Member]:
        state = self._replica.state
        ready = [member for member in self._membership.others if member.ready]
        labels = set(state.model.labels) if state else None
        return [member for member in ready if labels is None or are_among(member.labels, labels)]

    def _choose(self, pool: Pool, candidates: list[Member], met: list[str]) -> str | None:
        free = [member for member in candidates if self.exchanger.is_free(member.id, pool)]
        recent = met[-min(CALM_EXCHANGES, len(free) - 1) :] if len(free) > 1 else []
        fresh = [member for member in free if member.id not in recent]
        if not fresh:
            return None
        # Half by rows: small peers carry little, so big ones must meet each other directly.
        mean_rows = sum(member.rows for member in fresh) / len(fresh)
        partner = self._random.choices(fresh, [m.rows + mean_rows for m in fresh])[0].id
        met.append(partner)
        if partner not in self.partners:
            self.partners.append(partner)
        return partner

    async def _await_partner(self, partner: str, lag: int) -> bool:
        """Whether the partner was behind. One that is far behind adopts a state instead."""
        entry = self._membership.entries.get(partner)
        height = self._replica.position.height - lag
        deadline, waited = now() + LONGEST_WAIT_S + 2 * self.exchanger.pace_s, False
        while entry and entry.alive and entry.member.ready and now() < deadline:
            if not 0 < height - entry.position.height < GOSSIP_SLACK:
                break
            waited = True
            try:
                await self._rpc.ask(partner, AwaitHeight(height), Nudge)
            except CALL_ERRORS:
                break
        return waited


def _mark(member: Member) -> int:
    return int(short_hash(member.tag)[:8], 16) % MARKS
