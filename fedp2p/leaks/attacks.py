"""What the reader of a sum can work out. Each attack scores candidates, higher for one that seems inside.

The reader knows each candidate's text and label, and has `reference` rows that are like those in the sum.
"""

from dataclasses import dataclass

import numpy as np

from fedp2p.model import Doubles, Floats
from fedp2p.tasks.classifier.truth import Marks

PENALTY = 0.1  # λ, in squared lengths of a typical centred row
FLOOR = 0.1  # of the mean scatter; the reference rows may span too few directions


@dataclass(frozen=True, eq=False, kw_only=True)
class HeadSums:
    """As a reader has them, less its own term."""

    rows: float
    mean: Doubles  # (features,)
    counts: Doubles  # (labels,)
    by_label: Doubles  # (labels, features)
    gram: Doubles  # of the first so many features, with noise
    deviation: float  # of that noise, on the diagonal
    probes: Doubles  # (probes, features)
    products: Doubles  # of the exact Gram matrix with those


class _Reference:
    """Scatter matrices in the principal axes of the reference rows, scaled to the sum's rows."""

    def __init__(self, sums: HeadSums, reference: Doubles, candidates: Doubles, width: int) -> None:
        self.mean = sums.mean[:width]
        centred = reference[:, :width] - self.mean
        spectrum, self.axes = np.linalg.eigh(centred.T @ centred * (sums.rows / len(centred)))
        self.spectrum = spectrum.clip(0)
        self.spread = self.spectrum + FLOOR * self.spectrum.mean() + 1e-12
        self.chance = 1 / sums.rows + 1 / len(reference)  # the variance of a whitened entry between the two
        self.penalty = PENALTY * self.spectrum.sum() / sums.rows + 1e-12
        self.candidates = (candidates[:, :width] - self.mean) @ self.axes

    def leverage_drop(self, change: Doubles) -> Doubles:
        """A text that is in a sum has a smaller xᵀ(G + λ)⁻¹x than it has under the reference."""
        spectrum, turn = np.linalg.eigh(np.diag(self.spectrum) + change)
        usual = self.candidates**2 @ (1 / (self.spectrum + self.penalty))
        here = (self.candidates @ turn) ** 2 @ (1 / (spectrum.clip(0) + self.penalty))
        return _standardized(np.log(usual + 1e-30) - np.log(here + 1e-30))


def on_the_gram_matrix(sums: HeadSums, reference: Doubles, candidates: Doubles) -> list[Doubles]:
    """From the noisy matrix, from the refinements, and from both. Each estimates the true matrix first."""
    known = _Reference(sums, reference, candidates, len(sums.gram))
    seen = known.axes.T @ (sums.gram - sums.rows * np.outer(known.mean, known.mean)) @ known.axes
    prior = known.chance * np.outer(known.spread, known.spread)
    noisy = known.leverage_drop((seen - np.diag(known.spectrum)) * prior / (prior + sums.deviation**2 / 2))
    if not len(sums.probes):
        return [noisy]
    known = _Reference(sums, reference, candidates, len(sums.mean))
    probes, root = known.axes.T @ sums.probes.T, np.sqrt(known.spread)[:, None]
    products = sums.products - sums.rows * np.outer(sums.probes @ sums.mean, sums.mean)
    surprise = (known.axes.T @ products.T - known.spectrum[:, None] * probes) / root
    span, sizes, turn = np.linalg.svd(probes * root, full_matrices=False)
    half = (surprise @ turn.T / sizes) @ span.T  # whitened, the change is known on one side of that span
    both = span @ (span.T @ half)
    refined = known.leverage_drop((half + half.T - (both + both.T) / 2) * root * root.T)
    return [noisy, refined, _standardized(noisy + refined)]


def on_label_sums(
    sums: HeadSums, reference: Doubles, reference_marks: Marks, candidates: Doubles, marks: Marks
) -> Doubles:
    """A row pulls the mean of its label towards itself."""
    known = _Reference(sums, reference, candidates, len(sums.mean))
    whiten = known.axes / np.sqrt(known.spread)
    usual = (
        reference_marks.T @ (reference - sums.mean) / (reference_marks.sum(axis=0)[:, None] + 0.5) @ whiten
    )
    pulls = (sums.by_label - np.outer(sums.counts, sums.mean)) / sums.counts.clip(0.5)[
        :, None
    ] @ whiten - usual
    scores = (known.candidates / np.sqrt(known.spread)) @ pulls.T - (usual * pulls).sum(axis=1)
    # Against the reader's other candidates of that label, of which it does not know the sides.
    holders = marks.sum(axis=0).clip(1)
    scores = (scores - (scores * marks).sum(axis=0) / holders) * marks
    scores /= np.sqrt((scores**2).sum(axis=0) / holders) + 1e-12
    return _standardized(scores.sum(axis=1) / np.sqrt(marks.sum(axis=1).clip(1)))


def less_the_usual(gradients: Floats, reference: Floats) -> Floats:
    """Most of a gradient lies along those of other rows. What is left is its own."""
    units = reference / (np.linalg.norm(reference, axis=1, keepdims=True) + 1e-30)
    shares = np.linalg.solve(units @ units.T + np.eye(len(units), dtype=np.float32), units @ gradients.T)
    return np.asarray(gradients - shares.T @ units, np.float32)


def on_steps(matches: Doubles) -> Doubles:
    """`matches` is (candidates, rounds): each one's own gradient times each sum. One round stands out."""
    usual = np.median(matches, axis=1)
    return np.asarray((matches.max(axis=1) - usual) / (np.abs(matches - usual[:, None]).mean(axis=1) + 1e-30))


def _standardized(scores: Doubles) -> Doubles:
    """So that scores of several sums can be pooled."""
    return np.asarray((scores - np.median(scores)) / (scores.std() + 1e-30))
