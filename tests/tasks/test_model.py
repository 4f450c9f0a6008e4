import numpy as np
import pytest

from fedp2p.model import Shape
from fedp2p.tasks.classifier.model import Classifier

SHAPE = Shape(body=3, width=2)
MODEL = Classifier.blank(SHAPE, ("b", "d")).with_values(np.arange(9, dtype=np.float32))


def test_a_blank_model_changes_nothing():
    blank = Classifier.blank(SHAPE, ("b", "d"))
    assert (blank.shape, blank.values.tolist(), blank.feature_scaling.tolist()) == (
        SHAPE,
        [0] * 9,
        [[0, 0], [1, 1]],
    )


def test_values_are_the_body_then_a_row_for_each_label():
    assert (MODEL.body.tolist(), MODEL.head.tolist()) == ([0, 1, 2], [[3, 4, 5], [6, 7, 8]])


def test_a_new_head_leaves_the_body_and_the_old_model_alone():
    changed = MODEL.with_head(-MODEL.head, MODEL.feature_scaling + 1)
    assert (changed.values.tolist(), changed.feature_scaling[0, 0]) == ([0, 1, 2, -3, -4, -5, -6, -7, -8], 1)
    assert MODEL.values.tolist() == list(range(9))


@pytest.mark.parametrize("wides", [(4, 4), (0, 4), (4, 0), (0, 0)])
def test_averaged_heads_give_the_mean_of_their_logits_whatever_their_frames(wides):
    random = np.random.default_rng(0)
    features, extra = random.normal(size=(5, 2)), random.normal(size=(5, 4))

    def logits(model):
        framed = (features - model.feature_scaling[0]) * model.feature_scaling[1]
        wide = extra[:, : model.random_features] @ model.wide.T
        return framed @ model.head[:, :-1].T + model.head[:, -1] + wide

    one, other = (
        MODEL.with_head(*(random.uniform(0.5, 2, (2, count)).astype(np.float32) for count in (3, 2, wide)))
        for wide in wides
    )
    mean = one.averaged_with(other)
    np.testing.assert_allclose(logits(mean), (logits(one) + logits(other)) / 2, atol=1e-5)
    assert mean.body.tolist() == [0, 1, 2] and mean.values.dtype == np.float32
