"""A task that the package has never heard of trains from one file."""

from pathlib import Path
from random import Random

import numpy as np
import pytest

from fedp2p.cli.main import run_command
from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.experiment.simulation.real import RealLearner
from fedp2p.learner.encoder.pretrained import locate
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.worker import worker_for
from fedp2p.model import Model
from fedp2p.storage.versions import VersionStore
from tests.harness.federation import TINY_MODEL, agree_on_the_end, until
from tests.harness.world import World
from tests.tasks.number_task import Number

FILE = Path(__file__).with_name("number_task.py")
RATINGS = {"terrible": -2, "poor": -1, "fine": 0, "good": 1, "superb": 2}
THINGS = ["food", "room", "staff", "view", "pool", "bed", "price", "bar", "lift", "garden"]
TIMES = ["monday", "friday", "easter", "arrival", "departure", "holiday"]
VARIANCE = np.var(list(RATINGS.values()))  # the loss of a model that always answers the mean


def reviews(seed, rows=100):
    random = Random(seed)
    words = random.choices(list(RATINGS), k=rows)
    texts = [f"{word} {' '.join(random.sample(THINGS, 2))} on {random.choice(TIMES)}" for word in words]
    return texts, [str(RATINGS[word]) for word in words]


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
def test_it_trains_in_the_simulator_through_a_crash(mode):
    world = World(
        Plan(task="number", mode=mode, tune="head", pooling="mean", epochs=8, rate=0.02), min_peers=3
    )
    world.task_for = Number
    for seed in range(3):
        settings = LearnerSettings(device="cpu")
        worker = worker_for(Number(world.plan), locate(TINY_MODEL), "", settings, SharedCounters())
        world.shape = worker.shape()
        world.add_host(RealLearner(worker, worker.prepare(*reviews(seed)), Random(seed)))

    async def to_the_end():
        for host in world.hosts:
            host.start()
        await world.until(lambda: world.hosts[0].round > 5)
        assert not world.hosts[0].state.done
        world.hosts[0].crash()
        world.hosts[0].start()
        await world.until(lambda: world.settled)
        return world.hosts[0].state

    state = run_in_virtual_time(to_the_end())
    assert state.is_version and type(state.served) is Model and world.hosts[0].boots == 2
    assert state.scores.loss < VARIANCE / 4


def test_it_trains_on_real_peers_and_its_version_is_read_without_its_file(federation, tmp_path, capsys):
    peers = []
    for seed in range(2):
        data = tmp_path / f"reviews{seed}.csv"
        data.write_text("text,label\n" + "".join(f"{a},{b}\n" for a, b in zip(*reviews(seed), strict=True)))
        flags = (
            f"--data={data}",
            f"--task={FILE}",
            "--tune=head",
            "--pooling=mean",
            "--epochs=8",
            "--rate=0.02",
        )
        peers.append(federation.start(f"hotel{seed}", *flags))
    statuses = until(peers, agree_on_the_end, "one model of the third task")
    for peer in peers:
        version = VersionStore(peer.state_dir).open()
        assert version.finished and version.model.hash == statuses[0].model_hash
        assert version.record.metrics.loss < VARIANCE / 4
    run_command(["models", f"--state-dir={peers[0].state_dir}"])
    assert version.name in capsys.readouterr().out
    with pytest.raises(BadInput, match="task"):
        run_command(["predict", f"--state-dir={peers[0].state_dir}", "superb view"])
