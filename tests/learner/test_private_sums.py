import numpy as np
import pytest

from fedp2p.data.fingerprint import text_hash
from fedp2p.model import Shape
from fedp2p.strategies.learner import Turn
from fedp2p.tasks.classifier import private_head
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import Calibration


def length(parts):
    return np.linalg.norm(parts[0].T @ parts[1])


@pytest.mark.parametrize("size", [0, 1e-3, 1, 30, 1e30, np.inf, np.nan])
def test_no_row_moves_a_sum_by_more_than_one(size):
    random = np.random.default_rng(0)
    frame = random.normal(size=(2, 20)).astype(np.float32)
    model = Classifier(("a", "b", "c"), random.normal(size=63).astype(np.float32), frame)
    for label in [0, 1, 2] * 10:
        row = (size * random.normal(size=(1, 20))).astype(np.float32)
        assert length(private_head.feature_parts(row)) <= 1 + 1e-12
        marks = np.eye(3, dtype=bool)[[label]], np.ones((1, 3), bool)
        for kind in (model, model.with_calibration(Calibration(multi_label=True))):
            assert length(private_head.gradient_parts(kind, row, *marks)) <= 1 + 1e-12


def test_a_learners_sums_move_by_at_most_one_when_a_row_is_added(worker, trained, task):
    without, including = worker(tune="head"), worker(tune="head")
    model = trained(without)
    including.prepare([*task.texts, "zebra " * 51], [*task.labels, "food"])
    assert len(including.training) == len(without.training) + 1
    for name in ("clipped_features", "clipped_gradient"):
        moved = getattr(including, name)(model) - getattr(without, name)(model)
        assert 0 < np.linalg.norm(moved) <= 1.01


def test_with_groups_a_whole_person_moves_each_sum_by_at_most_one(worker, trained, task, monkeypatch):
    monkeypatch.setattr("fedp2p.tasks.classifier.worker.BLOCK_ROWS", 7)  # so that a person spans blocks
    without, including, by_row = (worker(tune="head", epsilon=1) for _ in range(3))
    groups = [f"person {row % 40}" for row in range(len(task.texts))]
    held = without.prepare(task.texts, task.labels, groups=groups)
    theirs = [f"zebra {number}" for number in range(20)]
    texts, labels = [*theirs[:9], *task.texts, *theirs[9:]], [*["food"] * 9, *task.labels, *["food"] * 11]
    more = including.prepare(texts, labels, groups=[*[TRAINED] * 9, *groups, *[TRAINED] * 11])
    assert (more.people, more.validation_rows) == (held.people + 1, 40 - held.people)
    model = Classifier.blank(held.shape, held.schema)
    for name in ("clipped_features", "clipped_gradient"):
        assert 0 < np.linalg.norm(getattr(including, name)(model) - getattr(without, name)(model)) <= 1.01
    by_row.prepare(task.texts, task.labels)
    before = by_row.clipped_gradient(model)
    assert by_row.prepare(texts, labels).people is None
    assert np.linalg.norm(by_row.clipped_gradient(model) - before) > 5


def test_the_frame_centres_the_rows():
    features = np.random.default_rng(0).normal(0.3, 0.5, size=(500, 20))
    blank = Classifier.blank(Shape(0, 20), ("a", "b"))
    total = private_head.clipped_sum([(private_head.feature_parts(features), np.arange(500))], 20)
    model = private_head.solve(blank, total, 500)
    np.testing.assert_allclose(model.feature_scaling[0], features.mean(axis=0), atol=1e-6)
    assert not model.values.any()
    with pytest.raises(ValueError, match="unusable"):
        private_head.solve(blank, np.full(20, np.nan), 500)


def test_the_clipped_gradient_points_along_the_true_one(worker, task):
    learner = worker(tune="head")
    holdings = learner.prepare(task.texts, task.labels)
    blank = Classifier.blank(holdings.shape, holdings.schema)
    true = learner.gradient(blank, Turn(0, 0, holdings.training_rows))
    assert np.corrcoef(learner.clipped_gradient(blank), true)[0, 1] > 0.9


HELD_BACK = next(text for number in range(100) if text_hash(text := f"zebra {number}") % 10 == 0)
TRAINED = next(text for number in range(100) if text_hash(text := f"horse {number}") % 10 != 0)


def test_a_labels_first_training_row_moves_no_held_back_copies(worker, task):
    texts, labels = [*task.texts, *[HELD_BACK] * 20], [*task.labels, *["rare"] * 20]
    without, including = worker(tune="head", epsilon=1), worker(tune="head", epsilon=1)
    holdings = without.prepare(texts, labels)
    assert including.prepare([*texts, TRAINED], [*labels, "rare"]).schema == holdings.schema
    model = Classifier.blank(holdings.shape, holdings.schema)
    for name in ("clipped_features", "clipped_gradient"):
        moved = getattr(including, name)(model) - getattr(without, name)(model)
        assert 0 < np.linalg.norm(moved) <= 1.01
    np.testing.assert_array_equal(including.score(model), without.score(model))


def test_a_private_peer_with_no_training_row_offers_its_labels_and_sums_zeros(worker):
    learner = worker(tune="head", epsilon=1)
    holdings = learner.prepare([HELD_BACK] * 2, ["a", "b"])
    assert (holdings.schema, holdings.training_rows, holdings.validation_rows) == (("a", "b"), 0, 2)
    model = Classifier.blank(holdings.shape, holdings.schema)
    assert learner.clipped_features(model).tolist() == [0] * holdings.shape.width
    assert learner.clipped_gradient(model).tolist() == [0] * model.head.size
    assert not learner.gradient(model, Turn(0, 0, 1)).any()  # the trial after a fault
