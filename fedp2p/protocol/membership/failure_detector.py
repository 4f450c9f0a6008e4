"""Failure detection, after SWIM (Das, Gupta and Motivala, 2002).

Each beat probes one member, so a peer's traffic does not grow with the federation. A member that
does not answer is tried again on all its addresses and through other members before it is given up.
The wait is counted in sleeps of this peer's own loop: a peer that is itself starved or frozen
waits longer, and blames nobody.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from fedp2p.protocol.concurrency import Signal, TaskSet, abandon, now
from fedp2p.protocol.environment import Gone, Unreachable
from fedp2p.protocol.membership.handshake import Handshake
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.membership.table import Entry, Membership
from fedp2p.protocol.messages import Ping
from fedp2p.protocol.records import Rumour

BEAT_S = 1.0
NEWS_BEAT_S = 0.33  # while there is news to spread
WATCH_S = 0.75  # of silence from the aggregator, before it is probed
SLEEP_S = 0.3
SLEEPS_IF_GONE = 2  # its host says that nothing listens
SLEEPS_IF_SILENT = 17
SLEEPS_BEFORE_RELAYING = 4
RELAYS = 2
FAREWELL_S = 1.0


@dataclass
class _Probe:
    entry: Entry
    answered: Signal = field(default_factory=Signal)
    reached: bool = False
    gone: bool = False
    relay: str | None = None


class FailureDetector:
    def __init__(self, membership: Membership, rpc: Rpc, handshake: Handshake, random: Random) -> None:
        self._membership = membership
        self._rpc = rpc
        self._greeter = handshake
        self._random = random
        self._probing: set[str] = set()
        self._queue: list[str] = []

    def answer(self, ping: Ping) -> Ping:
        self._absorb(ping)
        return self._ping(disagreeing=ping.digest != self._membership.digest)

    async def run(self, tasks: TaskSet, watched: Callable[[], str | None]) -> None:
        """`watched` names a member whose death must be noticed at once."""
        last_beat = now()
        while True:
            beat_s = NEWS_BEAT_S if self._membership.has_news else BEAT_S
            if now() - last_beat >= beat_s - 1e-6:
                last_beat = now()
                self._membership.doubt(self._next_in_turn())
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
        entries = [self._membership.entries[member.id] for member in self._membership.others]
        await asyncio.gather(*(self._try(_Probe(entry), entry.address, FAREWELL_S) for entry in entries))

    def _next_in_turn(self) -> str:
        if not self._queue:
            self._queue = [member.id for member in self._membership.others]
            self._random.shuffle(self._queue)
        return self._queue.pop() if self._queue else self._membership.me.id

    async def _probe(self, entry: Entry) -> None:
        probe, started = _Probe(entry), now()
        timeout_s = SLEEP_S * SLEEPS_IF_SILENT
        tries = [asyncio.create_task(self._try(probe, entry.address, timeout_s))]
        try:
            for sleeps in range(1, SLEEPS_IF_SILENT + 1):
                if await probe.answered.until(lambda: probe.reached, SLEEP_S) or not entry.alive:
                    return
                if probe.relay and (probe.gone or sleeps >= SLEEPS_BEFORE_RELAYING):
                    entry.via = probe.relay
                    return
                if entry.reached_at > started and not probe.relay:
                    return  # busy, and answering other calls
                if probe.gone and sleeps >= SLEEPS_IF_GONE:
                    break
                if sleeps % 2:
                    addresses = dict.fromkeys([entry.address, *entry.member.addresses])
                    tries += [asyncio.create_task(self._try(probe, at, timeout_s)) for at in addresses]
                    tries += [
                        asyncio.create_task(self._try_via(probe, by, timeout_s)) for by in self._relays(entry)
                    ]
            self._membership.bury(entry.member.id)
        finally:
            self._probing.discard(entry.member.id)
            for task in tries:
                abandon(task)

    async def _try(self, probe: _Probe, address: str, timeout_s: float) -> None:
        entry = probe.entry
        try:
            reply = (await self._rpc.dial(address, entry.member.id, self._ping(), timeout_s)).message
        except Unreachable as error:
            probe.gone |= isinstance(error, Gone) and address == entry.address
            return
        if isinstance(reply, Ping):
            entry.address, entry.via, probe.reached = address, None, True
            self._absorb(reply)
            probe.answered.notify()
        elif not self._membership.me.left:
            await self._greeter.greet(address)  # it has restarted, or has given this peer up

    async def _try_via(self, probe: _Probe, relay: str, timeout_s: float) -> None:
        try:
            reply = await self._rpc.dial_through(relay, probe.entry.member.id, self._ping(), timeout_s)
        except Unreachable:
            return
        if isinstance(reply.message, Ping):
            probe.relay = relay
            self._absorb(reply.message)

    def _relays(self, target: Entry) -> list[str]:
        if self._membership.certified:
            return []  # they could read what they pass on, and the transport has relays that can't
        direct = [
            member_id
            for member_id, entry in self._membership.entries.items()
            if entry.alive and entry.via is None and entry is not target
        ]
        return self._random.sample(direct, min(RELAYS, len(direct)))

    def _ping(self, disagreeing: bool = False) -> Ping:
        membership = self._membership
        return Ping(membership.me.abridged(), membership.digest, membership.rumours(disagreeing))

    def _absorb(self, ping: Ping) -> None:
        self._membership.hear(Rumour(ping.member))
        for rumour in ping.rumours:
            self._membership.overhear(rumour)
