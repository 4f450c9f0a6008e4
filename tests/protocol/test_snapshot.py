import random

import numpy as np
import pytest

from fedp2p.config.plan import Plan
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.state import snapshot
from fedp2p.tasks.labels.task import OneLabel
from tests.simulated import federation


@pytest.fixture(scope="module")
def state():
    async def mid_run():
        world = federation("ab", "bc")
        await world.until(lambda: world.hosts[0].round == 9, poll_s=0.05)
        return world.hosts[0].state

    return run_in_virtual_time(mid_run())


def test_every_array_keeps_its_shape_type_and_bits(state):
    copy = snapshot.decode(np.concatenate(snapshot.encode(state)), OneLabel(Plan()))
    assert state.served is not state.model and state.memory
    assert copy.progress == state.progress and copy.model_hash == state.model_hash
    pairs = [
        (copy.served.values, state.served.values),
        (copy.served.feature_scaling, state.served.feature_scaling),
        (copy.ranges, state.ranges),
    ]
    for theirs, ours in pairs + [(copy.memory[name], array) for name, array in state.memory.items()]:
        assert (theirs.shape, theirs.dtype, theirs.tobytes()) == (ours.shape, ours.dtype, ours.tobytes())


def test_a_cut_lengthened_or_not_finite_snapshot_is_refused(state):
    data = np.concatenate(snapshot.encode(state))
    poisoned = data.copy()
    poisoned[-8:].view("<f4")[0] = np.nan
    cuts = random.Random(0).sample(range(data.size), 200)
    for damaged in [poisoned, np.append(data, data[-4:]), *(data[:cut] for cut in cuts)]:
        with pytest.raises(Invalid):
            snapshot.decode(damaged, OneLabel(Plan()))
