"""Envelopes in memory, with loss, delay, duplication and cut links."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from fedp2p.experiment.simulation.network import LONGEST_DELAY_S, SimulatedNetwork
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.environment import Gone, Unreachable
from fedp2p.protocol.messages import Envelope

PendingReply = asyncio.Future[Envelope | Unreachable]


@dataclass(frozen=True)
class Conditions:
    loss: float = 0.0  # of requests, and again of replies
    duplication: float = 0.0
    delay_s: float = LONGEST_DELAY_S
    late_s: float = 5.0  # the longest that a duplicate trails its original
    bytes_per_s: float = math.inf  # of each host's uplink, whose buffer has no end; wires alone heed it


@dataclass
class FaultyNetwork(SimulatedNetwork):
    conditions: Conditions = field(default_factory=Conditions)
    cuts: set[tuple[str, str]] = field(default_factory=set)  # (caller, called): such calls vanish
    faults: Counter[str] = field(default_factory=Counter)  # that have fired
    # Called with the address, request and reply of each envelope that is handled.
    taps: list[Callable[[str, Envelope, Envelope], None]] = field(default_factory=list)
    _busy_until: dict[str, float] = field(default_factory=dict)

    def transmit(self, sender: str, size: int) -> float:
        """When these bytes will have left."""
        self._busy_until[sender] = (
            max(now(), self._busy_until.get(sender, 0)) + size / self.conditions.bytes_per_s
        )
        return self._busy_until[sender]

    async def call(self, caller: str, address: str, envelope: Envelope, timeout_s: float) -> Envelope:
        loop = asyncio.get_running_loop()
        answer: PendingReply = loop.create_future()
        timer = loop.call_later(timeout_s, _settle, answer, Unreachable("timed out"))
        if caller in self.nodes:
            envelope = self._coded(envelope, envelope)
            self._send(caller, address, answer, lambda: self._deliver(caller, address, envelope, answer))
            if self.conditions.duplication and self.random.random() < self.conditions.duplication:
                self.faults["duplicate"] += 1
                unheard: PendingReply = loop.create_future()
                late_s = self.random.uniform(0, self.conditions.late_s)
                loop.call_later(late_s, self._deliver, caller, address, envelope, unheard)
        try:
            result = await answer
        finally:
            timer.cancel()
        if isinstance(result, Unreachable):
            raise result
        return result

    def _send(self, caller: str, address: str, answer: PendingReply, arrive: Callable[[], None]) -> None:
        loop, delay_s = asyncio.get_running_loop(), self.random.uniform(0.1, 1) * self.conditions.delay_s
        if (caller, address) in self.cuts:
            self.faults["cut"] += 1
        elif not self.conditions.loss or self.random.random() >= self.conditions.loss:
            loop.call_later(delay_s, arrive)
        else:
            self.faults["loss"] += 1
            if self.random.random() < 0.97:  # over TCP, most losses show as a broken connection
                loop.call_later(delay_s, _settle, answer, Unreachable("the connection broke"))

    def _deliver(self, caller: str, address: str, envelope: Envelope, answer: PendingReply) -> None:
        node = self.nodes.get(address)
        if node is None:
            return _settle(answer, Gone("connection refused"))

        def reply(handling: asyncio.Task[Envelope]) -> None:
            if handling.cancelled() or handling.exception() or self.nodes.get(address) is not node:
                return _settle(answer, Unreachable("the connection broke"))
            result = self._coded(handling.result(), envelope)
            for tap in self.taps:
                tap(address, envelope, result)
            return self._send(caller, address, answer, lambda: _settle(answer, result))

        return node._tasks.start(node.handle(envelope)).add_done_callback(reply)


def _settle(answer: PendingReply, result: Envelope | Unreachable) -> None:
    if not answer.done():
        answer.set_result(result)
