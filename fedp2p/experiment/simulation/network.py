"""Envelopes in memory, with a short and seeded delay."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from random import Random

from fedp2p.network import wire
from fedp2p.protocol.messages import Envelope
from fedp2p.protocol.node import Node

LONGEST_DELAY_S = 0.01  # one way


@dataclass
class SimulatedNetwork:
    random: Random
    nodes: dict[str, Node] = field(default_factory=dict)  # those that are up, by address
    # If set, envelopes pass through the wire format, and their bytes are counted by kind of request.
    meter: Counter[str] | None = None

    async def call(self, caller: str, address: str, envelope: Envelope, timeout_s: float) -> Envelope:
        await asyncio.sleep(self.random.uniform(0.1, 1) * LONGEST_DELAY_S)
        reply = await self.nodes[address].handle(self._coded(envelope, envelope))
        await asyncio.sleep(self.random.uniform(0.1, 1) * LONGEST_DELAY_S)
        return self._coded(reply, envelope)

    def _coded(self, envelope: Envelope, request: Envelope) -> Envelope:
        if self.meter is None:
            return envelope
        data = wire.encode(envelope)
        self.meter[type(request.message).__name__] += len(data)
        return wire.decode(data)
