"""Each strategy on arrays small enough to work out by hand."""

import numpy as np
import pytest

from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.strategies.choice import built_in_strategy
from fedp2p.strategies.learner import LocalResult, Turn
from fedp2p.strategies.strategy import Assignment
from fedp2p.tasks.classifier.model import Classifier
from tests.simulated import federation, simulated


def floats(*values):
    return np.array(values, np.float32)


def strategy(name):
    return built_in_strategy(Plan(strategy=name, rate=0.1))


class Recorder:
    async def train(self, model, training):
        self.training = training
        return LocalResult(floats(1, 2), floats(5, -5))


async def update_of(name, shared, own):
    learner = Recorder()
    model = Classifier(("a", "b"), floats(0, 0), np.zeros((2, 0), np.float32))
    return await strategy(name).update(
        learner, Assignment(model, Turn(0, 0, 8), shared, own)
    ), learner.training


async def test_fedavg_adds_the_mean_change_and_fedprox_pulls_local_steps_back():
    assert strategy("fedavg").apply(floats(1, 1), floats(0.5, -2), {}, 0, 3)[0].tolist() == [1.5, -1]
    assert (await update_of("fedavg", {}, {}))[1].proximal == 0
    assert (await update_of("fedprox", {}, {}))[1].proximal == 0.01


def test_fedadam_evens_out_large_changes_and_leaves_tiny_ones_small():
    values, _ = strategy("fedadam").apply(floats(0, 0, 0), floats(9.9, -0.1, 0.001), {}, 0, 3)
    np.testing.assert_allclose(values, [0.495, -0.25, 0.00495], rtol=1e-3)


async def test_scaffold_corrects_by_the_shared_control_less_its_own():
    own = {}
    update, training = await update_of("scaffold", {}, own)
    assert update.tolist() == [1, 2, 5, -5] and not training.correction.any()
    values, shared = strategy("scaffold").apply(floats(1, 1), floats(1, 2, 3, 4), {}, 0, 3)
    assert values.tolist() == [2, 3]
    assert (await update_of("scaffold", shared, own))[1].correction.tolist() == [-2, 9]


@pytest.mark.parametrize("name", ["fedprox", "fedadam", "scaffold"])
@simulated
async def test_a_strategy_runs_to_one_model_that_a_late_peer_can_fetch(name):
    world = federation("ab", "ab", "ab", strategy=name, epochs=20)
    await world.until(lambda: world.hosts[0].round >= 12)  # beyond the log of recent links
    world.add("").start()
    await world.until(lambda: world.settled)
    assert world.hosts[-1].adoptions and world.hosts[0].round == 21


def test_an_unknown_strategy_is_refused_with_the_choices():
    with pytest.raises(BadInput, match="choose from sync, average, fedavg"):
        built_in_strategy(Plan(strategy="x"))
