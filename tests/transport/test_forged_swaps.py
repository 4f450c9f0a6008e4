"""What the barrage can't reach: a gossip pool, asked by letters that bear a member's id."""

import asyncio
from random import Random

import numpy as np
import pytest
from msgspec import structs

from fedp2p.algorithms.strategies.choice import built_in_strategy
from fedp2p.config.plan import Plan, settle
from fedp2p.protocol.environment import Environment
from fedp2p.protocol.gossip.exchange import SLICE, Pool
from fedp2p.protocol.messages import Envelope, Swap
from fedp2p.protocol.node import Node, PeerInfo
from fedp2p.protocol.records import Packed, Position
from fedp2p.protocol.state.transitions import Rules
from fedp2p.simulation.world import MemoryJournal
from fedp2p.transport import wire

PARTNER = "b" * 64


def floats(*values):
    return Packed(32, b"", np.array(values, "<f4").tobytes())


SOUND = Swap("model topic", 5, 0, 1, 0.0, floats(2, 2))


@pytest.fixture
async def node():
    plan = settle(Plan(mode="gossip"))
    info = PeerInfo("peer", ("127.0.0.1:1",), True, bytes(32), 0, {}, "model", 0)
    environment = Environment(None, MemoryJournal(), asyncio.to_thread, Random(0), Random(0))
    node = Node(info, Rules(plan, built_in_strategy(plan)), 2, environment)
    node._membership.admit(structs.replace(node._membership.me, id=PARTNER), "127.0.0.1:1")
    return node


@pytest.fixture
def pool(node):
    return node._gossiper.mixer.exchanger.open(Pool("model", "topic", np.zeros(2, np.float32), 1, 32))


async def send(node, swap):
    envelope = Envelope(PARTNER, node._membership.me.id, Position(), swap)
    return (await node.handle(wire.decode(wire.encode(envelope)))).message


@pytest.mark.parametrize(
    "flaw",
    [
        {"values": floats(2, 2, 2)},
        {"values": floats(2, np.nan)},
        {"values": floats(2, -np.inf)},
        {"values": floats(2, 1e38)},
        {"values": Packed(8, floats(np.inf).data, b"\x00\x01")},
        {"values": Packed(16, b"", b"\x00\x01\x00\x01")},
        {"offset": 1},
        {"offset": SLICE},
        {"pool": "passwords topic"},
    ],
)
async def test_a_flawed_swap_moves_nothing_and_spoils_no_later_one(node, pool, flaw):
    reply = await send(node, structs.replace(SOUND, serial=2**62, **flaw))
    assert (reply.kind, node.view().refused_messages, pool.values.tolist()) == ("invalid", 1, [0, 0])
    await send(node, SOUND)
    assert pool.values.tolist() == [1, 1]


async def test_a_replayed_or_older_swap_is_not_applied_again(node, pool):
    first = await send(node, SOUND)
    assert await send(node, SOUND) == first
    assert (await send(node, structs.replace(SOUND, serial=4))).kind == "stale"
    assert (node.view().refused_messages, pool.values.tolist()) == (1, [1, 1])
