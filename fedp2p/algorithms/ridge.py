"""The output layer, solved from sums over rows. Sums add up, so the split among peers has no effect.

Ridge regression onto one-hot labels, with the penalty chosen by generalised cross-validation (GCV).
Its outputs are then turned into logits, so that gradient steps can go on from there.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedp2p.algorithms.model import Doubles, Model

# Times the number of features. With fewer rows than features GCV can favour no penalty, hence the floor.
PENALTIES = np.geomspace(0.05, 500, 41)
FRAME_SCALE = 0.25  # the spread of a framed feature, which sets how fast gradient steps move the head
PRIOR_WEIGHT = 0.65  # below 1, rare labels are predicted more often: macro-F1 gains and accuracy holds
LEAST_RESIDUAL = 0.1  # keeps logits moderate when the rows are fitted perfectly
ABSENT_LOGIT = -10.0


@dataclass(frozen=True, eq=False)
class Regression:
    """A one-hot label is estimated as `prior + ((features - mean) * scale) @ weights`."""

    mean: Doubles  # (width,)
    scale: Doubles  # (width,), zero for a constant feature
    prior: Doubles  # (labels,)
    weights: Doubles  # (width, labels)
    penalty: float
    residual: Doubles  # (labels, labels), the covariance of errors expected on new rows


def statistics_size(width: int, labels: int) -> int:
    return 1 + labels + labels * width + width * (width + 1) // 2


def statistics(features: NDArray[np.floating], truth: NDArray[np.integer], labels: int) -> Doubles:
    """Rows, rows per label, features summed per label, and the upper triangle of the Gram matrix."""
    exact = features.astype(np.float64)  # (rows, width)
    one_hot = np.eye(labels)[truth]
    gram = (exact.T @ exact)[np.triu_indices(exact.shape[1])]
    return np.concatenate([[len(exact)], one_hot.sum(axis=0), (one_hot.T @ exact).ravel(), gram])


def solve(model: Model, statistics: Doubles) -> Model:
    """The model with its frame and head set. Raises `ValueError` if the sums are unusable."""
    regression = regress(statistics, model.shape.width, len(model.labels))
    mixing, bias = _as_logits(regression)
    head = np.column_stack([(regression.weights @ mixing).T / FRAME_SCALE, bias])
    scale = np.where(regression.scale > 0, regression.scale, 1.0)  # training may make a constant vary
    frame = np.stack([regression.mean, scale * FRAME_SCALE])
    if not (np.abs(head).max() < 1e6 and np.abs(frame).max() < 1e9):
        raise ValueError("the head's sums contradict each other")
    return model.with_head(head.astype(np.float32), frame.astype(np.float32))


def regress(statistics: Doubles, width: int, labels: int) -> Regression:
    counts, label_sums, gram = _unpack(statistics, width, labels)
    rows = counts.sum()
    prior, mean = counts / rows, label_sums.sum(axis=0) / rows
    scatter = gram - rows * np.outer(mean, mean)
    scale = _inverse_spread(scatter.diagonal() / rows, mean)
    spectrum, basis = np.linalg.eigh(scatter * np.outer(scale, scale))
    # Inexact sums show as negative eigenvalues. Directions no larger than those hold only error.
    real = spectrum > max(-spectrum[0], 1e-9 * spectrum[-1])
    spectrum, basis = spectrum[real], basis[:, real]
    cross = basis.T @ ((label_sums - np.outer(counts, mean)) * scale).T  # (directions, labels)
    label_scatter = rows * (np.diag(prior) - np.outer(prior, prior))

    def expected_residual(penalty: float) -> Doubles:
        explained = cross.T * ((spectrum + 2 * penalty) / (spectrum + penalty) ** 2) @ cross
        free_share = max(1 - (1 + (spectrum / (spectrum + penalty)).sum()) / rows, 1e-6)
        return np.asarray((label_scatter - explained) / rows / free_share**2)

    penalty = float(min(PENALTIES * width, key=lambda penalty: abs(expected_residual(penalty).trace())))
    weights = basis @ (cross / (spectrum + penalty)[:, None])
    return Regression(mean, scale, prior, weights, penalty, expected_residual(penalty))


def _unpack(statistics: Doubles, width: int, labels: int) -> tuple[Doubles, Doubles, Doubles]:
    if statistics.shape != (statistics_size(width, labels),):
        raise ValueError("the head's sums don't fit the model")
    if not np.abs(statistics).max() < 1e30:
        raise ValueError("the head's sums are not finite")
    (rows,), counts, label_sums, triangle = np.split(statistics, np.cumsum([1, labels, labels * width]))
    if rows < 1.5 or counts.min() < -0.5 or abs(counts.sum() - rows) > 0.1 * rows:
        raise ValueError("the head's sums cover fewer than two rows, or their counts disagree")
    gram = np.zeros((width, width))
    gram[np.triu_indices(width)] = triangle
    return counts.clip(0), label_sums.reshape(labels, width), gram + np.triu(gram, 1).T


def _inverse_spread(variance: Doubles, mean: Doubles) -> Doubles:
    varies = variance > 1e-9 * (1 + mean**2)
    if not varies.any():
        return np.zeros_like(variance)
    # A feature that hardly varies here, such as a unit that seldom fires, may vary on other rows.
    floor = 0.01 * np.median(variance[varies])
    return np.where(varies, np.maximum(variance, floor) ** -0.5, 0.0)


def _as_logits(regression: Regression) -> tuple[Doubles, Doubles]:
    """A matrix and a bias that turn the regression's outputs into those of linear discriminant analysis.

    In units where the labels have unit covariance, that matrix is the inverse of the residual.
    """
    present = regression.prior > 1e-9
    prior = np.where(present, regression.prior, 1.0)
    whiten = np.where(present, prior**-0.5, 0.0)
    unexplained, axes = np.linalg.eigh(regression.residual * np.outer(whiten, whiten))
    axes = axes * whiten[:, None]
    mixing = axes / unexplained.clip(LEAST_RESIDUAL, 1) @ axes.T
    offsets = np.eye(len(prior)) - regression.prior  # each one-hot label, less the mean label
    distances = ((offsets @ (mixing - axes @ axes.T)) * offsets).sum(axis=1)
    bias = PRIOR_WEIGHT * np.log(prior) - distances / 2
    return mixing @ offsets.T * present, np.where(present, bias - bias[present].mean(), ABSENT_LOGIT)
