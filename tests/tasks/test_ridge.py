import numpy as np
import pytest

from fedp2p.model import Shape
from fedp2p.tasks.classifier import in_place, ridge
from fedp2p.tasks.classifier.model import Classifier

WIDTH = 12
LABELS = ("a", "b", "c")
BLANK = Classifier.blank(Shape(5, WIDTH), LABELS)


def sample(rows, shares=(0.6, 0.3, 0.1), seed=0):
    """Three Gaussian classes in correlated features of unlike scales."""
    world, random = np.random.default_rng(99), np.random.default_rng(seed)
    truth = random.choice(3, rows, p=shares)
    plain = random.normal(size=(rows, WIDTH)) + 0.6 * world.normal(size=(3, WIDTH))[truth]
    return plain @ (np.eye(WIDTH) + 0.1) * world.uniform(0.5, 2, WIDTH) + 3, truth


def probabilities(model, features):
    logits = ((features - model.feature_scaling[0]) * model.feature_scaling[1]) @ model.head[
        :, :-1
    ].T + model.head[:, -1]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def sums(features, truth):
    return ridge.statistics([(features, truth)], features.shape[1], 3)


def solved(features, truth):
    return ridge.solve(BLANK, sums(features, truth))


@pytest.mark.parametrize("width", [1, ridge.GRAM_BAND, 2 * ridge.GRAM_BAND + 7])
def test_blocks_add_up_to_the_gram_matrix_of_all_rows(width):
    features, truth = np.random.default_rng(0).normal(size=(30, width)), np.arange(30) % 3
    summed = ridge.statistics([(features[:11], truth[:11]), (features[11:], truth[11:])], width, 3)
    np.testing.assert_allclose(ridge.unpack(summed, width, 3).gram, features.T @ features, atol=1e-12)


def test_one_class_peers_reach_the_pooled_ridge_solution():
    features, truth = sample(400)
    summed = sum(sums(features[truth == k], truth[truth == k]) for k in range(3))
    assert (summed.size, summed[0]) == (ridge.statistics_size(WIDTH, 3), 400)
    regression = ridge.regress(ridge.unpack(summed, WIDTH, 3))

    standard = (features - features.mean(axis=0)) / features.std(axis=0)
    targets = np.eye(3)[truth] - np.eye(3)[truth].mean(axis=0)

    def fit(penalty):
        solver = np.linalg.solve(standard.T @ standard + penalty * np.eye(WIDTH), standard.T)
        errors = targets - standard @ solver @ targets
        return (errors**2).sum() / (400 - 1 - np.trace(standard @ solver)) ** 2, solver @ targets

    _, weights = min(map(fit, ridge.PENALTIES * WIDTH), key=lambda fitted: fitted[0])
    np.testing.assert_allclose(regression.weights, weights, atol=1e-9)
    np.testing.assert_allclose(ridge.solve(BLANK, summed).values, solved(features, truth).values, atol=1e-5)


@pytest.mark.parametrize("estimated", [False, True])
@pytest.mark.parametrize("rows", [8, 40, 400, 100_000])
def test_the_regression_without_a_basis_is_the_one_with_it(rows, estimated, monkeypatch):
    monkeypatch.setattr(in_place, "BAND", 5)
    features, truth = sample(rows)
    features = np.column_stack([with_squares(features), features[:, 0], np.ones(rows)])
    summed = ridge.unpack(sums(features, truth), features.shape[1], 3, estimated)
    expected, found = ridge.regress(summed), ridge.regress_in_place(summed)
    tolerance = 1e-6 if rows < 1000 else 1e-3  # with many rows, neighbouring penalties tie
    for part in ("weights", "residual", "centres"):
        np.testing.assert_allclose(getattr(found, part), getattr(expected, part), atol=tolerance)


def test_confidence_matches_accuracy_on_new_rows():
    features, truth = sample(5_000, seed=1)
    predicted = probabilities(solved(*sample(2_000)), features)
    accuracy = (predicted.argmax(axis=1) == truth).mean()
    assert accuracy > 0.8
    assert predicted.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


def test_sums_that_are_a_little_off_give_nearly_the_same_model():
    features, truth = sample(400)
    exact = sums(features, truth)
    rough = 1.05 * exact * np.random.default_rng(0).normal(1, 1e-5, exact.size)
    expected = probabilities(ridge.solve(BLANK, exact), features)
    np.testing.assert_allclose(probabilities(ridge.solve(BLANK, rough), features), expected, atol=0.03)


def test_a_label_with_no_rows_is_never_predicted():
    features, truth = sample(200, shares=(0.5, 0, 0.5))
    assert probabilities(solved(features, truth), features)[:, 1].max() < 0.01


def test_one_row_for_each_label_is_enough():
    features, _ = sample(3)
    assert probabilities(solved(features, np.arange(3)), features).argmax(axis=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize("constants", [1, WIDTH])
def test_constant_features_are_ignored(constants):
    features, truth = sample(200)
    features[:, :constants] = 0.1
    model = solved(features, truth)
    assert np.isfinite(model.values).all()
    assert not model.head[:, :constants].round(6).any()
    assert model.feature_scaling[1].all(), "they may vary once the body trains"


@pytest.mark.parametrize(
    "spoil",
    [lambda s: s[:-1], lambda s: s * np.nan, lambda s: s * 0, lambda s: -s, lambda s: np.r_[9, s[1:]]],
)
def test_unusable_sums_are_refused(spoil):
    with pytest.raises(ValueError, match="sums"):
        ridge.solve(BLANK, spoil(sums(*sample(200))))


def with_squares(features):
    return np.hstack([features, (features - 3) ** 2])


def test_random_features_are_used_where_no_line_separates_the_labels():
    features = np.random.default_rng(0).normal(3, 1, (3_000, WIDTH))
    truth = np.digitize(np.abs(features[:, 0] - 3), [0.4, 1.0])
    model = ridge.solve(BLANK, sums(with_squares(features), truth), WIDTH)
    framed = (features - model.feature_scaling[0]) * model.feature_scaling[1]
    logits = framed @ model.head[:, :-1].T + model.head[:, -1] + (features - 3) ** 2 @ model.wide.T
    narrow = probabilities(solved(features, truth), features)
    assert (logits.argmax(axis=1) == truth).mean() > 0.6 > 0.5 > (narrow.argmax(axis=1) == truth).mean()


def test_where_they_do_not_help_the_head_is_that_of_the_narrow_sums():
    features, truth = sample(400)
    model = ridge.solve(BLANK, sums(with_squares(features), truth), WIDTH)
    assert model.random_features == 0
    np.testing.assert_allclose(model.values, solved(features, truth).values, atol=1e-5)


def test_with_many_labels_a_few_stray_rows_do_not_ruin_the_loss():
    random, labels = np.random.default_rng(0), 60
    truth = random.integers(labels, size=6_000)
    looks_like = np.where(random.random(truth.size) < 0.1, random.integers(labels, size=truth.size), truth)
    features = np.eye(labels)[looks_like] + random.normal(0, 0.05, (truth.size, labels))
    blank = Classifier.blank(Shape(0, labels), tuple(map(str, range(labels))))
    model = ridge.solve(blank, ridge.statistics([(features, truth)], labels, labels))
    assert -np.log(probabilities(model, features)[np.arange(truth.size), truth]).mean() < 2
