"""The validation sum of a model of tags under `--epsilon`, where one row may move it only so far.

A row counts with its few likeliest tags. One that has more true tags counts with as many, each at less
weight. The sum gives one threshold for all tags: that at which as many tags are given as are due. The
scores are left as they are.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedp2p.model import Doubles, Floats
from fedp2p.tasks.classifier.scores.calibration import Calibration, sigmoid
from fedp2p.tasks.classifier.scores.metrics import MAX_ROW_LOSS, Metrics
from fedp2p.tasks.classifier.scores.noisy_scores import Noisy, Outcomes, noisy_metrics
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.tags.metrics import summed_loss

TAGS_PER_ROW = 4
EDGES = np.array([-4, -3, -2.5, -2, -1.5, -1, -0.5, 0, 1])  # each is the floor of a bin
EDGE_SPREAD = 2.0  # how far from even odds the threshold is expected to be, before any row is seen
# The parts' shares of the budget: histograms and tags due, for all tags and for each; the rows and their
# weight; their loss.
SHARES = (0.45, 0.1, 0.275, 0.1, 0.05, 0.025)


@dataclass(frozen=True)
class NoisyTagTally:
    labels: tuple[str, ...]

    @property
    def size(self) -> int:
        return (2 * len(EDGES) + 1) * (len(self.labels) + 1) + 3

    def count(self, truth: Truth, outputs_for: Callable[[slice], Floats]) -> Doubles:
        total = np.zeros(self.size)
        histogram, due, histograms, each_due, rows, loss = self._parts(total)
        for block in truth.blocks():
            logits, (present, known) = outputs_for(block)[:, :-1], truth.marks(block)
            ranks = np.argsort(np.argsort(np.where(known, -logits, np.inf), axis=1), axis=1)
            counted = np.maximum(present.sum(axis=1), TAGS_PER_ROW)
            weights = TAGS_PER_ROW / counted
            texts, tags = np.nonzero((ranks < counted[:, None]) & known & (logits >= EDGES[0]))
            bins = np.searchsorted(EDGES, logits[texts, tags], side="right") - 1
            np.add.at(histograms, (present[texts, tags].astype(np.intp), tags, bins), weights[texts])
            each_due += weights @ present
            rows += len(logits), weights.sum()
            loss += summed_loss(sigmoid(logits), present, known)
        histogram += histograms.sum(axis=1)
        due += each_due.sum()
        return total

    def for_noise(self, counts: Doubles) -> tuple[Doubles, Doubles]:
        """The counts, and units in which one row moves them by at most 1 in L2."""
        units, spread_out = np.zeros(self.size), math.sqrt(TAGS_PER_ROW)
        moves = TAGS_PER_ROW, TAGS_PER_ROW, spread_out, spread_out, math.sqrt(2), MAX_ROW_LOSS
        for part, move, share in zip(self._parts(units), moves, SHARES, strict=True):
            part += move / math.sqrt(share)
        return counts, units

    def read(
        self, total: Doubles, round_number: int, noise: float = 0.0
    ) -> tuple[Metrics, Calibration] | None:
        """`noise` is the sum's deviation, in its units. None if no rows show."""
        histogram, due, histograms, each_due, rows, loss = self._parts(total)
        of_bin, of_due, of_each_bin, of_each_due, of_rows, of_loss = (
            noise * float(units.flat[0]) for units in self._parts(self.for_noise(total)[1])
        )
        # Where noise could explain a gap between the tags given and those due, it moves the threshold little.
        gaps = np.cumsum(histogram.sum(axis=0)[::-1])[::-1] - due
        chance = 1 + histogram.size * of_bin * of_bin + of_due * of_due
        edge = int(np.argmin(gaps * gaps / chance + EDGES * EDGES / EDGE_SPREAD**2))
        gain = max(1, rows[0] / max(1, rows[1]))  # makes up for the rows of less weight
        metrics = noisy_metrics(
            _outcomes(histograms[..., edge:], each_due, of_each_bin, of_each_due, gain),
            _outcomes(histogram[..., edge:], due[0], of_bin, of_due, gain),
            Noisy(rows[0], np.array([of_rows])),
            Noisy(loss[0], np.array([of_loss])),
            self.labels,
            round_number,
            multi_label=True,
        )
        if metrics is None:
            return None
        thresholds = (round(float(sigmoid(EDGES)[edge]), 3),) * len(self.labels)
        return metrics, Calibration(multi_label=True, rows=metrics.rows, thresholds=thresholds)

    def _parts(self, total: Doubles) -> tuple[Doubles, Doubles, Doubles, Doubles, Doubles, Doubles]:
        """Views, in the order of `SHARES`. Histograms are of wrong tags and then of right ones."""
        labels, bins = len(self.labels), len(EDGES)
        ends = np.cumsum([2 * bins, 1, 2 * labels * bins, labels, 2])
        histogram, due, histograms, each_due, rows, loss = np.split(total, ends)
        return histogram.reshape(2, bins), due, histograms.reshape(2, labels, bins), each_due, rows, loss


def _outcomes(given: Doubles, due: Doubles, of_bin: float, of_due: float, gain: float) -> Outcomes:
    """`given` is the histograms from the threshold up."""
    of_sum = of_bin * math.sqrt(given.shape[-1])
    counts, deviations = np.array([*given.sum(axis=-1), due]), np.array([of_sum, of_sum, of_due])
    wrong, right, all_due = Noisy.apart(gain * counts, gain * deviations)
    return right, right + wrong, all_due
