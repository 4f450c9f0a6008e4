"""The validation sum of a model of tags under `--epsilon`, where one row may move it only so far.

A row counts with its few likeliest tags, and as many of its true ones. The sum gives one threshold for
all tags: that at which as many tags are given as are due. The scores are left as they are.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedp2p.algorithms.calibration import Calibration, sigmoid
from fedp2p.algorithms.metrics import MAX_ROW_LOSS, Metrics
from fedp2p.algorithms.model import Doubles, Floats
from fedp2p.algorithms.tags.metrics import summed_loss, tag_metrics
from fedp2p.algorithms.tags.truth import Truth

TAGS_PER_ROW = 4
EDGES = np.array([-4, -3, -2.5, -2, -1.5, -1, -0.5, 0, 1])  # each is the floor of a bin
# The parts' shares of the budget: histograms and tags due, for all tags and for each; the rows; their loss.
SHARES = (0.45, 0.1, 0.3, 0.1, 0.025, 0.025)


@dataclass(frozen=True)
class NoisyTagTally:
    labels: tuple[str, ...]

    @property
    def size(self) -> int:
        return (2 * len(EDGES) + 1) * (len(self.labels) + 1) + 2

    def count(self, truth: Truth, outputs_for: Callable[[slice], Floats]) -> Doubles:
        total = np.zeros(self.size)
        histogram, due, histograms, each_due, rows, loss = self._parts(total)
        for block in truth.blocks():
            logits, (present, known) = outputs_for(block)[:, :-1], truth.marks(block)
            ranks = np.argsort(np.argsort(np.where(known, -logits, np.inf), axis=1), axis=1)
            texts, tags = np.nonzero((ranks < TAGS_PER_ROW) & known & (logits >= EDGES[0]))
            bins = np.searchsorted(EDGES, logits[texts, tags], side="right") - 1
            np.add.at(histograms, (present[texts, tags].astype(np.intp), tags, bins), 1)
            each_due += (present & (np.cumsum(present, axis=1) <= TAGS_PER_ROW)).sum(axis=0)
            rows += len(logits)
            loss += summed_loss(sigmoid(logits), present, known)
        histogram += histograms.sum(axis=1)
        due += each_due.sum()
        return total

    def for_noise(self, counts: Doubles) -> tuple[Doubles, Doubles]:
        """The counts, and units in which one row moves them by at most 1 in L2."""
        units, spread_out = np.zeros(self.size), math.sqrt(TAGS_PER_ROW)
        moves = TAGS_PER_ROW, TAGS_PER_ROW, spread_out, spread_out, 1, MAX_ROW_LOSS
        for part, move, share in zip(self._parts(units), moves, SHARES, strict=True):
            part += move / math.sqrt(share)
        return counts, units

    def read(self, total: Doubles, round_number: int) -> tuple[Metrics, Calibration] | None:
        histogram, (due,), histograms, each_due, (rows,), (loss,) = self._parts(total)
        if rows < 0.5:
            return None
        edge = int(np.abs(np.cumsum(histogram.sum(axis=0)[::-1])[::-1] - due).argmin())
        wrong, right = histogram[:, edge:].sum(axis=1)
        each_wrong, each_right = histograms[:, :, edge:].sum(axis=2)
        counts = np.array([each_right, each_right + each_wrong, each_due])
        totals = np.array([right, right + wrong, due])
        metrics = tag_metrics(counts, totals, loss, round(rows), self.labels, round_number)
        thresholds = (round(float(sigmoid(EDGES)[edge]), 3),) * len(self.labels)
        return metrics, Calibration(multi_label=True, rows=metrics.rows, thresholds=thresholds)

    def _parts(self, total: Doubles) -> tuple[Doubles, Doubles, Doubles, Doubles, Doubles, Doubles]:
        """Views, in the order of `SHARES`. Histograms are of wrong tags and then of right ones."""
        labels, bins = len(self.labels), len(EDGES)
        ends = np.cumsum([2 * bins, 1, 2 * labels * bins, labels, 1])
        histogram, due, histograms, each_due, rows, loss = np.split(total, ends)
        return histogram.reshape(2, bins), due, histograms.reshape(2, labels, bins), each_due, rows, loss
