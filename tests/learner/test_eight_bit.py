import numpy as np
import pytest
import torch

from fedp2p.learner import backbone as classifier
from fedp2p.learner.encoder import eight_bit
from fedp2p.learner.encoder.weights import ADAPTER_SCALE
from fedp2p.strategies.learner import Turn


@pytest.fixture
def answers(worker, trained, tiny_bert, task, monkeypatch):
    """Of one model, from the cache and afresh, as a processor with or without 8-bit products gives them."""
    monkeypatch.setattr(eight_bit, "LEAST_WIDTH", 0)

    def give(int8, **plan):
        monkeypatch.setattr(classifier, "has_fast_int8", lambda _: False)
        model = trained(worker(folder=tiny_bert, **plan))
        monkeypatch.setattr(classifier, "has_fast_int8", lambda _: int8)
        learner = worker(folder=tiny_bert, **plan)
        learner.prepare_test(task.texts)
        return learner.predict_test(model), learner.predict(model, task.texts)

    return give


@pytest.mark.parametrize("pooling", ["first", "mean"])
def test_eight_bits_change_frozen_work_a_little_and_predictions_not_at_all(answers, pooling):
    (exact, exact_afresh), (rounded, afresh) = (
        answers(int8, tune="head", pooling=pooling) for int8 in (False, True)
    )
    assert 0 < np.abs(rounded - exact).mean() < 0.02
    np.testing.assert_array_equal(afresh, exact_afresh)


@pytest.mark.parametrize(
    "plan", [{"pooling": "mean"}, {"pooling": "first"}, {"pooling": "mean", "strategy": "fedavg"}], ids=str
)
def test_members_with_and_without_eight_bits_have_nearly_one_gradient(
    plan, worker, trained, tiny_bert, task, monkeypatch
):
    monkeypatch.setattr(eight_bit, "LEAST_WIDTH", 0)
    exact, turn = worker(folder=tiny_bert, **plan), Turn(0, 0, 32)
    model = trained(exact)
    expected = exact.gradient(model, turn)
    monkeypatch.setattr(classifier, "has_fast_int8", lambda _: True)
    rounding = worker(folder=tiny_bert, **plan)
    rounding.prepare(task.texts, task.labels)
    body = slice(model.shape.body)
    error = np.linalg.norm((rounding.gradient(model, turn) - expected)[body]) / np.linalg.norm(expected[body])
    assert 0 < error < 0.35  # a solved head magnifies the rounding of so small an encoder's vectors
    np.testing.assert_array_equal(rounding.predict(model, task.texts), exact.predict(model, task.texts))


def test_outputs_and_gradients_of_parts_that_share_their_inputs_are_those_of_float32():
    random, parts = torch.Generator().manual_seed(0), ["first", "second"]
    shapes = {"weight": (48, 64), "bias": (48,), "A": (3, 64), "B": (48, 3)}
    weights = {
        f"{part}.{kind}": torch.randn(shape, generator=random, requires_grad=kind in "AB")
        for part in parts
        for kind, shape in shapes.items()
    }
    sizes = torch.logspace(-6, 0, 20)[:, None]  # each token has a scale of its own, in both directions
    inputs = (torch.randn(20, 64, generator=random) * sizes).requires_grad_()
    pulls = [torch.randn(20, 48, generator=random) * sizes for _ in parts]
    leaves = [inputs, *(one for one in weights.values() if one.requires_grad)]

    exact = []
    for part in parts:
        matrix, bias, a, b = (weights[f"{part}.{kind}"] for kind in shapes)
        exact.append(inputs @ (matrix + ADAPTER_SCALE * b @ a).T + bias)
    rounded = eight_bit.linear(inputs, weights | eight_bit.quantized(weights, parts, backward=True), parts)
    ours, theirs = ([*outputs, *torch.autograd.grad(outputs, leaves, pulls)] for outputs in (rounded, exact))
    for one, expected in zip(ours, theirs, strict=True):
        assert ((one - expected).norm(dim=1) < 0.02 * expected.norm(dim=1)).all()


def test_an_encoder_that_rounds_badly_stays_in_float32(answers, monkeypatch):
    monkeypatch.setattr(eight_bit, "LARGEST", 2)
    np.testing.assert_array_equal(answers(True, tune="head")[0], answers(False, tune="head")[0])
