"""What the barrage can't reach: a gossip pool, asked by letters that bear a member's id."""

import asyncio
from random import Random

import numpy as np
import pytest
from msgspec import structs

from fedp2p.network import wire
from fedp2p.plan import Plan, settle
from fedp2p.protocol.gossip.exchange import SLICE, Pool
from fedp2p.protocol.messages import Letter, Swap
from fedp2p.protocol.node import Node, Profile
from fedp2p.protocol.records import Packed, Position
from fedp2p.protocol.strategies.choice import built_in_strategy
from fedp2p.protocol.surroundings import Surroundings
from fedp2p.protocol.transitions import Rules

PARTNER = "b" * 64


def floats(*values):
    return Packed(32, b"", np.array(values, "<f4").tobytes())


SOUND = Swap("model topic", 5, 0, 1, 0.0, floats(2, 2))


@pytest.fixture
async def node():
    plan = settle(Plan(mode="gossip"))
    profile = Profile("peer", ("127.0.0.1:1",), True, bytes(32), 0, {}, "model", 0)
    surroundings = Surroundings(None, None, asyncio.to_thread, Random(0), Random(0))
    node = Node(profile, Rules(plan, built_in_strategy(plan)), 2, surroundings)
    node.context.table.admit(structs.replace(node.context.table.me, id=PARTNER), "127.0.0.1:1")
    return node


@pytest.fixture
def pool(node):
    return node.gossiper.exchanger.open(Pool("model", "topic", np.zeros(2, np.float32), 1, 32))


async def send(node, swap):
    letter = Letter(PARTNER, node.context.table.me.id, Position(), swap)
    return (await node.handle(wire.decode(wire.encode(letter)))).body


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
    assert (reply.kind, node.refused_messages, pool.values.tolist()) == ("invalid", 1, [0, 0])
    await send(node, SOUND)
    assert pool.values.tolist() == [1, 1]


async def test_a_replayed_or_older_swap_is_not_applied_again(node, pool):
    first = await send(node, SOUND)
    assert await send(node, SOUND) == first
    assert (await send(node, structs.replace(SOUND, serial=4))).kind == "stale"
    assert (node.refused_messages, pool.values.tolist()) == (1, [1, 1])
