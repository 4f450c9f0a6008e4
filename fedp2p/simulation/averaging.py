"""Gossip averaging on its own: real peers that never start a run, with pools of random values."""

from collections.abc import Sequence

import numpy as np

from fedp2p.algorithms.model import Doubles
from fedp2p.config.plan import Plan
from fedp2p.protocol.gossip.exchange import Pool
from fedp2p.protocol.gossip.packing import Bits
from fedp2p.protocol.records import Rumour
from fedp2p.simulation.world import World


async def idle_federation(rows: Sequence[int], seed: int) -> World:
    """Its members are introduced to each other directly, which saves simulating the greetings."""
    world = World(Plan(mode="gossip"), seed, min_peers=len(rows) + 1)
    for count in rows:
        world.add(rows=count).start(join=[])
    memberships = [host.membership for host in world.hosts]
    await world.until(lambda: all(membership.me.phase == "waiting" for membership in memberships))
    for membership in memberships:
        for other in memberships:
            membership.hear(Rumour(other.me))
        membership.tellings.clear()  # all hear it this way, so there is nothing to pass on
    return world


def open_pools(world: World, size: int, bits: Bits) -> list[Pool]:
    random = np.random.default_rng(world.random.getrandbits(32))
    pools = []
    for host in world.hosts:
        assert host.gossiper is not None
        values = random.normal(size=size).astype(np.float32)
        pools.append(
            host.gossiper.mixer.exchanger.open(Pool("model", "trial", values, host.membership.me.rows, bits))
        )
    return pools


def weighted_mean(pools: Sequence[Pool]) -> Doubles:
    values = np.array([pool.values for pool in pools], np.float64)
    mean: Doubles = np.average(values, axis=0, weights=[pool.weight for pool in pools])
    return mean
