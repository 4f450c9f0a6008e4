import numpy as np
import pytest
import torch

from fedp2p.data.dataset import Dataset
from fedp2p.data.holdout import split_for_validation
from fedp2p.learner import backbone as classifier
from fedp2p.learner.encoder.standardizer import SENTENCES
from fedp2p.learner.rows import turn_positions
from fedp2p.strategies.learner import LearnerError, LocalTraining, Turn
from fedp2p.tasks.classifier import ridge
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.labels.worker import LABEL_SMOOTHING

PLANS = [{"tune": "head"}, {"tune": "lora"}, {"tune": "full"}, {"pooling": "minmax", "hidden": (8, 6)}]


def training_loss(learner, model, task):
    kept, _ = split_for_validation(Dataset(task.texts, task.labels))
    truth = np.array([task.names.index(task.labels[n]) for n in kept])
    targets = np.eye(3)[truth] * (1 - LABEL_SMOOTHING) + LABEL_SMOOTHING / 3
    return -(targets * np.log(learner.predict(model, [task.texts[n] for n in kept]))).sum() / len(kept)


def every_row(task):
    return Turn(0, 0, len(split_for_validation(Dataset(task.texts, task.labels))[0]))


@pytest.mark.parametrize("plan", PLANS, ids=str)
def test_one_class_peers_gradients_average_to_the_pooled_gradient(plan, worker, trained, task):
    pooled = worker(**plan)
    model, total = trained(pooled), 0
    kept, _ = split_for_validation(Dataset(task.texts, task.labels))
    for label in task.names:
        texts = [task.texts[row] for row in kept if task.labels[row] == label]
        peer = worker(**plan)
        rows = peer.prepare(texts, [label] * len(texts), extra_rows=len(texts)).training_rows
        total += rows * peer.gradient(model, Turn(7, 0, rows))
    expected = pooled.gradient(model, every_row(task))
    assert np.linalg.norm(total / every_row(task).rows - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("plan", PLANS, ids=str)
def test_the_gradient_is_the_slope_of_the_loss(plan, worker, trained, task):
    learner = worker(activation="tanh", **plan)
    model = trained(learner)
    gradient = learner.gradient(model, every_row(task))
    step = 1e-3 * gradient / np.linalg.norm(gradient)
    up, down = (training_loss(learner, model.with_values(model.values + s), task) for s in (step, -step))
    assert (up - down) / 2 == pytest.approx(gradient @ step, rel=0.05)


def test_a_turn_of_no_rows_changes_nothing(worker, trained):
    learner = worker()
    model = trained(learner)
    assert not learner.gradient(model, Turn(0, 5, 0)).any()
    assert not learner.train(model, LocalTraining(Turn(0, 5, 0), 0.1, 4)).change.any()


@pytest.mark.parametrize(("tune", "rate"), [("head", 1e-2), ("lora", 3e-3), ("full", 3e-4)])
def test_local_training_learns_from_a_blank_model(tune, rate, worker, tiny_bert, task):
    learner = worker(folder=tiny_bert, tune=tune, strategy="fedavg")
    blank = Classifier.blank(learner.prepare(task.texts, task.labels).shape, task.names)
    change = learner.train(blank, LocalTraining(Turn(0, 0, 400), rate, 16)).change
    assert training_loss(learner, blank.with_values(change), task) < 0.6 * np.log(3)
    assert not blank.values.any()


def test_a_proximal_pull_shortens_the_change(worker, trained):
    learner = worker(strategy="fedprox")
    model = trained(learner)
    free, pulled = (learner.train(model, LocalTraining(Turn(0, 0, 80), 1e-3, 8, pull)) for pull in (0, 100))
    assert np.linalg.norm(pulled.change) < 0.7 * np.linalg.norm(free.change)
    assert free.mean_gradient is None


def test_a_correction_steers_the_step_but_not_the_reported_gradient(worker, trained):
    learner = worker(strategy="scaffold")
    model, turn = trained(learner), Turn(0, 0, 8)
    result = learner.train(model, LocalTraining(turn, 1e-3, 8, correction=np.full_like(model.values, 1e3)))
    assert (result.change < 0).all()
    np.testing.assert_allclose(result.mean_gradient, learner.gradient(model, turn), atol=1e-6)


@pytest.mark.parametrize("strategy", ["fedavg", "sync"])
def test_only_one_step_strategies_train_both_halves_of_an_adapter(strategy, worker, trained):
    learner = worker(strategy=strategy)
    solved = learner.fit_alone(trained(learner))
    # While B is zero, A has no gradient. So the share of zeros in the gradient is A's share of the body.
    zeros = (learner.gradient(solved, Turn(0, 0, 16))[: solved.shape.body] == 0).mean()
    assert zeros == pytest.approx(0.5 if strategy == "sync" else 0, abs=0.05)


def test_dropout_follows_the_turn_and_spares_prediction(worker, trained, task):
    dropping, plain = worker(hidden=(8,), dropout=0.5), worker(hidden=(8,))
    model, turn = trained(dropping), Turn(1, 0, 16)
    trained(plain)
    assert np.array_equal(dropping.gradient(model, turn), dropping.gradient(model, turn))
    assert not np.allclose(dropping.gradient(model, turn), plain.gradient(model, turn))
    assert np.array_equal(dropping.predict(model, task.texts), plain.predict(model, task.texts))


def test_the_solved_head_classifies_and_is_what_a_lone_peer_fits(worker, tiny_bert, task):
    learner = worker(folder=tiny_bert)
    holdings = learner.prepare(task.texts, task.labels)
    blank = Classifier.blank(holdings.shape, holdings.schema)
    model = ridge.solve(blank, learner.statistics(blank))
    score = learner.task.scored(model, learner.score(model), 0).scores
    assert score.rows == holdings.validation_rows > 0
    assert score.accuracy > 0.7
    assert np.array_equal(learner.fit_alone(model.with_values(model.values + 1)).values, model.values)


def test_a_model_without_this_peers_labels_is_refused(worker, trained):
    learner = worker()
    with pytest.raises(LearnerError, match="lacks"):
        learner.statistics(Classifier.blank(trained(learner).shape, ("food", "other")))


def test_turns_walk_through_one_shuffle_after_another():
    series = turn_positions(Turn(3, 0, 30), rows=10)
    assert all(sorted(epoch) == list(range(10)) for epoch in series.reshape(3, 10))
    assert series[:10].tolist() != series[10:20].tolist()
    assert turn_positions(Turn(3, 8, 15), rows=10).tolist() == series[8:23].tolist()


@pytest.mark.parametrize("tune", ["lora", "full"])
@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_mixed_precision_agrees_with_float32(device, tune, worker, trained, tiny_bert, task, monkeypatch):
    exact = worker(folder=tiny_bert, tune=tune)
    model = trained(exact)
    monkeypatch.setattr(classifier, "has_fast_bfloat16", lambda _: True)
    mixed, turn = worker(folder=tiny_bert, tune=tune, device=device), Turn(0, 0, 32)
    mixed.prepare(task.texts, task.labels)
    mixed.prepare_test(task.texts)
    assert 0 < np.abs(mixed.predict_test(model) - exact.predict(model, task.texts)).mean() < 0.03
    assert np.corrcoef(mixed.gradient(model, turn), exact.gradient(model, turn))[0, 1] > 0.95
    assert np.isfinite(mixed.train(model, LocalTraining(turn, 1e-4, 16)).change).all()


@pytest.mark.parametrize(("family", "tune"), [("bert", "head"), ("bert", "lora"), ("albert", "lora")])
def test_a_model_scores_the_same_with_and_without_bfloat16(
    family, tune, worker, trained, task, tmp_path, monkeypatch
):
    exact = worker(family, tune=tune)
    model = trained(exact)
    monkeypatch.setattr(classifier, "has_fast_bfloat16", lambda _: True)
    mixed = worker(family, tune=tune, cache=tmp_path)
    assert mixed.backbone.pretrained.narrow
    mixed.backbone.pretrained_vectors([mixed.backbone.reader.tokens(text) for text in SENTENCES])
    np.testing.assert_allclose(mixed.predict(model, task.texts), exact.predict(model, task.texts), atol=1e-6)
    monkeypatch.setattr(classifier, "has_fast_bfloat16", lambda _: False)
    moved = worker(family, tune=tune, cache=tmp_path)  # the folder goes to another machine
    np.testing.assert_allclose(moved.predict(model, task.texts), exact.predict(model, task.texts), atol=1e-6)
