import math

import pytest

from fedp2p.tasks.classifier.scores.noisy_scores import DEVIATIONS
from fedp2p.tasks.labels.tally import SHARES
from tests.simulated import federation, simulated

LABELS = [f"label {place}" for place in range(77)]


@pytest.mark.parametrize(
    ("plan", "variance"), [({}, 3 / 2), ({"mode": "gossip"}, 3 / 2), ({"masking": "off"}, 3)]
)
@simulated
async def test_members_agree_on_true_scores_and_on_the_noise_of_the_whole_sum(plan, variance):
    world = federation(LABELS, LABELS, LABELS, rows=385, min_peers=3, epochs=2, epsilon=3.0, **plan)
    await world.until(lambda: world.settled)
    (scores,) = {host.state.scores for host in world.hosts}
    budget, model = world.hosts[0].source.budget, world.hosts[0].state.model
    noise = budget.validation_noise(budget.noise) * math.sqrt(variance / SHARES[0])
    assert scores.margins.accuracy * scores.rows == pytest.approx(DEVIATIONS * noise, rel=0.01)
    assert abs(scores.rows - 3 * 385) <= scores.margins.rows
    true = sum(host.learner.accuracy(model) for host in world.hosts) / 3
    assert abs(scores.accuracy - true) <= scores.margins.accuracy
