"""Whichever model a run ends with is calibrated, and alike on every member."""

import numpy as np
import pytest

from fedp2p.config.plan import Plan
from fedp2p.protocol.state import snapshot
from fedp2p.tasks.labels.task import OneLabel
from tests.simulated import federation, simulated

PLANS = {
    "tuned": {},
    "solved": {"tune": "head", "epochs": None},
    "gossip": {"mode": "gossip"},
    "robust": {"robust": "median"},
    "private": {"epsilon": 8.0},
}


@pytest.mark.parametrize("name", PLANS)
@simulated
async def test_the_final_model_is_calibrated_on_all_validation_rows(name):
    world = federation("abc", "abc", "abc", rows=120, min_peers=3, **{"epochs": 2} | PLANS[name])
    await world.until(lambda: world.settled)
    state = world.hosts[0].state
    (calibration,) = {host.state.served.calibration for host in world.hosts}
    assert calibration.rows == state.scores.rows == pytest.approx(360, abs=15)
    assert state.served.hash != state.served.weights_hash and len(state.served.outlier_basis) >= 2
    assert bool(state.scores.routing) == (name != "private")
    assert (
        snapshot.decode(np.concatenate(snapshot.encode(state)), OneLabel(Plan())).served.hash
        == state.served.hash
    )
