import numpy as np
import pytest

from fedp2p.model import Shape
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.scoring import doubts, sheet_for
from fedp2p.tasks.tags import head
from fedp2p.tasks.tags.noisy_tally import NoisyTagTally
from fedp2p.tasks.tags.tally import TagTally
from tests.tasks.calibrated import scores_of

TAGS = tuple("abcdef")
WIDTH = 12
EVERY = [True] * len(TAGS)
BLANK = Classifier.blank(Shape(0, WIDTH), TAGS, multi_label=True)
EVEN = BLANK.calibration


def member(rows, seed, annotated=EVERY):
    """Features in which each tag moves one value, and the tags as this member would have recorded them."""
    random = np.random.default_rng(seed)
    present = random.random((rows, len(TAGS))) < [0.4, 0.3, 0.2, 0.1, 0.1, 0.05]
    features = random.normal(size=(rows, WIDTH))
    features[:, : len(TAGS)] += 3.5 * present
    return features, Truth(TAGS, [np.array(TAGS)[marks & annotated].tolist() for marks in present], annotated)


def solved(members):
    terms = [head.statistics([(features, *truth.marks())], WIDTH, len(TAGS)) for features, truth in members]
    return head.solve(BLANK, sum(terms))


def outputs(model, features):
    logits = (features - model.feature_scaling[0]) * model.feature_scaling[1] @ model.head[
        :, :-1
    ].T + model.head[:, -1]
    return np.column_stack([logits, np.zeros(len(logits))]).astype(np.float32)


def counted(tally, model, members):
    return sum(tally.count(truth, outputs(model, features).__getitem__) for features, truth in members)


def scored(model, features, truth):
    sheet = sheet_for(TAGS, model.calibration, truth.tags, truth.annotated)
    sheet.add(scores_of(outputs(model, features), model.calibration))
    return sheet.metrics(0)


def thirds(rows, seed):
    return [member(rows, seed + n, [(tag + n) % 3 == 0 for tag in range(len(TAGS))]) for n in range(3)]


@pytest.fixture(scope="module")
def model():
    return solved([member(3000, 0)])


def test_the_solved_head_is_that_of_pooled_rows_and_is_nearly_the_best_there_is(model):
    features, truth = member(3000, 0)
    parts = [(features[rows], Truth(TAGS, truth.tags[rows], EVERY)) for rows in (slice(7), slice(7, None))]
    np.testing.assert_allclose(solved(parts).head, model.head, rtol=1e-4, atol=1e-4)
    assert scored(model, *member(5000, 9)).micro_f1 > 0.905  # the best possible is about 0.92


def test_the_sum_tells_how_the_validation_rows_themselves_score(model):
    tally, rows = TagTally(TAGS), member(2000, 5)
    scores, calibration = tally.read(counted(tally, model, [rows]), 0)
    at_hand = scored(model.with_calibration(calibration), *rows).profile
    assert scores.profile.rows == 2000 and 200 < at_hand.below[0] < at_hand.below[-1]
    np.testing.assert_allclose(scores.profile.below, at_hand.below, atol=10)


def test_rows_count_as_negatives_only_for_the_tags_that_their_holder_annotates(model):
    members, test = thirds(3000, 0), member(5000, 9)
    as_negatives = [(features, Truth(TAGS, truth.tags, EVERY)) for features, truth in members]
    assert scored(solved(members), *test).micro_f1 > scored(model, *test).micro_f1 - 0.02
    assert scored(solved(as_negatives), *test).micro_f1 < 0.7


def test_a_tag_with_no_row_is_never_given_and_senseless_sums_are_refused():
    features, truth = member(200, 0, [False, *EVERY[1:]])
    assert outputs(solved([(features, truth)]), features)[:, 0].max() < -9
    for value in (0, np.nan):
        with pytest.raises(ValueError, match="sums"):
            head.solve(BLANK, np.full(head.statistics_size(WIDTH, len(TAGS)), value))


def test_the_validation_sum_gives_the_scores_of_the_model_that_it_calibrates(model):
    too_shy = model.with_head(
        model.head * 2 - np.eye(WIDTH + 1, dtype=np.float32)[-1] * 6, model.feature_scaling
    )
    rows, tally = member(2000, 5), TagTally(TAGS)
    summed, calibration = tally.read(counted(tally, too_shy, [rows]), 0)
    exact = scored(too_shy.with_calibration(calibration), *rows)
    assert (calibration.sharpness, calibration.shift) == pytest.approx((0.5, 3), rel=0.2)
    assert (summed.micro_f1, summed.macro_f1) == pytest.approx((exact.micro_f1, exact.macro_f1), abs=0.002)
    assert exact.micro_f1 > scored(too_shy, *rows).micro_f1 + 0.05


def test_validation_rows_that_say_nothing_of_a_tag_are_no_false_alarms(model):
    tally, members = TagTally(TAGS), thirds(2000, 5)
    summed, calibration = tally.read(counted(tally, model, members), 0)
    true = scored(model.with_calibration(calibration), *member(6000, 9))
    assert summed.micro_f1 == pytest.approx(true.micro_f1, abs=0.02) and true.micro_f1 > 0.9
    assert [one.f1 for one in summed.classes] == pytest.approx([one.f1 for one in true.classes], abs=0.08)


def test_a_tags_own_histograms_hold_the_rows_of_members_that_do_not_annotate_it(model):
    tally = TagTally(TAGS)
    histograms, annotated, *_ = tally._parts(counted(tally, model, thirds(50, 0)[:1]))
    assert histograms.sum(axis=(0, 2)).tolist() == [50] * 6 and annotated.tolist() == [50, 0, 0] * 2


def test_a_tally_that_claims_more_rows_than_it_has_shows_it(model):
    tally = TagTally(TAGS)
    honest = counted(tally, model, [member(20, 0)])
    assert (
        tally.rows_in(honest)
        == 20
        < tally.rows_in(honest + np.eye(1, tally.size)[0])
        < tally.rows_in(-honest)
    )


def test_one_row_moves_the_noisy_sum_by_at_most_one():
    tally, lengths = NoisyTagTally(TAGS), []
    for tags in (TAGS, TAGS[:5], TAGS[:4], TAGS[:1], ()):
        for logit in (-50, 0, 50):
            row = np.full((1, len(TAGS) + 1), logit, np.float32)
            counts, units = tally.for_noise(tally.count(Truth(TAGS, [tags], EVERY), row.__getitem__))
            lengths.append(np.linalg.norm(counts / units))
    assert 0.95 < max(lengths) <= 1 + 1e-9


def test_a_noisy_sum_finds_a_threshold(model):
    too_shy = model.with_head(model.head - np.eye(WIDTH + 1, dtype=np.float32)[-1] * 3, model.feature_scaling)
    tally, rows = NoisyTagTally(TAGS), member(3000, 5)
    counts, units = tally.for_noise(counted(tally, too_shy, [rows]))
    summed, calibration = tally.read(
        counts + np.random.default_rng(0).normal(0, 1.4, counts.size) * units, 0, 1.4
    )
    exact = scored(too_shy.with_calibration(calibration), *rows)
    assert summed.micro_f1 == pytest.approx(exact.micro_f1, abs=0.03)
    assert exact.micro_f1 > scored(too_shy, *rows).micro_f1 + 0.05


def test_scores_of_a_small_example():
    sheet = sheet_for(("a b", "c", "d"), EVEN, [("a_b", "c"), (), ("a_b", "new")], [True, True, False])
    sheet.add(np.array([[0.9, 0.9, 0.9], [0.1, 0.9, 0.1], [0.9, 0.1, 0.1]]))
    metrics = sheet.metrics(0)
    assert sheet.wrong().tolist() == [False, True, True]
    assert [(one.label, one.rows) for one in metrics.classes] == [("a b", 2), ("c", 1), ("d", 0), ("new", 1)]
    assert (metrics.micro_f1, metrics.macro_f1, metrics.accuracy) == pytest.approx(
        (6 / 8, (1 + 2 / 3) / 3, 3 / 5)
    )
    assert (metrics.majority_accuracy, metrics.majority_macro_f1) == pytest.approx((2 / 5, 0.8 / 3))


def test_doubt_is_even_at_a_threshold_and_spares_tags_that_are_not_annotated():
    calibration = Calibration(multi_label=True, thresholds=(0.2, 0.5))
    scores = np.array([[0.2, 0.99], [0.0, 0.99], [1.0, 0.1]])
    found = doubts(scores, ("a", "b"), calibration, [(), (), ("a", "b")], [True, False])
    assert found == pytest.approx([0.5, 0, 0.9])


def test_folding_the_calibration_in_keeps_the_answers(model):
    thresholds = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
    model = model.with_calibration(Calibration(multi_label=True, sharpness=2, shift=1, thresholds=thresholds))
    features, folded = member(50, 1)[0], model.as_calibrated()
    scores, same = (scores_of(outputs(one, features), one.calibration) for one in (model, folded))
    assert (folded.calibration.sharpness, folded.calibration.shift) == (1, 0)
    np.testing.assert_allclose(same, scores, atol=1e-5)
    assert model.with_values(model.values).calibration == EVEN
