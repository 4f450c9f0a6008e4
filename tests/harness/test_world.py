import pytest

from fedp2p.experiment.simulation.world import Simulation
from tests.harness.toy import ToyLearner
from tests.simulated import federation, simulated


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_the_simulation_that_experiments_use_gives_the_model_of_the_tests_world(mode):
    world = federation("ab", "bc", "ac", mode=mode, epochs=2)
    plain = Simulation(world.plan, min_peers=3)
    plain.shape = world.shape
    for number, labels in enumerate(["ab", "bc", "ac"], 1):
        plain.add_host(ToyLearner(labels, 40, number, 0.3)).start()
    await plain.until(lambda: plain.settled)
    await world.until(lambda: world.settled)
    assert plain.hosts[0].state.model_hash == world.hosts[0].state.model_hash
