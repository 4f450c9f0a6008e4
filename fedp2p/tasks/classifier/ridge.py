"""The output layer, solved from sums over rows, or from an estimate of them as in `scatter`.

Ridge regression onto one-hot labels, with the penalty chosen by generalised cross-validation (GCV).
Its outputs are then turned into logits, so that gradient steps can go on from there. Random features may
follow the encoder's own. The narrow Gram matrix is a corner of the wide one, so one sum gives both heads.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from fedp2p.model import Doubles, Floats
from fedp2p.tasks.classifier.in_place import add_product, spectrum_with_strengths
from fedp2p.tasks.classifier.model import Classifier

# Times the number of features. With fewer rows than features GCV can favour no penalty, hence the floor.
PENALTIES = np.geomspace(0.05, 500, 41)
FRAME_SCALE = 0.25  # the spread of a framed feature, which sets how fast gradient steps move the head
PRIOR_WEIGHT = 0.65  # below 1, rare labels are predicted more often: macro-F1 gains and accuracy holds
LEAST_RESIDUAL = 0.1  # keeps logits moderate when the rows are fitted perfectly
LEAST_HELD = 1e-3
ABSENT_LOGIT = -10.0
GRAM_BAND = 256  # rows of the Gram matrix that are computed at once
WIDE_ERROR_SHARE = 0.95  # of the narrow head's; a smaller gain doesn't show in accuracy
# The main directions of the features are published with the model, so each must stand for many rows.
ROWS_PER_DIRECTION = 16
FEATURES_PER_DIRECTION = 3
UNEVENNESS = np.array([0.1, 0.4, 1.0, 2.5])  # how true scatters lie around an estimated one
FREEDOM_PASSES = 12


@dataclass(frozen=True, eq=False)
class Sums:
    counts: Doubles  # (labels,)
    by_label: Doubles  # (labels, features)
    gram: Doubles  # (features, features)
    estimated: bool = False  # the Gram matrix is, so its weak axes look more alike than they are

    def corner(self, width: int) -> "Sums":
        return Sums(self.counts, self.by_label[:, :width], self.gram[:width, :width], self.estimated)


@dataclass(frozen=True, eq=False)
class Axes:
    """The principal axes of `(features - mean) * scale`, weakest first."""

    rows: float
    mean: Doubles  # (features,)
    scale: Doubles  # (features,), zero for a constant feature
    spectrum: Doubles  # (axes,), summed squares
    basis: Doubles  # (features, axes), or with no axes for a wide head
    estimated: bool = False

    def explained(self, penalty: float) -> Doubles:
        return np.asarray((self.spectrum + 2 * penalty) / (self.spectrum + penalty) ** 2)

    def freedom(self, penalty: float) -> float:
        if not self.estimated:
            return float((self.spectrum / (self.spectrum + penalty)).sum())
        # A sample's axes are more uneven still, which acts as a higher penalty (Marchenko and Pastur).
        uneven, freedom = np.outer(self.spectrum, UNEVENNESS), 0.0
        for _ in range(FREEDOM_PASSES):
            acting = penalty / max(1 - freedom / self.rows, 1e-3)
            freedom = (freedom + float((uneven / (uneven + acting)).mean(axis=1).sum())) / 2
        return min(freedom, self.rows - 1)

    def free_rows(self, penalty: float) -> float:
        """What GCV divides the training error by."""
        return self.rows * max(1 - (1 + self.freedom(penalty)) / self.rows, 1e-6) ** 2

    def best_penalty(self, strengths: Doubles, label_scatter: float) -> float:
        """`strengths` has, for each axis, the squares of its summed products with the labels, added up."""

        def expected_error(penalty: float) -> float:
            return float(abs(label_scatter - strengths @ self.explained(penalty)) / self.free_rows(penalty))

        return float(min(PENALTIES * len(self.mean), key=expected_error))

    def outlier_basis(self) -> Floats:
        """As `Classifier.outlier_basis`."""
        count = min(int(self.rows) // ROWS_PER_DIRECTION, len(self.mean) // FEATURES_PER_DIRECTION)
        return np.vstack([self.mean, self.scale, self.basis.T[::-1][:count]]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Regression:
    """A one-hot label is estimated as `prior + ((features - mean) * scale) @ weights`."""

    axes: Axes
    prior: Doubles  # (labels,)
    weights: Doubles  # (features, labels)
    residual: Doubles  # (labels, labels), the covariance of errors expected on new rows
    centres: Doubles  # (labels, labels), the mean outputs of each label's own training rows, less the prior


def statistics_size(width: int, labels: int) -> int:
    return 1 + labels + labels * width + width * (width + 1) // 2


def statistics(
    blocks: Iterable[tuple[NDArray[np.floating], NDArray[np.integer]]],
    width: int,
    labels: int,
    weights: Doubles | None = None,
) -> Doubles:
    """Rows, rows per label, features summed per label, and the upper triangle of the Gram matrix.

    Each block has some rows' features and their labels' positions. All but the first sum is weighted.
    """
    total = np.zeros(statistics_size(width, labels))
    rows, counts, by_label, triangle = _parts(total, width, labels)
    for features, truth in blocks:
        exact = features.astype(np.float64)
        each = np.ones(len(truth)) if weights is None else weights[int(rows[0]) :][: len(truth)]
        rows += len(truth)
        counts += np.bincount(truth, each, minlength=labels)
        for label in np.unique(truth):
            by_label[label] += each[truth == label] @ exact[truth == label]
        exact *= np.sqrt(each)[:, None]
        _add_gram(triangle, exact)
        del features, exact  # before the encoder works on the next block
    return total


def solve(model: Classifier, statistics: Doubles, wide: int = 0, estimated: bool = False) -> Classifier:
    """The model with its frame and head set, from sums with `wide` random features.

    Raises `ValueError` if the sums are unusable.
    """
    width = model.shape.width
    sums = unpack(statistics, width + wide, len(model.labels), estimated)
    chosen = narrow = regress(sums.corner(width))
    if wide:
        wider = regress_in_place(sums)
        chosen = wider if wider.residual.trace() < WIDE_ERROR_SHARE * narrow.residual.trace() else narrow
    mixing, bias = _as_logits(chosen)
    return with_solution(model, chosen.axes, (chosen.weights @ mixing).T, bias).with_outlier_basis(
        narrow.axes.outlier_basis()
    )


def with_solution(model: Classifier, axes: Axes, weights: Doubles, bias: Doubles) -> Classifier:
    """The model whose logits are `weights @ scaled features + bias`. Raises `ValueError`."""
    width = model.shape.width
    random = weights[:, width:] * axes.scale[width:]
    head = np.column_stack([weights[:, :width] / FRAME_SCALE, bias - random @ axes.mean[width:]])
    scale = np.where(axes.scale > 0, axes.scale, 1.0)[:width]  # training may make a constant vary
    frame = np.stack([axes.mean[:width], scale * FRAME_SCALE])
    if not (np.abs(head).max() < 1e6 and np.abs(frame).max() < 1e9 and np.abs(random).max(initial=0) < 1e9):
        raise ValueError("the head's sums contradict each other")
    return model.with_head(*(part.astype(np.float32, order="C") for part in (head, frame, random)))


def unpack(statistics: Doubles, width: int, labels: int, estimated: bool = False) -> Sums:
    if statistics.shape != (statistics_size(width, labels),):
        raise ValueError("the head's sums don't fit the model")
    if not np.abs(statistics).max() < 1e30:
        raise ValueError("the head's sums are not finite")
    (rows,), counts, by_label, triangle = _parts(statistics, width, labels)
    if rows < 1.5 or counts.min() < -0.5 or abs(counts.sum() - rows) > 0.5 * rows:
        raise ValueError("the head's sums cover fewer than two rows, or their counts disagree")
    return Sums(counts.clip(0), by_label, square_of(triangle), estimated)


def gram_span(width: int, labels: int) -> slice:
    """Where the statistics have the Gram matrix's triangle."""
    return slice(1 + labels + labels * width, statistics_size(width, labels))


def square_of(triangle: Doubles) -> Doubles:
    width = math.isqrt(2 * len(triangle))
    gram, upper = np.empty((width, width)), _upper(width, width)
    gram[upper] = gram.T[upper] = triangle
    return gram


def triangle_of(gram: Doubles) -> Doubles:
    return gram[_upper(*gram.shape)]


def diagonal_places(width: int) -> NDArray[np.intp]:
    """In a triangle."""
    return np.concatenate([[0], np.cumsum(np.arange(width, 1, -1))]).astype(np.intp)


def corner_of(triangle: Doubles, width: int) -> Doubles:
    """The triangle of the first so many features."""
    starts = diagonal_places(math.isqrt(2 * len(triangle)))[:width]
    return np.concatenate([triangle[start : start + width - row] for row, start in enumerate(starts)])


def main_axes(sums: Sums) -> Axes:
    scatter = sums.gram.copy()
    rows, mean, scale = _standardize(replace(sums, gram=scatter))
    spectrum, basis = np.linalg.eigh(scatter)
    # Inexact sums show as negative eigenvalues. Directions no larger than those hold only error.
    first = np.searchsorted(spectrum, max(-spectrum[0], 1e-9 * spectrum[-1]), side="right")
    return Axes(rows, mean, scale, spectrum[first:], basis[:, first:], sums.estimated)


def regress(sums: Sums) -> Regression:
    axes = main_axes(sums)
    cross = axes.basis.T @ _cross(sums, axes.mean, axes.scale).T  # (axes, labels)
    penalty = axes.best_penalty((cross**2).sum(axis=1), _label_scatter(sums).trace())
    return _regression(sums, axes, penalty, axes.basis @ (cross / (axes.spectrum + penalty)[:, None]))


def regress_in_place(sums: Sums) -> Regression:
    """As `regress` in a third of the memory, for it finds no basis and uses up the Gram matrix."""
    rows, mean, scale = _standardize(sums)
    scatter, cross = sums.gram, _cross(sums, mean, scale)
    spectrum, strengths = spectrum_with_strengths(scatter, cross, rows)
    error = max(-spectrum[0], 0)  # of inexact sums; with it added, no penalty can make the system singular
    axes = Axes(rows, mean, scale, spectrum + error, np.zeros((len(mean), 0)), sums.estimated)
    penalty = axes.best_penalty(strengths, _label_scatter(sums).trace())
    scatter[np.diag_indices_from(scatter)] += penalty + error
    return _regression(sums, axes, penalty, np.asarray(np.linalg.solve(scatter, cross.T), np.float64))


def _standardize(sums: Sums) -> tuple[float, Doubles, Doubles]:
    """Turns the Gram matrix into the scatter of `(features - mean) * scale`. Gives the rows and those two."""
    rows, scatter = float(sums.counts.sum()), sums.gram
    mean = sums.by_label.sum(axis=0) / rows
    add_product(scatter, mean[None], mean[None], -rows)
    scale = _inverse_spread(scatter.diagonal() / rows, mean)
    scatter *= scale
    scatter *= scale[:, None]
    return rows, mean, scale


def _cross(sums: Sums, mean: Doubles, scale: Doubles) -> Doubles:
    """(labels, features): the summed products of the labels with the standardized features."""
    return (sums.by_label - np.outer(sums.counts, mean)) * scale


def _label_scatter(sums: Sums) -> Doubles:
    return np.asarray(np.diag(sums.counts) - np.outer(sums.counts, sums.counts / sums.counts.sum()))


def _regression(sums: Sums, axes: Axes, penalty: float, weights: Doubles) -> Regression:
    fitted = _cross(sums, axes.mean, axes.scale) @ weights
    residual = (_label_scatter(sums) - fitted - penalty * (weights.T @ weights)) / axes.free_rows(penalty)
    return Regression(axes, sums.counts / axes.rows, weights, residual, fitted / sums.counts.clip(1)[:, None])


def _parts(statistics: Doubles, width: int, labels: int) -> tuple[Doubles, Doubles, Doubles, Doubles]:
    """Views, so a change to one is a change to the statistics."""
    rows, counts, by_label, triangle = np.split(statistics, np.cumsum([1, labels, labels * width]))
    return rows, counts, by_label.reshape(labels, width), triangle


def _add_gram(triangle: Doubles, features: Doubles) -> None:
    """Band by band, so that the square matrix is never in memory."""
    done = 0
    for first in range(0, features.shape[1], GRAM_BAND):
        band = features[:, first : first + GRAM_BAND].T @ features[:, first:]
        upper = band[_upper(*band.shape)]
        triangle[done : done + len(upper)] += upper
        done += len(upper)


def _upper(height: int, width: int) -> NDArray[np.bool_]:
    return ~np.tri(height, width, k=-1, dtype=bool)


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
    unexplained = unexplained.clip(LEAST_RESIDUAL, 1)
    axes = axes * whiten[:, None]
    mixing = axes / unexplained @ axes.T
    offsets = np.eye(len(prior)) - regression.prior  # each one-hot label, less the mean label
    distances = ((offsets @ (mixing - np.diag(whiten**2))) * offsets).sum(axis=1)
    gains = mixing @ offsets.T * present
    # Against the label of a typical row, so that labels which are all equally small are not rare.
    commonness = np.minimum(prior / (regression.prior @ regression.prior), 1)
    trust = np.maximum(_reliability(regression, gains, distances), commonness)
    # Labels count by their rows, or a few stray ones would make the head surer of every text.
    spanned = slice(-max(1, present.sum() - 1), None)
    weights = (regression.prior**2 @ axes**2)[spanned]
    calm = _tempering(
        math.exp(-regression.prior @ np.log(prior)), np.average(unexplained[spanned], weights=weights + 1e-12)
    )
    bias = calm * (PRIOR_WEIGHT * np.log(prior) - trust * distances / 2)
    # One row may be a slip, so it faces its label's rarity in full. Further rows soon outweigh that.
    bias += np.log(commonness) / np.maximum(prior * regression.axes.rows, 1)
    return calm * gains * trust, np.where(present, bias - regression.prior @ bias, ABSENT_LOGIT)


def _reliability(regression: Regression, gains: Doubles, distances: Doubles) -> Doubles:
    """The share of each label's lead on its own rows that holds on new ones, against a typical row's label.

    A label's mean is off by the scatter of its few rows. Unshrunk, that scatter gets a gain of one over the
    label's prior, and a single mistyped row takes over the texts around it.
    """
    own = (regression.centres * gains.T).sum(axis=1)
    held = (distances / np.maximum(own, 1e-9)).clip(LEAST_HELD, 1)
    return np.asarray(np.minimum(held / (regression.prior @ held), 1))


def _tempering(labels: float, unexplained: float) -> float:
    """Discriminant analysis leads by `labels / unexplained` logits when it is sure, as it takes errors to
    be Gaussian. Real texts stray much further, and the best lead grows only with the logarithm of the labels.
    """
    return min(1.0, (4 + 2.6 * math.log(labels)) * unexplained / labels)
