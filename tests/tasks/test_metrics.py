import math

import msgspec
import numpy as np
import pytest

from fedp2p.tasks.classifier.scores.metrics import (
    MAX_ROW_LOSS,
    Confusion,
    Metrics,
    metrics_from,
    metrics_of,
    tally,
    tally_size,
)

PROBABILITIES = np.array([[0.8, 0.2], [0.6, 0.4], [0.3, 0.7], [0.1, 0.9]])
TRUTH = np.array([0, 0, 0, 1])


def test_scores_match_the_arithmetic():
    metrics = metrics_from(tally(PROBABILITIES, TRUTH), ("a", "b"), 7)
    assert (metrics.round, metrics.rows, metrics.confusion) == (7, 4, ((2, 1), (0, 1)))
    assert (metrics.accuracy, metrics.majority_accuracy) == (0.75, 0.75)
    assert metrics.commonest_confusions == (Confusion("a", "b", 1),)
    assert metrics.macro_f1 == pytest.approx((4 / 5 + 2 / 3) / 2)
    assert metrics.majority_macro_f1 == pytest.approx(6 / 7 / 2)
    assert metrics.loss == pytest.approx(-math.log(0.8 * 0.6 * 0.3 * 0.9) / 4)
    assert [(one.precision, one.recall, one.rows) for one in metrics.classes] == [(1, 2 / 3, 3), (0.5, 1, 1)]


def test_the_peers_tallies_add_up_to_the_pooled_one():
    parts = [tally(PROBABILITIES[rows], TRUTH[rows]) for rows in (slice(1), slice(1, 4), slice(0))]
    assert sum(parts) == pytest.approx(tally(PROBABILITIES, TRUTH))


def test_no_rows_give_no_metrics():
    assert metrics_from(np.zeros(tally_size(2)), ("a", "b"), 0) is None


def test_a_label_that_is_neither_present_nor_predicted_costs_nothing():
    assert metrics_of(np.eye(3)[:2], ("a", "b", "c"), ["a", "b"], 0).macro_f1 == 1


def test_a_label_that_the_model_lacks_is_wrong_at_a_bounded_loss():
    metrics = metrics_of(np.eye(2), ("a", "b"), ["a", "new"], 0)
    assert (metrics.accuracy, metrics.loss) == (0.5, pytest.approx(MAX_ROW_LOSS / 2))


@pytest.mark.parametrize("loss", [-50.0, 1e30])
def test_senseless_tallies_give_metrics_that_members_accept(loss):
    metrics = metrics_from(np.array([3.4, -2.0, 0.6, 1e20, loss]), ("a", "b"), 0)
    assert metrics.confusion[0] == (3, 0)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(metrics), type=Metrics) == metrics
