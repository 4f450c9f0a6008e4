"""One seed's federation and faults. The faults stop, and then all must finish and agree."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from random import Random
from typing import Literal

from fedp2p.plan import Plan
from fedp2p.study.simulation.clock import run_in_virtual_time
from fedp2p.study.simulation.network import Weather
from fedp2p.study.simulation.referee import Referee, Violation
from fedp2p.study.simulation.toy import ToyLearner
from fedp2p.study.simulation.world import Host, World

Mode = Literal["aggregate", "gossip"]
FIRST_FAULT_S = 2.0  # just before the run starts
STORM_S = 4.5  # about as long as an undisturbed run
FAULT_LENGTHS_S = (1.0, 3.0, 10.0)  # the longest outlasts every timeout of membership
RECOVERY_S = 400.0
NETWORK_FAULTS = ("partition", "one-way link", "sleep")
PEER_FAULTS = ("crash", "crash aggregator", "power cut", "hang", "not finite")


@dataclass(frozen=True)
class Result:
    trace: str
    faults: Counter[str]
    rounds: int


def simulate(seed: int, mode: Mode) -> Result:
    """Raises `Violation`. The faults of a seed are the same in both modes."""
    return run_in_virtual_time(_storm(seed, mode))


async def _storm(seed: int, mode: Mode) -> Result:
    random = Random(seed)
    world = _federation(random, seed, mode)
    sound_network = random.random() < 0.3
    if not sound_network:
        world.network.weather = Weather(
            loss=random.choice([0, 0.02, 0.2]),
            duplication=random.choice([0, 0.1]),
            delay_s=random.choice([0.01, 0.03, 0.2]),
        )
    referee = Referee(world, sound_network)
    kinds = PEER_FAULTS if sound_network else PEER_FAULTS + NETWORK_FAULTS
    await asyncio.gather(
        *(
            _arrive(host, random.uniform(0, STORM_S if random.random() < 0.15 else 0.5))
            for host in world.hosts
        ),
        *(_fault(world, random.choice(kinds), Random(random.random())) for _ in range(random.randint(1, 4))),
    )
    world.network.weather = Weather()
    try:
        await world.until(lambda: world.settled, RECOVERY_S)
    except TimeoutError as error:
        raise Violation(f"training did not end in agreement: {error}") from error
    referee.check_turns()
    state = world.hosts[0].state
    assert state is not None
    if unheard := {
        label for host in world.hosts if host.learner for label in host.learner.holdings.labels
    } - {*state.model.labels}:
        raise Violation(f"the final model lacks the labels {unheard}")
    return Result(referee.trace.hexdigest(), world.network.faults, state.progress.round)


def _federation(random: Random, seed: int, mode: Mode) -> World:
    local, fraction, masks = random.random() < 0.2, random.choice([1, 1, 1, 0.5]), random.random() < 0.8
    plan = Plan(
        mode=mode,
        strategy="fedavg" if local else "sync",
        epochs=4 if local else 1,
        rate=0.05,
        batch_size=12,
        fraction=fraction if mode == "aggregate" else 1,
        masking="auto" if masks else "off",
    )
    world = World(plan, seed)
    skewed = random.random() < 0.4
    for number in range(random.choice([2, 3, 3, 4, 5])):
        labels = "abc"[number % 3] if skewed else "ab"
        world.add(
            labels,
            rows=random.choice([12, 20, 30]),
            call_s=2.5 if random.random() < 0.03 else random.uniform(0.1, 0.35),
        )
    if random.random() < 0.2:
        world.add(labels="")
    return world


async def _arrive(host: Host, after_s: float) -> None:
    await asyncio.sleep(after_s)
    host.start()


async def _fault(world: World, kind: str, random: Random) -> None:
    await asyncio.sleep(FIRST_FAULT_S + random.uniform(0, STORM_S))
    lasting_s, running = random.uniform(0.3, 1) * random.choice(FAULT_LENGTHS_S), world.running
    if len(running) < 2:
        return
    one, other = random.sample(running, 2)
    if kind in NETWORK_FAULTS:
        before = set(world.network.cuts)
        if kind == "one-way link":
            world.network.cuts.add((one.address, other.address))
        else:
            world.separate([one] if kind == "sleep" else random.sample(world.hosts, len(world.hosts) // 2))
        added = world.network.cuts - before
        await asyncio.sleep(lasting_s)
        world.network.cuts -= added
    elif kind in ("hang", "not finite"):
        if not isinstance(one.learner, ToyLearner):
            return
        one.learner.hung, one.learner.gain = kind == "hang", 1.0 if kind == "hang" else float("nan")
        await asyncio.sleep(lasting_s * 1.5)
        one.learner.hung, one.learner.gain = False, 1.0
    else:
        elected = one.node.aggregator.elected if one.node.aggregator else None
        in_office = [host for host in running if host.node.context.table.me.id == elected]
        victims = (
            running
            if kind == "power cut"
            else in_office
            if kind == "crash aggregator" and in_office
            else [one]
        )
        for host in victims:
            host.crash()
        await asyncio.gather(*(_arrive(host, lasting_s * random.uniform(0.3, 1)) for host in victims))
    world.network.faults[kind] += 1
