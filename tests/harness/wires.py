"""Connections in memory, for members that run the real mesh with its real TLS."""

import asyncio
from collections import deque

from fedp2p.network.mesh.pipes import Closed
from fedp2p.protocol.concurrency import Signal, now
from tests.harness.network import FaultyNetwork

RETRANSMIT_S = 0.2
BREAKS_PER_LOSS = 0.02  # TCP mends the other losses


class Wire:
    """Like TCP, it holds its bytes back while it is cut, and keeps their order."""

    def __init__(self, network: FaultyNetwork, caller: str, called: str) -> None:
        self.network, self.caller, self.called = network, caller, called
        self.forgotten = False  # by a NAT, or as one side has moved or lost power: nothing arrives again
        self.near, self.far = End(self, caller), End(self, called)
        self.near.other, self.far.other = self.far, self.near

    async def passable(self) -> None:
        while self.forgotten or (self.caller, self.called) in self.network.cuts:
            self.network.faults["cut"] += 1
            await asyncio.sleep(RETRANSMIT_S)


class End:
    other: "End"

    def __init__(self, wire: Wire, sender: str) -> None:
        self._wire, self.sender = wire, sender
        self._coming: deque[tuple[float, bytes]] = deque()
        self._changed = Signal()

    async def read(self) -> bytes:
        await self._changed.until(lambda: self._coming)
        if (wait_s := self._coming[0][0] - now()) > 0:
            await asyncio.sleep(wait_s)
        await self._wire.passable()
        if not self._coming[0][1]:
            raise Closed("the connection broke")
        return self._coming.popleft()[1]

    async def write(self, data: bytes) -> None:
        network = self._wire.network
        if network.conditions.loss and network.random.random() < BREAKS_PER_LOSS * network.conditions.loss:
            network.faults["loss"] += 1
            self.close()
        self._send(data)

    def close(self) -> None:
        self._send(b"")

    def _send(self, data: bytes) -> None:
        network = self._wire.network
        left_at = network.transmit(self.sender, len(data))
        self.other._coming.append(
            (left_at + network.random.uniform(0.1, 1) * network.conditions.delay_s, data)
        )
        self.other._changed.notify()
