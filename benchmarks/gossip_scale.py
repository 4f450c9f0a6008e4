"""How gossip's cost grows with the federation, in the simulator. Draws docs/images/gossip-scale.png.

python -m benchmarks.gossip_scale
"""

import asyncio
import logging
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.records import measured
from fedp2p.protocol.gossip.exchange import Pool
from fedp2p.simulation.averaging import idle_federation, open_pools, weighted_mean
from fedp2p.simulation.clock import run_in_virtual_time

SIZES = [8, 16, 32, 64, 128, 256, 512]
VALUES = 1000
AGREEMENT = 1e-3  # the farthest peer's distance from the exact mean, as a share of what it was at first
QUIET_S = 5.0
PLOT = Path(__file__).parents[1] / "docs" / "images" / "gossip-scale.png"


def spread(pools: list[Pool]) -> float:
    mean = weighted_mean(pools)
    return max(float(np.linalg.norm(pool.values - mean)) for pool in pools)


async def measure(peers: int) -> dict[str, float]:
    world = await idle_federation(np.random.default_rng(0).integers(20, 200, peers).tolist(), seed=0)
    world.network.meter = meter = Counter[str]()
    await asyncio.sleep(QUIET_S)
    membership = 2 * meter["Ping"] / peers / QUIET_S  # each message is sent by one peer and received by one

    pools = open_pools(world, VALUES, bits=16)
    mixers = [host.gossiper.mixer for host in world.hosts if host.gossiper]
    goal, exchanges = AGREEMENT * spread(pools), 0
    while spread(pools) > goal:
        await asyncio.gather(*(mixer.mix(pool, 1, lag=1) for mixer, pool in zip(mixers, pools, strict=True)))
        exchanges += 1
    return {"exchanges": exchanges, "bytes": 2 * meter["Swap"] / peers, "membership_bytes_per_s": membership}


def plot(results: list[dict[str, float]]) -> None:
    from matplotlib import pyplot

    panels = [
        ("exchanges", "Exchanges that a peer starts,\nuntil all agree to 0.1%", 1),
        ("bytes", f"kB a peer until then,\nfor {VALUES:,} values", 1e-3),
        ("membership_bytes_per_s", "Membership traffic,\nkB a second a peer", 1e-3),
    ]
    figure, axes = pyplot.subplots(1, 3, figsize=(10, 3), layout="constrained")
    for axis, (key, title, unit) in zip(axes, panels, strict=True):
        values = [result[key] * unit for result in results]
        axis.semilogx(SIZES, values, "o-", base=2)
        axis.set(
            title=title,
            xlabel="peers (log scale)",
            xticks=SIZES,
            xticklabels=SIZES,
            ylim=(0, 1.2 * max(values)),
        )
    figure.savefig(PLOT, dpi=90)


def main() -> None:
    logging.disable()
    results = []
    for peers in SIZES:
        results.append(
            measured("gossip_scale", str(peers), partial(lambda n: run_in_virtual_time(measure(n)), peers))
        )
        print(peers, results[-1], flush=True)
    plot(results)


if __name__ == "__main__":
    main()
