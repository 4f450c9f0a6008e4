import numpy as np
import pytest

from fedp2p.tasks.classifier.scores.comparison import worse_on_recorded_scores, worse_on_the_same_rows
from fedp2p.tasks.classifier.scores.metrics import metrics_from


@pytest.mark.parametrize(
    ("lost", "gained", "rows", "worse"),
    [(3, 0, 10, False), (6, 0, 10, True), (30, 0, 1000, False), (30, 20, 100, False), (20, 2, 100, True)],
)
def test_a_loss_on_the_same_rows_must_be_both_large_and_beyond_chance(lost, gained, rows, worse):
    both = [True] * (rows - lost - gained)
    before, after = both + [True] * lost + [False] * gained, both + [False] * lost + [True] * gained
    assert bool(worse_on_the_same_rows(before, after)) == worse


def scores(labels, *confusion):
    return metrics_from(np.append(np.array(confusion, float), 0), tuple(labels), 1)


@pytest.mark.parametrize(
    ("after", "worse"),
    [
        pytest.param(scores("ab", [70, 30], [30, 70]), True, id="swapped labels"),
        pytest.param(scores("ab", [90, 10], [10, 90]), False, id="a small loss"),
        pytest.param(scores("ab", [4, 1], [1, 4]), False, id="too few rows to tell"),
        pytest.param(scores("ac", [95, 5], [5, 95]), False, id="a renamed label"),
        pytest.param(scores("cd", [50, 50], [50, 50]), False, id="no label in common"),
        pytest.param(
            scores("abcd", [95, 5, 0, 0], [5, 95, 0, 0], [0, 0, 50, 50], [0, 0, 50, 50]),
            False,
            id="hard new labels",
        ),
        pytest.param(
            scores("abc", [60, 5, 35], [5, 60, 35], [60, 60, 880]), False, id="a large label that is new"
        ),
        pytest.param(
            scores("abc", [60, 40, 0], [40, 60, 0], [0, 0, 5]), True, id="a loss beside a new label"
        ),
    ],
)
def test_recorded_scores_are_compared_on_the_labels_that_both_versions_have(after, worse):
    assert bool(worse_on_recorded_scores(scores("ab", [95, 5], [5, 95]), after)) == worse
