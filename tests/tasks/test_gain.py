import numpy as np
import pytest

from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.gain import Contest
from fedp2p.tasks.classifier.scores.metrics import metrics_of
from fedp2p.tasks.classifier.scores.noisy_scores import with_margins
from fedp2p.tasks.classifier.truth import Truth

LABELS = ("a", "b", "c")
A, B, C_THEN_A = [0.9, 0.1, 0], [0.1, 0.9, 0], [0.3, 0.1, 0.6]
FEDERATION = metrics_of(np.eye(3)[[0, 2, 0]], LABELS, ["a", "c", "c"], 0)


def gain(tags, alone, shared, own="ab", multi_label=False, federation=FEDERATION):
    calibration = Calibration(multi_label=multi_label)
    contest = Contest(Truth(LABELS, tags, [True] * 3), frozenset(own), calibration, calibration)
    for block in (slice(1), slice(1, None)):
        contest.add(block, np.array(alone)[block], np.array(shared)[block])
    return contest.gain(federation)


def test_both_models_choose_among_own_labels_and_the_rest_are_told_apart():
    found = gain(["a"] * 100 + ["c"] * 50, [A] * 70 + [B] * 80, [C_THEN_A] * 90 + [B] * 60)
    assert (found.rows, found.alone, found.shared) == (100, 0.7, 0.9)
    assert (found.new_labels, found.new_labels_f1) == (("c",), pytest.approx(2 / 3))
    assert found.margin == pytest.approx(1.96 * 21**0.5 / 100)
    assert "that is a gain" in found.summary and "1 label that this peer lacks" in found.summary


@pytest.mark.parametrize(("rows", "verdict"), [(2, "no clear difference"), (30, "a loss")])
def test_a_difference_counts_only_beyond_chance(rows, verdict):
    assert verdict in gain(["a"] * rows, [A] * rows, [B] * rows).summary


def test_a_peer_with_one_label_or_none_of_its_own_rows_gets_no_contest():
    assert gain(["a"] * 2, [A] * 2, [B] * 2, own="a").summary.startswith("Alone, this peer could answer only")
    assert gain(["c"] * 2, [A] * 2, [A] * 2) is None


def test_noisy_scores_of_new_labels_are_not_passed_on():
    found = gain(["a"] * 2, [A] * 2, [A] * 2, federation=with_margins(FEDERATION))
    assert (found.new_labels, found.new_labels_f1) == (("c",), None)


def test_tags_are_compared_by_micro_f1_on_this_peers_own():
    found = gain(["ab", ""], [A, A], [[0.9, 0.9, 0.9], [0, 0, 0.9]], multi_label=True)
    assert (found.measure, found.rows, found.alone, found.shared) == ("micro-F1", 2, 0.5, 1)
