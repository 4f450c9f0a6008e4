"""The validation sum of a model of tags, from which come its calibration, thresholds and scores.

For each tag it has two histograms of logits: of the rows that have the tag, and of all other rows, whoever
holds them. The rows that are known to lack a tag are counted only over all tags together, since a count
for one tag would be its annotators' alone. One more histogram has each row's highest logit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from fedp2p.model import Doubles, Floats
from fedp2p.tasks.classifier.scores.calibration import SHARPNESSES, Calibration, sigmoid
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.scores.profile import ScoreProfile
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.tags.metrics import tag_metrics

TAIL = np.array([7, 8, 10, 12, 16, 22, 30])
EDGES = np.concatenate([-TAIL[::-1], np.arange(-24, 25) / 4, TAIL])  # between the bins
MIDDLES = np.concatenate([[-40], (EDGES[1:] + EDGES[:-1]) / 2, [40]])
BINS = len(MIDDLES)
SHIFTS = np.arange(-32, 33) / 8
STRAYING_COST = 2.0  # in summed loss, of a shift by 1 or a doubled sharpness, so that few rows move little
SHARED_ROWS = 30  # a tag with this many validation rows has as much say in its threshold as all tags have
FULLY_ANNOTATED = 0.9999  # of the rows, as sums are rounded


@dataclass(frozen=True)
class TagTally:
    labels: tuple[str, ...]

    @property
    def size(self) -> int:
        return (2 * BINS + 1) * len(self.labels) + 2 * BINS + 1

    def count(self, truth: Truth, outputs_for: Callable[[slice], Floats]) -> Doubles:
        total = np.zeros(self.size)
        histograms, annotated, negatives, best, rows = self._parts(total)
        for block in truth.blocks():
            logits, (present, known) = outputs_for(block)[:, :-1], truth.marks(block)
            bins = np.searchsorted(EDGES, logits, side="right")
            cells = (present * len(self.labels) + np.arange(len(self.labels))) * BINS + bins
            histograms += np.bincount(cells.ravel(), minlength=histograms.size).reshape(histograms.shape)
            annotated += known.sum(axis=0)
            negatives += np.bincount(bins[known & ~present], minlength=BINS)
            best += np.bincount(bins.max(axis=1), minlength=BINS)
            rows += len(logits)
        return total

    def rows_in(self, term: Doubles) -> float:
        histograms, annotated, negatives, best, (rows,) = self._parts(term)
        claims = rows, annotated.max(), histograms.sum(axis=(0, 2)).max(), negatives.sum() / len(self.labels)
        return float(max(*claims, best.sum()) if term.min() >= 0 else np.inf)

    def read(self, total: Doubles, round_number: int) -> tuple[Metrics, Calibration] | None:
        (untagged, tagged), annotated, negatives, best, (rows,) = self._parts(total.clip(0))
        if rows < 0.5:
            return None
        sharpness, shift, loss = _platt(tagged.sum(axis=0), negatives)
        chances = sigmoid(sharpness * MIDDLES + shift).astype(np.float64).round(4)
        lacking = _known_to_lack(untagged, negatives, (annotated / rows).clip(0, 1), chances)
        # Each is (labels, edges): the counts if a tag is given from that edge up.
        right, wrong = (np.cumsum(part[:, :0:-1], axis=1)[:, ::-1] for part in (tagged, lacking))
        due = tagged.sum(axis=1)
        scores = sigmoid(sharpness * EDGES + shift).astype(np.float64).round(4).clip(1e-4, 1 - 1e-4)
        edges, every = _best_edges(right, wrong, due, scores), np.arange(len(self.labels))
        counts = np.array([right[every, edges], (right + wrong)[every, edges], due])
        metrics = tag_metrics(counts, loss, round(rows), self.labels, round_number)
        metrics = structs.replace(metrics, profile=ScoreProfile.of_histogram(best, scores))
        thresholds = tuple(scores[edges].tolist())
        return metrics, Calibration(
            multi_label=True, rows=metrics.rows, sharpness=sharpness, shift=shift, thresholds=thresholds
        )

    def _parts(self, total: Doubles) -> tuple[Doubles, Doubles, Doubles, Doubles, Doubles]:
        """Views, so a change to one is a change to the sum."""
        labels = len(self.labels)
        ends = np.cumsum([2 * labels * BINS, labels, BINS, BINS])
        histograms, annotated, negatives, best, rows = np.split(total, ends)
        return histograms.reshape(2, labels, BINS), annotated, negatives, best, rows


def _platt(positives: Doubles, negatives: Doubles) -> tuple[float, float, float]:
    """The sharpness and shift of least loss, which all tags share, and that loss."""
    logits = SHARPNESSES[:, None, None] * MIDDLES + SHIFTS[:, None]
    loss = np.logaddexp(0, -logits) @ positives + np.logaddexp(0, logits) @ negatives
    cost = loss + STRAYING_COST * (np.log2(SHARPNESSES)[:, None] ** 2 + SHIFTS**2)
    sharpness, shift = np.unravel_index(np.argmin(cost), cost.shape)
    return float(SHARPNESSES[sharpness]), float(SHIFTS[shift]), round(float(loss[sharpness, shift]), 3)


def _known_to_lack(untagged: Doubles, negatives: Doubles, annotated: Doubles, chances: Doubles) -> Doubles:
    """Each tag's part of `negatives`: exact where all members annotate the tag, and else an estimate."""
    exact = (annotated >= FULLY_ANNOTATED)[:, None]
    lacks = np.outer(annotated, 1 - chances) + 1e-9
    likely = untagged * lacks / (lacks + 1 - annotated[:, None]) * ~exact
    rest = np.maximum(negatives - (untagged * exact).sum(axis=0), 0)
    return np.where(exact, untagged, likely * rest / np.maximum(likely.sum(axis=0), 1e-30))


def _best_edges(right: Doubles, wrong: Doubles, due: Doubles, scores: Doubles) -> NDArray[np.intp]:
    """F1 is highest where a calibrated score is half of that F1 (Lipton et al., 2014).

    That moves far less with chance than the edge at which a tag's few rows happen to score best.
    """
    own = (2 * right / np.maximum(right + wrong + due[:, None], 1)).max(axis=1)
    shared = (2 * right.sum(axis=0) / np.maximum((right + wrong).sum(axis=0) + due.sum(), 1)).max()
    expected = (due * own + SHARED_ROWS * (shared if due.any() else 1)) / (due + SHARED_ROWS)
    return np.asarray(np.abs(scores - expected[:, None] / 2).argmin(axis=1))
