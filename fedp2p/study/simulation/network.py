"""Letters in memory, with loss, delay, duplication and cut links."""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from fedp2p.network import wire
from fedp2p.protocol.messages import Letter
from fedp2p.protocol.node import Node
from fedp2p.protocol.surroundings import Gone, Unreachable

Answer = asyncio.Future[Letter | Unreachable]


@dataclass(frozen=True)
class Weather:
    loss: float = 0.0  # of requests, and again of replies
    duplication: float = 0.0
    delay_s: float = 0.01  # the longest, one way
    late_s: float = 5.0  # the longest that a duplicate trails its original


@dataclass
class Network:
    random: Random
    weather: Weather = field(default_factory=Weather)
    nodes: dict[str, Node] = field(default_factory=dict)  # those that are up, by address
    cuts: set[tuple[str, str]] = field(default_factory=set)  # (caller, called): such calls vanish
    faults: Counter[str] = field(default_factory=Counter)  # that have fired
    # Called with the address, request and reply of each letter that is handled.
    taps: list[Callable[[str, Letter, Letter], None]] = field(default_factory=list)
    # If set, letters pass through the wire format, and their bytes are counted by kind of request.
    meter: Counter[str] | None = None

    async def call(self, caller: str, address: str, letter: Letter, timeout_s: float) -> Letter:
        loop = asyncio.get_running_loop()
        answer: Answer = loop.create_future()
        timer = loop.call_later(timeout_s, _settle, answer, Unreachable("timed out"))
        if caller in self.nodes:
            letter = self._coded(letter, letter)
            self._send(caller, address, answer, lambda: self._deliver(caller, address, letter, answer))
            if self.weather.duplication and self.random.random() < self.weather.duplication:
                self.faults["duplicate"] += 1
                unheard: Answer = loop.create_future()
                late_s = self.random.uniform(0, self.weather.late_s)
                loop.call_later(late_s, self._deliver, caller, address, letter, unheard)
        try:
            result = await answer
        finally:
            timer.cancel()
        if isinstance(result, Unreachable):
            raise result
        return result

    def _send(self, caller: str, address: str, answer: Answer, arrive: Callable[[], None]) -> None:
        loop, delay_s = asyncio.get_running_loop(), self.random.uniform(0.1, 1) * self.weather.delay_s
        if (caller, address) in self.cuts:
            self.faults["cut"] += 1
        elif not self.weather.loss or self.random.random() >= self.weather.loss:
            loop.call_later(delay_s, arrive)
        else:
            self.faults["loss"] += 1
            if self.random.random() < 0.97:  # over TCP, most losses show as a broken connection
                loop.call_later(delay_s, _settle, answer, Unreachable("the connection broke"))

    def _deliver(self, caller: str, address: str, letter: Letter, answer: Answer) -> None:
        node = self.nodes.get(address)
        if node is None:
            return _settle(answer, Gone("connection refused"))

        def reply(handling: asyncio.Task[Letter]) -> None:
            if handling.cancelled() or handling.exception() or self.nodes.get(address) is not node:
                return _settle(answer, Unreachable("the connection broke"))
            result = self._coded(handling.result(), letter)
            for tap in self.taps:
                tap(address, letter, result)
            return self._send(caller, address, answer, lambda: _settle(answer, result))

        return node.context.errands.start(node.handle(letter, caller.partition(":")[0])).add_done_callback(
            reply
        )

    def _coded(self, letter: Letter, request: Letter) -> Letter:
        if self.meter is None:
            return letter
        data = wire.encode(letter)
        self.meter[type(request.body).__name__] += len(data)
        return wire.decode(data)


def _settle(answer: Answer, result: Letter | Unreachable) -> None:
    if not answer.done():
        answer.set_result(result)
