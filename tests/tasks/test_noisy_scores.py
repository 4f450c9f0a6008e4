"""Scores under `--epsilon`, through the real tallies and the real noise."""

from functools import cache
from random import Random

import msgspec
import numpy as np
import pytest

from fedp2p.config.plan import FEW_LABELS, Plan
from fedp2p.experiment.simulation.world import MemoryJournal
from fedp2p.privacy.budget import Budget, gaussian_noise
from fedp2p.tasks.classifier.scores.calibration import softmax
from fedp2p.tasks.classifier.scores.comparison import worse_on_recorded_scores
from fedp2p.tasks.classifier.scores.metrics import WIDEST_MARGIN, Metrics, metrics_of
from fedp2p.tasks.classifier.scores.noisy_scores import with_margins
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.labels.tally import NoisyLabelTally
from fedp2p.tasks.scoring import sheet_for
from fedp2p.tasks.tags.noisy_tally import NoisyTagTally
from tests.tasks.calibrated import scores_of

FIGURES = ("rows", "loss", "accuracy", "macro_f1", "majority_accuracy", "majority_macro_f1")


def names(count):
    return tuple(f"label {place}" for place in range(count))


def drawn(tally, truth, outputs, epsilon=3.0, draws=20):
    """The scores and calibration from each draw of the noise."""
    budget = Budget(Plan(epsilon=epsilon), MemoryJournal())
    noise, random = budget.validation_noise(budget.noise), Random(0)
    counts, units = tally.for_noise(tally.count(truth, outputs.__getitem__))
    totals = (counts + gaussian_noise(counts.size, random) * noise * units for _ in range(draws))
    return [read for total in totals if (read := tally.read(total, 0, noise))]


@cache
def scored(labels, rows, accuracy, epsilon=3.0, draws=20):
    """The exact scores of a model that is about so accurate, and noisy ones."""
    random, labels = np.random.default_rng(0), names(labels)
    truth = random.integers(len(labels), size=rows)
    answers = np.where(random.random(rows) < accuracy, truth, (truth + 1) % len(labels))
    outputs = 5 * np.eye(len(labels) + 1, dtype=np.float32)[answers]
    own = [labels[place] for place in truth]
    marked = Truth(labels, [(label,) for label in own], [True] * len(labels))
    noisy = drawn(NoisyLabelTally(labels), marked, outputs, epsilon, draws)
    return metrics_of(softmax(outputs[:, :-1]), labels, own, 0), [scores for scores, _ in noisy]


def held(exact, noisy, figure):
    return abs(getattr(noisy, figure) - getattr(exact, figure)) <= noisy.margin(figure)


@pytest.mark.parametrize(
    ("labels", "rows", "widest"),
    [(2, 250, 0.03), (40, 296, 0.025), (77, 1000, 0.007), (FEW_LABELS + 1, 1000, 0.007), (77, 20_000, 0.001)],
)
def test_narrow_margins_hold_the_true_scores_in_18_of_20_draws(labels, rows, widest):
    exact, draws = scored(labels, rows, 0.84)
    for figure in FIGURES:
        assert sum(held(exact, noisy, figure) for noisy in draws) >= 18, figure
    assert max(noisy.margins.accuracy for noisy in draws) < widest
    pairs = [pair for noisy in draws for pair in zip(exact.classes, noisy.classes, strict=True)]
    for figure in ("precision", "recall", "f1"):
        holds = [abs(getattr(true, figure) - getattr(one, figure)) <= one.margin for true, one in pairs]
        assert np.mean(holds) > 0.97


def test_accuracy_and_rows_are_unbiased():
    exact, draws = scored(77, 296, 0.84, draws=200)
    assert np.mean([noisy.accuracy for noisy in draws]) == pytest.approx(exact.accuracy, abs=0.002)
    assert np.mean([noisy.rows for noisy in draws]) == pytest.approx(296, abs=1)


def test_only_what_noise_swamps_is_withheld():
    few, many = (scored(77, rows, 0.84)[1][0] for rows in (1000, 20_000))
    assert few.stated("macro_f1") == "withheld" and "% ± 0.7" in few.stated("accuracy")
    assert "% ± " in many.stated("macro_f1") and all(one.margin < WIDEST_MARGIN for one in many.classes)
    assert few.confusion == few.commonest_confusions == few.routing == ()


def test_scores_of_mere_noise_are_all_withheld_and_members_accept_them():
    _, draws = scored(77, 5, 0.84, epsilon=0.1)
    assert len(draws) > 5
    for noisy in draws:
        assert all(map(noisy.withholds, FIGURES))
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(noisy), type=Metrics) == noisy


@pytest.mark.parametrize("labels", [2, 77, FEW_LABELS + 1])
def test_one_row_moves_the_sum_by_at_most_one(labels):
    tally, lengths = NoisyLabelTally(names(labels)), []
    truth = Truth(tally.labels, [tally.labels[:1]], [True] * labels)
    for answer, lead in [(0, 900), (1, 900), (0, 0), (1, 1)]:
        outputs = lead * np.eye(labels + 1, dtype=np.float32)[[answer]]
        sent, units = tally.for_noise(tally.count(truth, outputs.__getitem__))
        lengths.append(np.linalg.norm(sent / units))
        assert sent.size == tally.size
    assert max(lengths) == pytest.approx(1)


def tagged(rows, each, shift=0.0):
    """Rows with `each` of 48 tags, and a model that misses a third of them."""
    random, tags = np.random.default_rng(0), names(48)
    present = random.random((rows, len(tags))).argsort(axis=1) < each
    found = present & (random.random(present.shape) < 2 / 3)
    logits = np.where(found, random.normal(1, 1, present.shape), random.normal(-7, 1, present.shape))
    truth = Truth(tags, [np.array(tags)[marks].tolist() for marks in present], [True] * len(tags))
    return truth, np.column_stack([logits + shift, np.zeros(rows)]).astype(np.float32)


@pytest.mark.parametrize("each", [1, 8])
def test_margins_hold_the_true_scores_of_tags(each):
    (truth, outputs), holds, exact = tagged(2000, each), [], {}
    for noisy, calibration in drawn(NoisyTagTally(truth.labels), truth, outputs):
        if (threshold := calibration.thresholds[0]) not in exact:
            exact[threshold] = sheet_for(truth.labels, calibration, truth.tags, truth.annotated)
            exact[threshold].add(scores_of(outputs, calibration))
        holds.append([held(exact[threshold].metrics(0), noisy, one) for one in (*FIGURES, "micro_f1")])
        assert noisy.margins.micro_f1 < 0.05
    assert np.sum(holds, axis=0).min() >= 18, np.sum(holds, axis=0)


def test_mere_noise_hardly_moves_the_threshold_of_tags():
    truth, outputs = tagged(200, 1)
    draws = drawn(NoisyTagTally(truth.labels), truth, outputs, epsilon=0.05)
    assert np.mean([calibration.thresholds[0] > 0.1 for _, calibration in draws]) > 0.9


@pytest.mark.parametrize(("accuracy", "rows", "worse"), [(0.84, 296, 0), (0.84, 1000, 0), (0.6, 1000, 20)])
def test_a_private_version_is_passed_over_only_if_it_really_is_worse(accuracy, rows, worse):
    before, _ = scored(77, rows, 0.86)
    assert sum(bool(worse_on_recorded_scores(before, one)) for one in scored(77, rows, accuracy)[1]) == worse


@pytest.mark.parametrize("labels", [77, 78], ids=["the same labels", "a new label"])
def test_noise_alone_passes_over_no_version(labels):
    before, _ = scored(77, 300, 0.86)
    assert not any(worse_on_recorded_scores(before, one) for one in scored(labels, 300, 0.86, 0.3)[1])


def test_with_other_labels_those_that_stand_clear_of_the_noise_are_compared():
    assert worse_on_recorded_scores(scored(3, 1000, 0.9)[0], scored(4, 1000, 0.6)[1][0])


@pytest.mark.parametrize("labels", [77, 78], ids=["the same labels", "a new label"])
def test_noisy_scores_that_were_stored_without_margins_decide_nothing(labels):
    (good, _), (bad, _) = scored(77, 1000, 0.86), scored(labels, 1000, 0.15)
    assert worse_on_recorded_scores(good, bad)
    assert not worse_on_recorded_scores(good, with_margins(bad))
    assert not worse_on_recorded_scores(with_margins(good), bad)
