"""A peer's bytes for one step, in simulated federations of any size. Draws out/gossip-scale.png.

python -m benchmarks.gossip_scale
"""

import logging
from collections import Counter
from functools import partial

from benchmarks.records import OUT, measured
from fedp2p.config.plan import Plan
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.network import wire
from fedp2p.privacy import fixed_point
from fedp2p.protocol.messages import Envelope, Ping
from fedp2p.protocol.records import Rumour
from tests.harness.storm import Mode
from tests.harness.world import World

SIZES = [8, 16, 32, 64, 128, 256, 512]
MODES: list[Mode] = ["gossip", "aggregate"]
LARGEST_AGGREGATE = 128  # its masks take a time that grows with the square of the peers
VALUES = 10_000  # far fewer than a real model has, so that rosters and headers show
FIRST_STEP, STEPS = 5, 8  # the first steps are sent at 32 bits
PLOT = OUT / "gossip-scale.png"


async def introduced(mode: Mode, peers: int) -> World:
    """Members hear of each other directly, which saves simulating the greetings."""
    world = World(Plan(mode=mode, start="zero", epochs=100, rate=0.01), min_peers=peers, body=VALUES)
    for _ in range(peers):
        world.add().start(join=[])
    memberships = [host.membership for host in world.hosts]
    await world.until(lambda: all(membership.me.phase == "waiting" for membership in memberships))
    for membership in memberships:
        for other in memberships:
            membership.hear(Rumour(other.me))
        membership.tellings.clear()
    return world


async def measure(mode: Mode, peers: int) -> dict[str, float]:
    fixed_point.MOST_VALUES = 0  # the toy's even sums would deflate to nothing, as no real ones do
    world = await introduced(mode, peers)
    addresses = {host.node.me.id: host.address for host in world.hosts}
    moved = Counter[str]()

    def count(address: str, request: Envelope, reply: Envelope) -> None:
        if not isinstance(request.message, Ping):  # heartbeats follow the clock, and not the steps
            size = len(wire.encode(request)) + len(wire.encode(reply))
            moved.update({address: size, addresses[request.sender]: size})

    def reached(step: int) -> bool:
        return max(host.round for host in world.hosts) >= step

    await world.until(lambda: reached(FIRST_STEP), poll_s=0.01)
    world.network.taps.append(count)
    await world.until(lambda: reached(FIRST_STEP + STEPS), poll_s=0.01)
    return {"mean": moved.total() / peers / STEPS, "busiest": max(moved.values()) / STEPS}


def plot(results: dict[Mode, dict[int, dict[str, float]]]) -> None:
    from matplotlib import pyplot

    figure, axis = pyplot.subplots(figsize=(7, 4), layout="constrained")
    for (mode, by_size), colour in zip(results.items(), ("C0", "C1"), strict=True):
        for key, style in (("mean", "o-"), ("busiest", "s--")):
            kilobytes = [result[key] / 1e3 for result in by_size.values()]
            axis.loglog(list(by_size), kilobytes, style, color=colour, label=f"{mode}, {key} peer")
    axis.set(xlabel="peers", ylabel=f"kB a step, for {VALUES:,} values", xticks=SIZES, xticklabels=SIZES)
    axis.set_xticks([], minor=True)
    axis.legend()
    figure.savefig(PLOT, dpi=90)


def main() -> None:
    logging.disable()
    results: dict[Mode, dict[int, dict[str, float]]] = {mode: {} for mode in MODES}
    for mode in MODES:
        for peers in (size for size in SIZES if mode == "gossip" or size <= LARGEST_AGGREGATE):
            run = partial(lambda *case: run_in_virtual_time(measure(*case)), mode, peers)
            results[mode][peers] = result = measured("gossip_scale", f"{mode} {peers}", run)
            print(mode, peers, {key: round(value, 2) for key, value in result.items()}, flush=True)
    plot(results)


if __name__ == "__main__":
    main()
