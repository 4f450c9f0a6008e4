"""Pairwise averaging that conserves the sum of value times weight, whatever happens to the messages.

The asker sends its values. The partner moves its own to the pair's weighted mean and answers with
that move; the asker moves back by as much, in proportion. Both apply the very same rounded move, at
any time and among other exchanges, so nothing is made or lost. The asker repeats a request until it
has the answer, and the partner answers a repeat from memory. A death loses only what that peer held.
"""

import asyncio
from dataclasses import dataclass

import numpy as np

from fedp2p.algorithms.model import Floats
from fedp2p.protocol.environment import Invalid, Unreachable
from fedp2p.protocol.gossip.packing import Bits, pack, unpack
from fedp2p.protocol.membership.rpc import CALL_TIMEOUT_S, Declined, Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Refused, Swap, Swapped
from fedp2p.protocol.replica import GOSSIP_SLACK, Replica
from fedp2p.protocol.tasks import TaskSet, now

KINDS = ("statistics", "gradient", "scale", "model", "copy", "score")
SLICE = 2**19  # values in one message
PATIENCE_S = 3.0  # for each slice; the exchange then ends in the background
RETRY_S = 1.0
KEPT_POOLS = 2  # of one kind
REMEMBERED_BYTES = 64 * 2**20


@dataclass(eq=False)
class Pool:
    """One peer's share of an average. Its owner may add to `values` or scale it at any time."""

    kind: str
    topic: str  # peers average only pools of the same kind and topic
    values: Floats
    weight: int
    bits: Bits

    @property
    def name(self) -> str:
        return f"{self.kind} {self.topic}"


@dataclass
class _Answer:
    serial: int
    reply: Swapped | Refused
    given_at: float


class Exchanger:
    def __init__(self, membership: Membership, replica: Replica, rpc: Rpc, tasks: TaskSet) -> None:
        self.pace_s = 0.0  # told to partners
        self.paces: dict[str, float] = {}  # as partners told them
        self.exchanges = 0
        self.waited_s = dict.fromkeys(KINDS, 0.0)  # for partners' answers, in all
        self._membership = membership
        self._replica = replica
        self._rpc = rpc
        self._tasks = tasks
        self._pools: dict[str, Pool] = {}
        self._serial = self._membership.me.boot << 32
        self._under_way: set[tuple[str, str]] = set()  # (partner, kind)
        self._answers: dict[tuple[str, str], _Answer] = {}  # the last, by asker and kind

    def open(self, pool: Pool) -> Pool:
        self._pools[pool.name] = pool
        for old in [name for name, other in self._pools.items() if other.kind == pool.kind][:-KEPT_POOLS]:
            del self._pools[old]
        return pool

    def close_all(self) -> None:
        self._pools.clear()
        self._membership.changed.notify()

    def is_free(self, partner: str, pool: Pool) -> bool:
        return (partner, pool.kind) not in self._under_way

    async def swap(self, pool: Pool, partner: str) -> float | None:
        """How far apart the two were, as a share of this pool's size. None if nothing has moved yet."""
        self._under_way.add((partner, pool.kind))
        task = self._tasks.start(self._swap_slices(pool, partner))
        began_at = now()
        await asyncio.wait([task], timeout=PATIENCE_S * -(-pool.values.size // SLICE))
        self.waited_s[pool.kind] += now() - began_at
        return task.result() if task.done() else None

    def answer(self, sender: str, swap: Swap) -> Swapped | Refused:
        key = sender, swap.pool.partition(" ")[0]
        if key[1] not in KINDS:
            return Refused("invalid", "no such kind of pool")
        last = self._answers.get(key)
        if last and swap.serial == last.serial:
            return last.reply
        # An older request can't be under way for long, so one wrong number blocks nothing for good.
        if last and swap.serial < last.serial and now() - last.given_at < 2 * CALL_TIMEOUT_S:
            return Refused("stale", "that exchange is over")
        try:
            reply = self._meet(sender, swap)
        except Invalid as error:
            return Refused("invalid", str(error))
        # Refusals are remembered too: the asker takes one as final, so a late copy must not be applied.
        self._answers.pop(key, None)
        self._answers[key] = _Answer(swap.serial, reply, now())
        self._forget_oldest_answers()
        return reply

    def _meet(self, sender: str, swap: Swap) -> Swapped | Refused:
        pool = self._pools.get(swap.pool)
        gap = self._membership.entries[sender].position.height - self._replica.position.height
        if pool is None and swap.pool.split(" ")[1:2] != [self._replica.position.hash]:
            return Refused("stale", "this peer is at another stage or run")
        if pool is None or abs(gap) > GOSSIP_SLACK:
            return Refused("early", "this peer is at another step")
        if swap.offset % SLICE or swap.offset >= pool.values.size:
            raise Invalid("the slice lies outside the pool")
        ours = pool.values[swap.offset : swap.offset + SLICE]
        pull = np.float32(swap.weight / (swap.weight + pool.weight))
        move = pack((unpack(swap.values, ours.size) - ours) * pull, pool.bits)
        ours += unpack(move, ours.size)
        self.paces[sender] = swap.pace
        self.exchanges += 1
        return Swapped(pool.weight, self.pace_s, move)

    async def _swap_slices(self, pool: Pool, partner: str) -> float | None:
        apart, size = 0.0, 1e-30
        try:
            for offset in range(0, pool.values.size, SLICE):
                ours = pool.values[offset : offset + SLICE]
                self._serial += 1
                swap = Swap(pool.name, self._serial, offset, pool.weight, self.pace_s, pack(ours, pool.bits))
                reply = await self._settle(pool, partner, swap)
                move = unpack(reply.move, ours.size)
                size += float(np.square(ours, dtype=np.float64).sum())
                apart += (
                    float(np.square(move, dtype=np.float64).sum()) * (1 + reply.weight / pool.weight) ** 2
                )
                ours -= move * np.float32(reply.weight / pool.weight)
                self.paces[partner] = reply.pace
        except (Declined, Invalid, Unreachable):
            return None
        finally:
            self._under_way.discard((partner, pool.kind))
        self.exchanges += 1
        return float(min(np.sqrt(apart / size), 1e6))

    async def _settle(self, pool: Pool, partner: str, swap: Swap) -> Swapped:
        """A partner that seems dead may be only cut off, so the request is kept for its return."""
        while True:
            try:
                return await self._rpc.ask(partner, swap, Swapped)
            except Unreachable:
                await asyncio.sleep(RETRY_S)
                await self._membership.changed.until(
                    lambda: self._membership.is_live(partner) or not self.is_open(pool)
                )
                if not self.is_open(pool):
                    raise

    def is_open(self, pool: Pool) -> bool:
        return self._pools.get(pool.name) is pool

    def _forget_oldest_answers(self) -> None:
        kept_bytes = 0
        for answer in reversed(self._answers.values()):
            kept_bytes += len(answer.reply.move.data) if isinstance(answer.reply, Swapped) else 0
            if kept_bytes > REMEMBERED_BYTES:
                answer.reply = Refused("stale", "that exchange is forgotten")
