"""An estimate of the features' Gram matrix, from sums that tell far less than that matrix would.

An exact Gram matrix shows which texts it holds. So that of the encoder's features is summed under noise,
which leaves only its strongest axes, and that of the random features not at all. The labels' sums give the
scatter between labels, and the rest is taken to be uncorrelated. Each *refinement* then sums the true matrix
times a few *probes*: the weights that the estimate would give the head. A block BFGS update makes the
estimate agree with those products.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fedp2p.model import Doubles, Floats
from fedp2p.tasks.classifier import ridge
from fedp2p.tasks.classifier.in_place import add_product

GRAM_NOISE = 2.0  # its deviation on the diagonal, in squared lengths of a typical row
WEIGHT_SPREAD = 0.35  # a row's secret weight is within this of 1
MOST_REFINEMENTS = 4
ROWS_PER_PROBE = 16
HIDING_ROWS_PER_PROBE = 10  # that are left once the largest member has taken out its own
FEATURES_PER_PROBE = 2  # so that the products never add up to the matrix
EDGE_MARGIN = 1.02  # noise alone can lift an eigenvalue a little over its edge
LEAST_UNEXPLAINED = 0.05  # of a feature's scatter, that noisy axes leave
BENT_SHARE = 0.15  # of a random feature's scatter
ROUNDING = 1e-6  # of the whole scatter; sums are kept as float32


def row_weights(rows: int, seed: int | None) -> Doubles:
    """With other weights for each roster, every row is in the difference of two sums, and covers the rest."""
    if seed is None:
        return np.ones(rows)
    return np.random.default_rng(seed).uniform(1 - WEIGHT_SPREAD, 1 + WEIGHT_SPREAD, rows)


def noise_deviation(squares: Doubles, rows: float) -> float:
    """`squares` are those of the encoder's own features."""
    return GRAM_NOISE * float(squares.sum()) / max(rows, 1.0)


def with_noise(triangle: Doubles, draws: Doubles, deviation: float) -> Doubles:
    """Its spread is the same in every direction, which takes twice the variance on the diagonal."""
    noise = draws * (deviation / math.sqrt(2))
    noise[ridge.diagonal_places(math.isqrt(2 * len(triangle)))] *= math.sqrt(2)
    return triangle + noise


def probes_allowed(rows: float, hiding: int, own_width: int, width: int) -> list[int]:
    """For each refinement. Products give few rows away, and with few rows they gain little."""
    most = min(int(rows) // ROWS_PER_PROBE, hiding // HIDING_ROWS_PER_PROBE, width // FEATURES_PER_PROBE)
    rounds = min(MOST_REFINEMENTS, int(rows) // own_width, most)
    return [most // rounds for _ in range(rounds)]


@dataclass(frozen=True, eq=False)
class Estimate:
    counts: Doubles  # (classes,), of which each row is in one
    by_class: Doubles  # (classes, features)
    squares: Doubles  # (features,)
    directions: Floats  # (random features, the encoder's)
    axes: Floats  # (axes, the encoder's features), of the scatter within classes, each as long as its root
    probes: Floats  # (probes, features), orthonormal
    products: Floats  # of the Gram matrix with the first so many probes

    @property
    def rows(self) -> float:
        return float(self.counts.sum())

    @property
    def unanswered(self) -> Floats:
        return self.probes[len(self.products) :]

    def answered(self, products: Doubles | Floats) -> "Estimate":
        return replace(self, products=np.vstack([self.products, products]).astype(np.float32))

    def asking(self, probes: Floats) -> "Estimate":
        return replace(self, probes=np.vstack([self.probes, probes]))

    def sums(self) -> ridge.Sums:
        means = _class_axes(self.counts, self.by_class)
        narrow, slopes, bent = self._prior((self.squares - (means**2).sum(axis=0)).clip(0))
        roots = [(means, 1.0)]
        if len(self.products):
            probes, shift = self.probes[: len(self.products)], ROUNDING * self.squares.sum()
            measured = _root(self.products - probes @ means.T @ means + shift * probes, probes)
            expected = _root(probes @ slopes.T @ narrow @ slopes + (bent + shift) * probes, probes)
            roots += [(measured, 1.0), (expected, -1.0)]
        gram = np.diag(bent)  # only now, since the roots take as much memory while they are worked out
        add_product(gram, slopes, narrow @ slopes)
        for root, sign in roots:
            add_product(gram, root, root, sign)
        return ridge.Sums(self.counts, self.by_class, gram, estimated=True)

    def next_probes(self, counts: Doubles, by_label: Doubles, most: int) -> Floats:
        """What the linear head's weights, and the wide one's, have outside the probes so far."""
        sums, own_width, width = self.sums(), self.axes.shape[1], len(self.squares)
        narrow = ridge.main_axes(sums.corner(own_width))
        mean = self.by_class.sum(axis=0) / self.rows
        cross = by_label - np.outer(counts, mean)  # (labels, features)
        along_axes = narrow.basis.T @ (cross[:, :own_width] * narrow.scale).T
        penalty = narrow.best_penalty((along_axes**2).sum(axis=1), float(counts @ (1 - counts / self.rows)))
        add_product(system := sums.gram, mean[None], mean[None], -self.rows)
        system[np.diag_indices(width)] += (
            penalty * system.diagonal().clip(0) / self.rows + ROUNDING * self.squares.sum()
        )
        probes, widths = self.probes, sorted({own_width, width})
        for head, size in enumerate(widths):
            weights = np.zeros(cross.shape)
            weights[:, :size] = np.linalg.solve(system[:size, :size], cross[:, :size].T).T
            left = len(self.probes) + most - len(probes)
            room = most if size == width else size // FEATURES_PER_PROBE // MOST_REFINEMENTS
            count = min(left // (len(widths) - head), room)
            probes = np.vstack([probes, _new_directions(weights, probes)[:count]])
        return probes[len(self.probes) :]

    def _prior(self, each: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """The scatter within classes before any refinement, as `slopes.T @ narrow @ slopes + diag(bent)`.

        `each` is its diagonal.
        """
        axes, own = self.axes.astype(np.float64), self.axes.shape[1]
        narrow = axes.T @ axes
        narrow[np.diag_indices(own)] += np.maximum(
            each[:own] - narrow.diagonal(), LEAST_UNEXPLAINED * each[:own]
        )
        # A random feature is mostly a linear function of the encoder's, and what it bends is its own.
        linear = (self.directions @ narrow * self.directions).sum(axis=1).clip(1e-30)
        random = self.directions.T * np.sqrt((1 - BENT_SHARE) * each[own:] / linear)
        return narrow, np.hstack([np.eye(own), random]), np.append(np.zeros(own), BENT_SHARE * each[own:])


def strong_axes(noisy: ridge.Sums, deviation: float) -> Floats:
    """Those that stand out from the noise, as `Estimate.axes`."""
    means = _class_axes(noisy.counts, noisy.by_label)
    seen, axes = np.linalg.eigh(noisy.gram - means.T @ means)
    edge = deviation * math.sqrt(2 * len(seen))
    clear = seen > EDGE_MARGIN * edge
    # Noise lifts an eigenvalue and turns its axis. This is the true scatter along the turned one.
    strengths = np.sqrt(seen[clear] ** 2 - edge**2)
    return np.asarray((axes[:, clear] * np.sqrt(strengths)).T, np.float32)


def _class_axes(counts: Doubles, by_class: Doubles) -> Doubles:
    return np.asarray(by_class / np.sqrt(counts.clip(1e-9))[:, None])


def _root(products: Doubles, probes: Floats) -> Doubles:
    """`root.T @ root` is the least scatter that has these products with the probes."""
    inner = products @ probes.T
    inner = (inner + inner.T) / 2
    strengths, turns = np.linalg.eigh(inner)
    real = strengths > 1e-12 * np.abs(strengths).max()
    turns = turns[:, real] / np.sqrt(strengths[real])
    return np.asarray(turns.T @ products)


def _new_directions(weights: Doubles, known: Floats) -> Floats:
    """Orthonormal, and strongest first."""
    whole = float((weights**2).sum())
    for _ in range(2):  # once leaves rounding errors, which a small remainder would magnify
        weights = weights - weights @ known.T @ known
    _, sizes, directions = np.linalg.svd(weights, full_matrices=False)
    return np.asarray(directions[sizes**2 > 1e-8 * whole], np.float32)
