"""Gossip averaging on its own: real peers that never start a run, with pools of random values."""

from collections.abc import Sequence

import numpy as np

from fedp2p.model import Doubles
from fedp2p.plan import Plan
from fedp2p.protocol.gossip.exchange import Pool
from fedp2p.protocol.gossip.packing import Bits
from fedp2p.protocol.records import Rumour
from fedp2p.study.simulation.world import World


async def idle_federation(rows: Sequence[int], seed: int) -> World:
    """Its members are introduced to each other directly, which saves simulating the greetings."""
    world = World(Plan(mode="gossip"), seed, min_peers=len(rows) + 1)
    for count in rows:
        world.add(rows=count).start(join=[])
    tables = [host.node.context.table for host in world.hosts]
    await world.until(lambda: all(table.me.phase == "waiting" for table in tables))
    for table in tables:
        for other in tables:
            table.hear(Rumour(other.me))
        table.tellings.clear()  # all hear it this way, so there is nothing to pass on
    return world


def open_pools(world: World, size: int, bits: Bits) -> list[Pool]:
    random = np.random.default_rng(world.random.getrandbits(32))
    pools = []
    for host in world.hosts:
        assert host.node.gossiper is not None
        values = random.normal(size=size).astype(np.float32)
        pools.append(
            host.node.gossiper.exchanger.open(
                Pool("model", "trial", values, host.node.context.table.me.rows, bits)
            )
        )
    return pools


def weighted_mean(pools: Sequence[Pool]) -> Doubles:
    values = np.array([pool.values for pool in pools], np.float64)
    mean: Doubles = np.average(values, axis=0, weights=[pool.weight for pool in pools])
    return mean
