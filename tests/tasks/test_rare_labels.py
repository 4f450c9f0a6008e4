"""Labels of a row or a few, mistyped or real, in the solved heads."""

import numpy as np
import pytest

from fedp2p.model import Shape
from fedp2p.tasks.classifier import ridge
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import softmax
from fedp2p.tasks.tags import head as tag_head

WIDTH, COMMON, ROWS = 128, 8, 1000
WORLD = np.random.default_rng(99)
CENTRES = 0.45 * WORLD.normal(size=(COMMON + 3, WIDTH))
TOPICS = 0.2 * WORLD.normal(
    size=(COMMON + 3, 4, WIDTH)
)  # like real texts, each label's rows vary their own way


def rows_of(truth, seed):
    random = np.random.default_rng(seed)
    topics = np.einsum("rt,rtw->rw", random.normal(size=(len(truth), 4)), TOPICS[truth])
    return CENTRES[truth] + topics + 0.8 * random.normal(size=(len(truth), WIDTH))


TRUTH, NEW_TRUTH = np.arange(ROWS) % COMMON, np.arange(2 * ROWS) % COMMON
FEATURES, NEW = rows_of(TRUTH, 0), rows_of(NEW_TRUTH, 1)


def logits(model, features):
    own, random = np.split(features, [model.shape.width], axis=1)
    narrow = (own - model.feature_scaling[0]) * model.feature_scaling[1] @ model.head[:, :-1].T + model.head[
        :, -1
    ]
    return narrow + (random @ model.wide.T if model.random_features else 0)


def solved(features, truth, wide=0):
    labels = truth.max() + 1
    blank = Classifier.blank(Shape(0, WIDTH - wide), tuple(map(str, range(labels))))
    model = ridge.solve(blank, ridge.statistics([(features, truth)], WIDTH, labels), wide)
    assert model.random_features == wide
    return model


def mistyped(count, rows_each=1):
    truth = TRUTH.copy()
    for slip in range(count):
        truth[slip : slip + COMMON * rows_each : COMMON] = COMMON + slip
    return truth


def accuracy(model, features=NEW, truth=NEW_TRUTH):
    return (logits(model, features).argmax(axis=1) == truth).mean()


@pytest.mark.parametrize("wide", [0, 96], ids=["linear", "wide"])
@pytest.mark.parametrize(("count", "rows_each"), [(1, 1), (3, 1), (6, 1), (2, 3)])
def test_mistyped_labels_cost_under_a_point(count, rows_each, wide):
    clean, model = (solved(FEATURES, truth, wide) for truth in (TRUTH, mistyped(count, rows_each)))
    assert accuracy(model) > accuracy(clean) - 0.01 > 0.95


def test_mistyped_labels_leave_the_scores_as_sure_as_they_were():
    clean, model = (solved(FEATURES, truth) for truth in (TRUTH, mistyped(6)))
    before, after = (np.ptp(logits(one, NEW)[:, :COMMON], axis=1).mean() for one in (clean, model))
    assert after == pytest.approx(before, rel=0.1)
    assert softmax(logits(model, NEW))[:, COMMON:].sum(axis=1).mean() < 0.01


@pytest.mark.parametrize(("rows_each", "recall"), [(2, 0.2), (3, 0.6), (10, 0.9)])
def test_real_rare_labels_are_learnt_at_no_cost_to_common_ones(rows_each, recall):
    rare, new = (np.repeat(COMMON + np.arange(3), count) for count in (rows_each, 100))
    model = solved(np.vstack([FEATURES, rows_of(rare, 2)]), np.append(TRUTH, rare))
    assert accuracy(model) > accuracy(solved(FEATURES, TRUTH)) - 0.005
    assert accuracy(model, rows_of(new, 3), new) > recall


def tags_given(features, truth, new):
    present = np.eye(truth.max() + 1, dtype=bool)[truth]
    blank = Classifier.blank(Shape(0, WIDTH), tuple(map(str, range(present.shape[1]))), multi_label=True)
    sums = tag_head.statistics([(features, present, np.ones_like(present))], WIDTH, present.shape[1])
    return logits(tag_head.solve(blank, sums), new) > 0


def test_mistyped_tags_are_hardly_ever_given():
    assert tags_given(FEATURES, mistyped(6), NEW)[:, COMMON:].sum() < 0.01 * len(NEW)


def test_a_real_rare_tag_is_learnt():
    rare, new = np.full(5, COMMON), np.full(100, COMMON)
    given = tags_given(np.vstack([FEATURES, rows_of(rare, 2)]), np.append(TRUTH, rare), rows_of(new, 3))
    assert given[:, COMMON].mean() > 0.6
