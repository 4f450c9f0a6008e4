"""The output layer for tags, solved from one sum in which every row has a part.

Each tag's rows are set against all rows, tagged or not, and never against the rows that lack it. That
gives the direction of discriminant analysis even where only some members annotate the tag, with no Gram
matrix of those members alone. How common the tag is comes from their rows only.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fedp2p.model import Doubles
from fedp2p.tasks.classifier import ridge
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.truth import Marks

LEAST_LEAD = 0.02  # of a tag's rows over the mean row, where a perfect fit has 1
LEAST_UNEXPLAINED = 0.1
MOST_COMMON = 0.99
PRIOR_WEIGHT = 0.5  # at 1, a real tag with a row or two would hardly ever be given
# In logits, between typical rows with a tag and without. Discriminant analysis alone is far too sure of
# a tag that it separates well, and adapters learn little under a head that is sure.
MOST_LEAD = 12.0


def statistics_size(width: int, labels: int) -> int:
    return ridge.statistics_size(width, 1) + labels * (width + 2)


def statistics(
    blocks: Iterable[tuple[NDArray[np.floating], Marks, Marks]],
    width: int,
    labels: int,
    weights: Doubles | None = None,
) -> Doubles:
    """Those of all rows as one label; then each tag's summed features, its rows, and its annotators' rows.

    Each block has some rows' features and their `Truth.marks`.
    """
    by_tag = np.zeros((labels, width + 2))

    def unlabelled() -> Iterable[tuple[NDArray[np.floating], NDArray[np.integer]]]:
        done = 0
        for features, present, known in blocks:
            each = (
                np.ones(len(features)) if weights is None else weights[done : (done := done + len(features))]
            )
            by_tag[:, :-2] += (present.T * each) @ features
            by_tag[:, -2:] += np.column_stack([each @ present, each @ known])
            yield features, np.zeros(len(features), np.intp)

    return np.concatenate([ridge.statistics(unlabelled(), width, 1, weights), by_tag.ravel()])


def solve(model: Classifier, statistics: Doubles, estimated: bool = False) -> Classifier:
    """The model with its frame and head set. Raises `ValueError` if the sums are unusable."""
    width, labels = model.shape.width, len(model.labels)
    if statistics.shape != (statistics_size(width, labels),) or not np.abs(statistics).max() < 1e30:
        raise ValueError("the head's sums don't fit the model, or are not finite")
    of_all, by_tag = np.split(statistics, [ridge.statistics_size(width, 1)])
    axes = ridge.main_axes(ridge.unpack(of_all, width, 1, estimated))
    sums, counts, annotated = np.split(by_tag.reshape(labels, -1), [width, width + 1], axis=1)
    present = counts[:, 0] > 0.5
    tagged = counts[:, 0].clip(0.5, axes.rows)
    cross = axes.basis.T @ ((sums - np.outer(tagged, axes.mean)) * axes.scale).T * present  # (axes, labels)
    penalty = axes.best_penalty((cross**2).sum(axis=1), float(tagged @ (1 - tagged / axes.rows)))
    shrunk = cross / (axes.spectrum + penalty)[:, None]

    # A row's own tag pulls its output up by its leverage, which a new text doesn't get.
    leverage = min(axes.freedom(penalty) / axes.rows, 0.9)
    own_lead = (shrunk * cross).sum(axis=0) / tagged
    lead = np.maximum((own_lead - leverage) / (1 - leverage), LEAST_LEAD)
    annotated = annotated[:, 0].clip(tagged, axes.rows)
    prior = np.minimum(tagged / annotated, MOST_COMMON)
    gap = lead / (1 - prior)  # between the mean outputs of rows with the tag and without
    unexplained = (1 - gap * axes.rows / annotated).clip(LEAST_UNEXPLAINED, 1 - LEAST_LEAD)
    separation = (1 - unexplained) / (unexplained * prior * (1 - prior))  # that gap in variances
    calm = np.minimum(1, MOST_LEAD / separation)
    # A share of a tag's lead holds on new texts. The rest is its few rows' scatter, and yields to its rarity.
    held, log_odds = lead / np.maximum(own_lead, lead), np.log(prior / (1 - prior))
    weights = (axes.basis @ shrunk * (held * calm * separation / gap)).T
    bias = held * calm * (separation * (prior - 0.5) + log_odds) + (1 - held) * PRIOR_WEIGHT * log_odds
    return ridge.with_solution(model, axes, weights, np.where(present, bias, ridge.ABSENT_LOGIT))
