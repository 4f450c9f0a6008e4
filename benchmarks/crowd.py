"""Simulated federations of 20 and 200 members, on the real links with their TLS.

python -m benchmarks.crowd [CASE...]

Each member joins the first by a shared key. `idle-N` counts what a member sends once all have met, and a
mode's case trains 200 members to one model.
"""

import argparse
import asyncio
import logging
from collections import Counter
from functools import partial
from statistics import mean
from unittest.mock import patch

from benchmarks.records import measured
from fedp2p.config.plan import Plan
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.network.mesh.pathfinder import IDLE_S
from fedp2p.protocol.concurrency import now
from tests.harness.invited import InvitedWorld
from tests.harness.referee import pooled_accuracy
from tests.harness.wires import End
from tests.harness.world import World

COUNTED_S = 60


async def gathered(plan: Plan, members: int, labels: str) -> InvitedWorld:
    world = InvitedWorld(World(plan, min_peers=members), "key")
    for _ in range(members):
        world.add(labels, rows=20).start()
    await world.until(lambda: all(len(host.membership.live) == members for host in world.hosts), poll_s=1)
    return world


async def idle(members: int) -> dict[str, float]:
    world = await gathered(Plan(), members, labels="")
    await world.until(lambda: not any(host.membership.has_news for host in world.hosts), 1200, poll_s=1)
    await asyncio.sleep(2 * IDLE_S)
    sent = Counter[str]()

    async def counted(end: End, data: bytes, write=End.write) -> None:
        sent[end.sender] += 1
        await write(end, data)

    with patch.object(End, "write", counted):
        await asyncio.sleep(COUNTED_S)
    links = [len(host.member.links.all) for host in world.hosts]
    return {
        "mean messages a second": sent.total() / members / COUNTED_S,
        "most messages a second": max(sent.values()) / COUNTED_S,
        "mean links": mean(links),
    }


async def train(mode: str) -> dict[str, float]:
    world = await gathered(Plan(mode=mode, wide=0, epochs=2, batch_size=1200, rate=0.05), 200, labels="ab")
    met_at = now()
    await world.until(lambda: all(host.state and host.state.done for host in world.hosts), 1200, poll_s=1)
    state = world.hosts[0].state
    return {
        "models": len({host.state.model_hash for host in world.hosts}),
        "members in it": len(state.attendance.members),
        "rounds": state.progress.round,
        "accuracy": pooled_accuracy(state.model, world.hosts),
        "simulated seconds": now() - met_at,
    }


CASES = {
    "idle-20": partial(idle, 20),
    "idle-200": partial(idle, 200),
    "aggregate": partial(train, "aggregate"),
    "gossip": partial(train, "gossip"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    logging.disable()
    for case in parser.parse_args().cases:
        print(case, measured("crowd", case, lambda case=case: run_in_virtual_time(CASES[case]())), flush=True)


if __name__ == "__main__":
    main()
