import numpy as np
import pytest
from msgspec import structs

from fedp2p.privacy.fixed_point import Wide
from fedp2p.tasks.classifier.scores import routing
from fedp2p.tasks.classifier.scores.calibration import Calibration, softmax
from fedp2p.tasks.classifier.scores.metrics import metrics_of
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.labels.tally import LabelTally, NoisyLabelTally
from fedp2p.tasks.scoring import doubts
from tests.tasks.calibrated import scores_of

LABELS = tuple("abcde")
EVERY = [True] * len(LABELS)


def answered(rows, too_sure=1.0, seed=0):
    """Outputs whose logits would be honest if divided by `too_sure`, at distances near 1, and true labels."""
    random = np.random.default_rng(seed)
    logits = random.normal(0, 5, (rows, len(LABELS)))
    truth = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    outputs = np.column_stack([logits * too_sure, random.normal(1, 0.1, rows)]).astype(np.float32)
    return outputs, [LABELS[place] for place in truth]


def counted(outputs, truth):
    return LabelTally(LABELS).count(Truth(LABELS, [(one,) for one in truth], EVERY), outputs.__getitem__)


def fitted(outputs, truth):
    return LabelTally(LABELS).read(counted(outputs, truth), 0)


def with_noise(counts, deviation):
    sent, units = (tally := NoisyLabelTally(LABELS)).for_noise(counts)
    return tally.read(sent + np.random.default_rng(0).normal(0, deviation, sent.size) * units, 0, deviation)


def test_an_uncalibrated_model_gives_plain_probabilities_at_any_distance():
    scores = scores_of(np.array([[np.log(3), 0, 500]]), Calibration())
    assert scores[0] == pytest.approx([0.75, 0.25])


@pytest.mark.parametrize("too_sure", [0.4, 1, 3])
def test_scores_become_honest_on_new_rows(too_sure):
    _, calibration = fitted(*answered(3000, too_sure))
    outputs, truth = answered(20_000, too_sure, seed=1)
    before, after = (
        metrics_of(scores_of(outputs, one), LABELS, truth, 0) for one in (Calibration(), calibration)
    )
    assert calibration.sharpness == pytest.approx(1 / too_sure, rel=0.15)
    assert after.calibration_error < 0.02 and after.accuracy == before.accuracy
    assert too_sure == 1 or before.calibration_error > 0.08


@pytest.mark.parametrize("too_sure", [0.3, 3])
def test_a_model_is_judged_by_the_loss_of_the_scores_that_it_serves(too_sure):
    outputs, truth = answered(3000, too_sure)
    scores, calibration = fitted(outputs, truth)
    served = metrics_of(scores_of(outputs, calibration), LABELS, truth, 0)
    assert scores.loss == pytest.approx(served.loss, abs=0.005)
    lucky = fitted(*answered(3000))[0]
    assert not scores.is_clearly_worse(structs.replace(lucky, macro_f1=lucky.macro_f1 + 0.003))


def test_the_split_among_members_changes_nothing():
    outputs, truth = answered(600, 2)
    parts = [counted(outputs[rows], truth[rows]) for rows in (slice(3), slice(3, 600), slice(0))]
    scores, calibration = LabelTally(LABELS).read(Wide().decode(sum(map(Wide().encode, parts))), 0)
    pooled, expected = fitted(outputs, truth)
    assert (calibration, scores.routing) == (expected, pooled.routing)


def test_the_sum_tells_how_the_validation_rows_themselves_score():
    outputs, truth = answered(5000, 3)
    outputs[:30, -1] = 3
    scores, calibration = fitted(outputs, truth)
    at_hand = metrics_of(scores_of(outputs, calibration), LABELS, truth, 0).profile
    assert at_hand.strange >= 30 and scores.profile.strange == pytest.approx(at_hand.strange, abs=8)
    assert scores.profile.rows == 5000 and scores.profile.below[-1] > 1000
    np.testing.assert_allclose(scores.profile.below, at_hand.below, atol=50)  # those that are lowered


def test_a_route_from_validation_sums_holds_on_new_rows():
    scores, calibration = fitted(*answered(5000, 3))
    outputs, truth = answered(20_000, 3, seed=1)
    new = scores_of(outputs, calibration)
    right = np.array(LABELS)[new.argmax(axis=1)] == truth
    assert [route.target for route in scores.routing] == [0.95, 0.98]
    for route in scores.routing:
        routed = new.max(axis=1) >= route.score
        assert route.target - 0.008 < right[routed].mean() < route.target + 0.015
        assert routed.mean() == pytest.approx(route.share, abs=0.025)


def test_routes_on_a_small_example():
    scores = np.array([0.9] * 60 + [0.6] * 20 + [0.3] * 20)
    right = np.array([True] * 78 + [False] * 22)
    floors = np.array([0, 0.5, 0.8])
    assert routing.routes(routing.histogram(scores, right, floors), floors) == (
        routing.Route(0.95, 0.5, 0.8, 0.975),
        routing.Route(0.98, 0.8, 0.6, 1.0),
    )
    assert routing.calibration_error(scores, right) == pytest.approx((6 + 6 + 6) / 100)


def test_a_few_lucky_rows_promise_nothing():
    outputs = np.tile(np.float32([2, 0, 0, 0, 0, 1]), (5, 1))
    scores, calibration = fitted(outputs, ["a"] * 5)
    assert scores.routing == () and calibration.far_distance == 0
    assert 1 <= calibration.sharpness < 1.5


def test_only_strange_texts_lose_their_scores():
    _, calibration = fitted(*answered(2000))
    outputs, _ = answered(5000, seed=1)
    kept = scores_of(outputs, calibration).sum(axis=1) > 0.9999
    assert kept.mean() > 0.98
    outputs[:, -1] = 1.6
    strange = scores_of(outputs, calibration)
    assert strange.max() < 0.1 and (strange.argmax(axis=1) == outputs[:, :-1].argmax(axis=1)).all()


@pytest.mark.parametrize("distance", [0, 100])
def test_distances_that_say_nothing_lower_no_score(distance):
    outputs, truth = answered(500)
    outputs[:, -1] = distance
    assert fitted(outputs, truth)[1].far_distance == 0


def test_a_noisy_sum_calibrates_only_as_far_as_its_noise_allows():
    scores, calibration = with_noise(counted(*answered(3000, 3)), 1.4)  # about ε = 3
    assert calibration.sharpness == pytest.approx(1 / 3, rel=0.25) and scores.routing == ()
    assert 1.15 < calibration.usual_distance < 1.4
    _, drowned = with_noise(counted(*answered(200, 3)), 60)
    assert drowned.sharpness == pytest.approx(1, rel=0.3) and drowned.far_distance == 0


def test_doubt_is_about_a_rows_label_and_not_about_a_strange_text():
    sure = softmax(np.log([[90, 7, 1, 1, 1]]))[0]
    scores = np.array([sure, sure / 100, sure, sure])
    found = doubts(scores, LABELS, Calibration(), [("a",), ("a",), ("b",), ("unheard of",)], EVERY)
    assert found == pytest.approx([0.1, 0.1, 0.93, 1])
