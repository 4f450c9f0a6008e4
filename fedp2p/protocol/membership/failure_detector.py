"""Failure detection, after SWIM (Das, Gupta and Motivala, 2002).

Each beat probes one of a few members, so a peer's traffic and links do not grow with the federation. A member
that does not answer is sought by other paths before it is given up. One whose bytes still arrive is only
slow. The wait is counted in sleeps of this peer's own loop: a peer that is itself starved or frozen waits
longer, and blames nobody. So does one whose probes are answered slowly, since on a crowded network a single
lost packet silences a link for several round trips.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from fedp2p.protocol.concurrency import Signal, TaskSet, abandon, now
from fedp2p.protocol.environment import Gone, Transport, Unreachable
from fedp2p.protocol.membership.handshake import Handshake
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.membership.table import Entry, Membership
from fedp2p.protocol.messages import Ping
from fedp2p.protocol.records import Headway, Rumour

BEAT_S = 1.0
NEWS_BEAT_S = 0.33  # while there is news to spread, and the network keeps up
WATCH_S = 0.75  # of silence from the aggregator, before it is probed
SLEEP_S = 0.3  # or a recent round trip
LONGEST_SLEEP_S = 2.0
SLEEPS_IF_GONE = 2  # its host says that nothing listens
SLEEPS_IF_SILENT = 17
SLEEPS_PER_SEARCH = 4
FEW = 8
FAREWELL_S = 1.0


@dataclass
class _Probe:
    entry: Entry
    answered: Signal = field(default_factory=Signal)
    reached: bool = False
    gone: bool = False
    refused: bool = False  # it is there, and takes this peer for no member


class FailureDetector:
    def __init__(
        self, membership: Membership, rpc: Rpc, transport: Transport, handshake: Handshake, random: Random
    ) -> None:
        self.headway = Headway()  # this peer's
        self._membership, self._rpc, self._transport = membership, rpc, transport
        self._handshake, self._random = handshake, random
        self._probing: set[str] = set()
        self._queue: list[str] = []
        self._round_trips_s = deque([0.0] * 6, maxlen=6)

    def answer(self, ping: Ping) -> Ping:
        self._absorb(ping)
        return self._ping(disagreeing=ping.digest != self._membership.digest)

    async def run(self, tasks: TaskSet, watched: Callable[[], str | None]) -> None:
        """`watched` names a member whose death must be noticed at once."""
        last_beat = now()
        while True:
            beat_s = NEWS_BEAT_S if self._membership.has_news and not self._probing else BEAT_S
            if now() - last_beat >= beat_s - 1e-6:
                last_beat = now()
                self._queue = self._queue or self._few()
                self._membership.doubt(self._queue.pop() if self._queue else self._membership.me.id)
            wake_at = last_beat + beat_s
            if entry := self._membership.entries.get(watched() or ""):
                overdue = now() - entry.heard_at >= WATCH_S - 1e-6
                if overdue:
                    self._membership.doubt(entry.member.id)
                wake_at = min(wake_at, (now() if overdue else entry.heard_at) + WATCH_S)
            for member_id in self._membership.doubted:
                if member_id not in self._probing and self._membership.is_live(member_id):
                    self._probing.add(member_id)
                    tasks.start(self._probe(self._membership.entries[member_id]))
            self._membership.doubted.clear()
            await self._membership.doubts.wait(wake_at - now())

    async def leave(self) -> None:
        self._membership.update_me(left=True)
        entries = [self._membership.entries[member_id] for member_id in self._few()]
        await asyncio.gather(*(self._try(_Probe(entry), FAREWELL_S) for entry in entries))

    def _few(self) -> list[str]:
        """All others, or those 1, 2, 4... places further on, so that news crosses the ring in few hops."""
        live = self._membership.live
        own, size = live.index(self._membership.me), len(live)
        steps = range(1, size) if size <= FEW + 1 else [2**k for k in range((size - 1).bit_length())]
        return [live[(own + step) % size].id for step in self._random.sample(steps, len(steps))]

    async def _probe(self, entry: Entry) -> None:
        probe, member_id, started = _Probe(entry), entry.member.id, now()
        timeout_s, sleeps = LONGEST_SLEEP_S * SLEEPS_IF_SILENT, 0
        tries = [asyncio.create_task(self._try(probe, timeout_s))]
        try:
            while sleeps < (SLEEPS_IF_GONE if probe.gone else SLEEPS_IF_SILENT):
                slept_at, usual_s = now(), 0 if probe.gone else sorted(self._round_trips_s)[-2]
                sleep_s = min(max(SLEEP_S, usual_s), LONGEST_SLEEP_S)
                if await probe.answered.until(lambda: probe.reached, sleep_s) or not entry.alive:
                    return
                if entry.reached_at > started:
                    return  # busy, and answering other calls
                is_heard = self._transport.heard_at(member_id) > slept_at and not probe.refused
                sleeps = 0 if is_heard else sleeps + 1
                if searches := sleeps and not sleeps % SLEEPS_PER_SEARCH:
                    self._transport.seek(member_id)
                if searches or tries[-1].done():
                    tries.append(asyncio.create_task(self._try(probe, timeout_s)))
            self._membership.bury(member_id)
            for other in self._few():
                self._membership.doubt(other)  # the probe tells it at once
        finally:
            self._probing.discard(member_id)
            for task in tries:
                abandon(task)

    async def _try(self, probe: _Probe, timeout_s: float) -> None:
        member_id, sent_at = probe.entry.member.id, now()
        try:
            reply = (await self._rpc.call(member_id, self._ping(), timeout_s)).message
        except Unreachable as error:
            probe.gone |= isinstance(error, Gone)
            return
        if isinstance(reply, Ping) and reply.member.id == member_id:
            probe.reached = True
            self._round_trips_s.append(now() - sent_at)
            self._absorb(reply)
            probe.answered.notify()
        elif not self._membership.me.left:
            probe.gone, probe.refused = False, True
            await self._handshake.greet(member_id)  # it has restarted, or has given this peer up

    def _ping(self, disagreeing: bool = False) -> Ping:
        me, digest = self._membership.me.abridged(), self._membership.digest
        return Ping(me, digest, self._membership.rumours(disagreeing), self.headway)

    def _absorb(self, ping: Ping) -> None:
        for rumour in (Rumour(ping.member), *ping.rumours):
            self._membership.hear(rumour)
        if entry := self._membership.entries.get(ping.member.id):
            entry.headway, entry.headway_at = ping.headway, now()
