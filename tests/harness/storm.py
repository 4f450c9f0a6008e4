"""One seed's federation and faults. The faults stop, and then all must finish, agree and have learnt."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, Literal

from fedp2p.config.plan import Plan
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.protocol.records import Opening, Origin, Participants, Position
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.succession import open_requests
from fedp2p.protocol.state.transitions import Rules
from tests.harness.auditor import check_versions
from tests.harness.invited import InvitedWorld
from tests.harness.machine import Machine
from tests.harness.mishaps import ERASED_ROWS, RECOVERY_S, Users
from tests.harness.network import Conditions
from tests.harness.referee import Referee, Violation, pooled_accuracy, shareable
from tests.harness.states import changed
from tests.harness.toy import SIGNED_BODY, ToyLearner
from tests.harness.world import Host, World

Mode = Literal["aggregate", "gossip"]
FIRST_FAULT_S = 2.0  # just before the run starts
STORM_S = 4.5  # about as long as an undisturbed run
FAULT_LENGTHS_S = (1.0, 3.0, 10.0)  # the longest outlasts every timeout of membership
CUT_OFF_S = 40.0  # long enough for either side to finish, if it went on
NETWORK_FAULTS = ("partition", "one-way link", "sleep")
PEER_FAULTS = ("crash", "crash aggregator", "power cut", "hang", "not finite", "changed data")
KINDS = FOREIGN, BAD_UPDATES, TAGS, CUT_OFF = "foreign federation", "bad updates", "tags", "cut-off minority"
CROWDS = [24] + [8, 8, 9, 12] * 10 + [0] * 159  # in gossip mode, for several groups, and three levels of them
SHARPENING = 0.2  # mild, or a run's exact length would decide its score
ABOUT_AS_GOOD = 0.2  # in accuracy; a few dozen rows and steps vary by nearly that much


@dataclass(frozen=True)
class Result:
    trace: str
    faults: Counter[str]
    rounds: int


def simulate(seed: int, mode: Mode, invited: bool = False) -> Result:
    """Raises `Violation`."""
    with TemporaryDirectory() as folder, ExitStack() as closing:
        return run_in_virtual_time(_storm(seed, mode, invited, Path(folder), closing))


async def _storm(seed: int, mode: Mode, invited: bool, folder: Path, closing: ExitStack) -> Result:
    random = Random(seed)
    world = _federation(random, seed, mode)
    mishaps = []
    if invited:
        world = InvitedWorld(world)
        mishaps.append(world.mishaps(Random(seed), FIRST_FAULT_S, FIRST_FAULT_S + STORM_S))
    machines = {host: Machine(host, folder / host.name) for host in world.hosts}
    for machine in machines.values():
        closing.callback(machine.close)
    users = Users(world, list(machines.values()), seed)
    mishaps.append(users.retrain(FIRST_FAULT_S, FIRST_FAULT_S + 2 * STORM_S))
    sound_network = random.random() < 0.3 and not invited
    if not sound_network:
        world.network.conditions = Conditions(
            loss=random.choice([0, 0.02, 0.2]),
            duplication=random.choice([0, 0.1]),
            delay_s=random.choice([0.01, 0.03, 0.2]),
        )
        mishaps.append(_cut_off_a_minority(world, Random(f"minority {seed}")))
    referee = Referee(world, sound_network)
    kinds = PEER_FAULTS if sound_network else PEER_FAULTS + NETWORK_FAULTS
    await asyncio.gather(
        *(
            _arrive(host, random.uniform(0, STORM_S if random.random() < 0.15 else 0.5))
            for host in world.hosts
        ),
        *(
            _fault(world, machines, random.choice(kinds), Random(random.random()))
            for _ in range(random.randint(1, 4))
        ),
        *mishaps,
    )
    world.network.conditions = Conditions()
    if random.random() < 0.2:
        await _meet_a_stranger(world, random.choice(["ab", "xy"]))
    await users.settle()
    referee.check_rows()
    members = list(machines.values())
    await _check_models(world, members, seed, mode)
    check_versions(members)
    rounds = members[0].host.round
    if len({host.origin for host in machines}) == 1 and all(one.finished for one in members):
        await users.afterwards()
        check_versions(members)
    return Result(referee.trace.hexdigest(), world.network.faults, rounds)


def _federation(random: Random, seed: int, mode: Mode) -> World:
    flavours: list[dict[str, Any]] = [
        {"strategy": "fedavg", "epochs": 4},
        {"fraction": 0.5},
        {"masking": "off"},
        {"masking": "required"},
        {"robust": random.choice(["clip", "trimmed", "median"])},
        {"epsilon": 8.0, "epochs": 10},
        {"bits": 8},
        {"epochs": 3},
        {"epochs": None, "batch_size": 96, "tune": random.choice(["head", "lora"])},  # these may stop early
        {"wide": 64, "batch_size": 60},
    ]
    flavour = random.choice([*flavours, {"task": "tags"}, *[{}] * 3])
    sizes = random.choice([[12, 20, 30], [12, 20, 30], [9, 20, 120]])
    sizes = [140, 170] if "wide" in flavour else sizes  # enough to hide the random features
    count = max(random.choice([2, 3, 3, 4, 5]), 3 if flavour.get("masking") == "required" else 2)
    if mode == "gossip":
        flavour.pop("robust", None)
        if not flavour.keys() & {"wide", "batch_size"} and (crowd := Random(f"crowd {seed}").choice(CROWDS)):
            count, flavour["batch_size"] = crowd, (6 if crowd > 20 else 3) * crowd
    bad_updates = random.random() < 0.15  # then only the serving rule stands between training and the users
    flavour["rate"] = 1.0 if bad_updates else 0.05
    world = World(
        Plan(mode=mode, **{"wide": 0, "epochs": 1, "batch_size": 12, **flavour}), seed, body=SIGNED_BODY
    )
    world.longest_offload_s = 0.02
    skewed = random.random() < 0.4
    for number in range(count):
        rows = random.choice(sizes)
        # Without masks a small member only follows, and some two labels must be left to learn.
        if (count < 3 or not world.plan.masks_possible) and number < 1 + skewed:
            rows = max(rows, 20)
        call_s = 2.5 if random.random() < 0.05 else random.uniform(0.1, 0.35)
        world.add("abc"[number % 3] if skewed else "ab", rows, call_s, random.choice([rows, rows, rows // 2]))
    for host in world.hosts:
        assert isinstance(host.learner, ToyLearner)
        host.learner.sharpening, host.learner.head_gain = SHARPENING, -3.0 if bad_updates else 1.0
    world.network.faults.update({BAD_UPDATES: bad_updates, TAGS: world.plan.multi_label})
    if random.random() < 0.2:
        world.add(labels="")
    return world


async def _check_models(world: World, machines: list[Machine], seed: int, mode: Mode) -> None:
    members = [machine.host for machine in machines]
    states = {host.origin: host.state for host in members if host.state}
    for origin, state in states.items():
        if state.progress.failure and not world.plan.private:
            raise Violation(f"the run failed though every fault was mended: {state.progress.failure}")
        for machine in (one for one in machines if one.host.origin == origin and one.orders):
            erases, me = any(order.erase for order in machine.orders), machine.host.node.me
            if not me.request or open_requests(state, [me]) or state.heritage.erasures < erases:
                raise Violation(f"no version answered the request of {me.name}")
        giving = [host for host in members if host.origin == origin and not host.only_follows]
        held = shareable(giving)
        if held - set(state.model.labels) and not world.plan.private:
            raise Violation(f"the final model lacks the labels {held - set(state.model.labels)}")
    # Noise, bad updates and a robust rule on skewed peers each cost more than a fault may.
    plan = world.plan
    if len(states) > 1 or plan.private or plan.robust != "off" or world.network.faults[BAD_UPDATES]:
        return
    # A member may rightly keep a version that is better on its own rows.
    content = [one for one in machines if "own rows" not in one.store.serving().passed_over]
    served = {one.host.name: version for one in content if (version := one.store.open())}
    members = [host for host in members if not host.only_follows]
    got = {
        name: pooled_accuracy(one.model, members) for name, one in served.items() if not one.record.warnings
    }
    if got and (worst := min(got.values())) < 1 - ABOUT_AS_GOOD:
        expected = pooled_accuracy((await _undisturbed(seed, mode)).model, members)
        if worst < expected - ABOUT_AS_GOOD:
            raise Violation(
                f"members serve accuracies of {got}, against {expected:.2f} undisturbed, unannounced"
            )


async def _undisturbed(seed: int, mode: Mode) -> State:
    """With no mistyped label either."""
    world = _federation(Random(seed), seed, mode)
    for host in world.hosts:
        host.start()
    try:
        await world.until(lambda: world.settled, RECOVERY_S)
        assert world.hosts[0].state is not None
        return world.hosts[0].state
    finally:
        for host in world.hosts:
            host.crash()


async def _meet_a_stranger(world: World, labels: str) -> None:
    """Its finished model outranks any here. Peers with no state would join it, as they should."""
    await _expect(world, lambda: all(host.state for host in world.hosts))
    stranger = world.add(labels)
    participants = Participants(40, (stranger.shard_id,))
    state = Rules.of(world.task_for(world.plan), world.strategy_for).started(
        None, world.shape, Opening(tuple(labels)), participants
    )
    stranger.checkpoint = changed(
        replace(state, served=state.model),
        position=Position(9, 99, "foreign"),
        origin=Origin("foreign", finished=True),
        stage="done",
        credit={stranger.shard_id: 1.0},
    )
    world.foreign_origins.add("foreign")
    stranger.start()
    await _expect(world, lambda: "another federation" in stranger.refusals)
    world.network.faults[FOREIGN] += 1


async def _expect(world: World, condition: Callable[[], object]) -> None:
    try:
        await world.until(condition, RECOVERY_S)
    except TimeoutError as error:
        raise Violation(f"training did not end in agreement: {error}") from error


async def _cut_off_a_minority(world: World, random: Random) -> None:
    """In mid-run. It is the aggregator, or the smallest if that one holds most rows."""
    if random.random() > 0.2:
        return
    await asyncio.sleep(FIRST_FAULT_S + random.uniform(0, STORM_S))
    running = [host for host in world.running if host.state and not host.state.done and host.node.me.rows]
    if len(running) < 2:
        return
    (side,) = _victims("crash aggregator", running[0], running)
    if 2 * side.node.me.rows > sum(host.node.me.rows for host in running):
        side = min(running, key=lambda host: host.node.me.rows)
    await _separate(world, [side], CUT_OFF_S)
    world.network.faults[CUT_OFF] += 1


async def _separate(world: World, side: list[Host], lasting_s: float) -> None:
    before = set(world.network.cuts)
    world.separate(side)
    added = world.network.cuts - before
    await asyncio.sleep(lasting_s)
    world.network.cuts -= added


async def _arrive(host: Host, after_s: float) -> None:
    await asyncio.sleep(after_s)
    host.start()


async def _fault(world: World, machines: dict[Host, Machine], kind: str, random: Random) -> None:
    await asyncio.sleep(FIRST_FAULT_S + random.uniform(0, STORM_S))
    lasting_s, running = random.uniform(0.3, 1) * random.choice(FAULT_LENGTHS_S), world.running
    if len(running) < 2:
        return
    one, other = random.sample(running, 2)
    learner = one.learner
    if kind == "one-way link":
        added = {(one.address, other.address)} - world.network.cuts
        world.network.cuts |= added
        await asyncio.sleep(lasting_s)
        world.network.cuts -= added
    elif kind in NETWORK_FAULTS:
        side = [one] if kind == "sleep" else random.sample(world.hosts, len(world.hosts) // 2)
        await _separate(world, side, lasting_s)
    elif kind in ("crash", "crash aggregator", "power cut"):
        victims = _victims(kind, one, running)
        for host in victims:
            host.crash()
        await asyncio.gather(*(_arrive(host, lasting_s * random.uniform(0.3, 1)) for host in victims))
    elif not isinstance(learner, ToyLearner):
        return
    elif kind == "changed data":
        if one not in machines or not isinstance(on_file := machines[one].on_file, ToyLearner):
            return
        one.crash()
        rows = range(len(on_file.tags))
        again = random.choices(rows[ERASED_ROWS:], k=random.choice([1, 10]))
        one.learner = machines[one].on_file = on_file.with_rows([*rows, *again])
        await _arrive(one, lasting_s)
    else:
        learner.hung, learner.gain = kind == "hang", 1.0 if kind == "hang" else float("nan")
        await asyncio.sleep(lasting_s * 1.5)
        learner.hung, learner.gain = False, 1.0
    world.network.faults[kind] += 1


def _victims(kind: str, one: Host, running: list[Host]) -> list[Host]:
    elected = one.aggregator.elected
    aggregators = [host for host in running if host.membership.me.id == elected]
    return {"crash": [one], "crash aggregator": aggregators or [one], "power cut": running}[kind]
