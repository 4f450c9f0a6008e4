import numpy as np
import pytest

from fedp2p.learner import backbone as classifier
from fedp2p.learner.encoder import eight_bit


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


def test_an_encoder_that_rounds_badly_stays_in_float32(answers, monkeypatch):
    monkeypatch.setattr(eight_bit, "LARGEST", 2)
    np.testing.assert_array_equal(answers(True, tune="head")[0], answers(False, tune="head")[0])
