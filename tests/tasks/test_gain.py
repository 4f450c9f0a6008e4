import numpy as np
import pytest

from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.gain import Flattery
from fedp2p.tasks.classifier.scores.metrics import metrics_of
from fedp2p.tasks.classifier.scores.noisy_scores import with_margins
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.scoring import Contender, Contest

LABELS = ("a", "b", "c")
A, B, C_THEN_A = [0.9, 0.1, 0], [0.1, 0.9, 0], [0.3, 0.1, 0.6]
FEDERATION = metrics_of(np.eye(3)[[0, 2, 0]], LABELS, ["a", "c", "c"], 0)


def gain(tags, alone, shared, own="ab", multi_label=False, federation=FEDERATION, flattery=None):
    calibration, annotated = Calibration(multi_label=multi_label), [True, True, not multi_label]
    contest = Contest(*(Contender(Truth(LABELS[:n], tags, annotated[:n]), calibration) for n in (2, 3)))
    for block in (slice(1), slice(1, None)):
        contest.add(block, np.array(alone)[block, :2], np.array(shared)[block])
    return contest.comparison("test", tuple(own), federation, flattery or Flattery()).gain


def test_what_is_served_chooses_among_all_its_labels_on_all_rows():
    found = gain(["a"] * 100 + ["c"] * 50, [A] * 70 + [B] * 80, [A] * 60 + [C_THEN_A] * 90)
    assert (found.rows, found.alone, found.shared) == pytest.approx((150, 70 / 150, 110 / 150))
    assert (found.new_labels, found.new_labels_f1) == (("c",), pytest.approx(2 / 3))
    assert found.margin == pytest.approx(1.96 * 61**0.5 / 150)
    assert "a gain: +26.7 points, give or take 10.2" in found.summary
    assert "1 label that this peer lacks" in found.summary


@pytest.mark.parametrize(("rows", "verdict"), [(2, "no clear difference"), (30, "a loss")])
def test_a_difference_counts_only_beyond_chance(rows, verdict):
    assert verdict in gain(["a"] * rows, [A] * rows, [B] * rows).summary


@pytest.mark.parametrize(
    ("like_the_federation", "served", "verdict"), [(True, 5 / 6, "a gain"), (False, 0.6, "no clear")]
)
def test_rows_that_the_shared_model_has_learnt_prove_no_gain(like_the_federation, served, verdict):
    found = gain(["a"] * 100, [A] * 20 + [B] * 80, [A] * 100, flattery=Flattery(1, like_the_federation))
    assert found.shared == pytest.approx(served) and found.margin > 1 - served and verdict in found.summary


def test_a_peer_with_one_label_gets_no_verdict():
    assert gain(["a"] * 2, [A] * 2, [B] * 2, own="a").summary.startswith("Alone, this peer could answer only")


def test_noisy_scores_of_new_labels_are_not_passed_on():
    found = gain(["a"] * 2, [A] * 2, [A] * 2, federation=with_margins(FEDERATION))
    assert (found.new_labels, found.new_labels_f1) == (("c",), None)


def test_tags_are_compared_by_micro_f1_on_those_that_the_rows_annotate():
    found = gain(["ab", ""], [A, A], [[0.9, 0.9, 0.9], [0, 0, 0.9]], multi_label=True)
    assert (found.measure, found.rows, found.alone, found.shared) == ("micro-F1", 2, 0.5, 1)
