import numpy as np
import pytest

from fedp2p.protocol.sums.robust import plausible_statistics, plausible_tallies, robust_mean
from fedp2p.tasks.classifier.scores.calibration import SHARPNESSES
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.labels.tally import LabelTally
from tests.simulated import federation, simulated


@pytest.mark.parametrize(("rule", "expected"), [("clip", 1.2), ("trimmed", 2.0), ("median", 2.0)])
def test_rules_on_a_small_example(rule, expected):
    # The median length is 3, so these become 1, 2, 3, 3 and -3.
    updates = np.array([[1], [2], [3], [400], [-50]], np.float32)
    assert robust_mean(rule, updates, np.full(5, 0.2)) == pytest.approx([expected])


def test_statistics_that_cannot_be_true_are_left_out():
    honest = np.array([10.0, 3, 4])
    terms = np.array([honest, honest, honest, -honest, 5 * honest, [10, 900, 0]])
    assert plausible_statistics(terms, [10] * 6).tolist() == [30, 9, 12]


def test_tallies_that_cannot_be_true_are_left_out():
    tally, outputs = LabelTally(("a", "b")), np.array([[1, 0, 0.5]] * 13, np.float32)
    honest = tally.count(Truth(tally.labels, [("a",)] * 13, [True] * 2), outputs.__getitem__)
    last_score, last_loss = (np.eye(1, honest.size, honest.size - 1 - at)[0] for at in (len(SHARPNESSES), 0))
    swollen = [honest + last_score, honest + 200 * last_loss, honest - 200 * last_loss]
    terms = np.array([honest, honest, -honest, 5 * honest, *swollen])
    assert plausible_tallies(terms[:, None], [13] * 7, tally.rows_in).tolist() == (2 * honest).tolist()


async def final_accuracy(robust, gain):
    world = federation(*["abc"] * 10, robust=robust, start="zero", epochs=6, call_s=0.01)
    for host in world.hosts[:2]:
        host.learner.gain = gain
    await world.until(lambda: world.settled)
    return world.hosts[0].state.scoring.latest.accuracy


@pytest.mark.parametrize("rule", ["clip", "trimmed", "median"])
@simulated
async def test_two_bad_peers_in_ten_ruin_the_plain_mean_and_not_a_robust_one(rule):
    clean = await final_accuracy("off", 1)
    assert await final_accuracy("off", -10) < clean - 0.2
    assert await final_accuracy(rule, -10) > clean - 0.03
