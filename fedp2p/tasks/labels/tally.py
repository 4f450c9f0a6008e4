"""What members count of a model's raw outputs for one label a text, and the scores that the sum gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from fedp2p.model import Doubles, Floats
from fedp2p.tasks.classifier.scores import metrics
from fedp2p.tasks.classifier.scores.calibration import Calibration, softmax
from fedp2p.tasks.classifier.scores.metrics import Metrics, Scoresheet
from fedp2p.tasks.classifier.scores.noisy_scores import Noisy, noisy_metrics
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.labels import confidence

# The parts' shares of the validation rows' privacy budget: all rows, each label's, the loss, calibration.
SHARES = np.array([9, 8, 3, 10]) / 30


@dataclass(frozen=True)
class LabelTally:
    """A `metrics` tally, then a `confidence` one."""

    labels: tuple[str, ...]

    @property
    def size(self) -> int:
        return self._split + confidence.SIZE

    @property
    def _split(self) -> int:
        return metrics.tally_size(len(self.labels))

    def count(self, truth: Truth, outputs_for: Callable[[slice], Floats]) -> Doubles:
        answers = truth.answers()
        sheet, sureness = Scoresheet(self.labels, answers), np.zeros(confidence.SIZE)
        for block in truth.blocks():
            outputs = outputs_for(block)
            sheet.add(softmax(outputs[:, :-1]))
            sureness += confidence.tally(outputs, answers[block])
        return np.append(sheet.tally(), sureness)

    def rows_in(self, term: Doubles) -> float:
        """The most rows that a term speaks for. Infinite if no rows could give it."""
        scores, sureness = np.split(term, [self._split])
        rows = float(metrics.rows_in(scores, len(self.labels))) if scores.min() >= 0 else math.inf
        return max(rows, confidence.rows_in(sureness))

    def read(self, total: Doubles, round_number: int) -> tuple[Metrics, Calibration] | None:
        """None if the sum covers no row."""
        scores = metrics.metrics_from(total[: self._split], self.labels, round_number)
        if scores is None:
            return None
        sureness = total[self._split :]
        calibration, routes = confidence.fitted(sureness, scores.rows, scores.accuracy)
        loss, profile = confidence.loss(sureness, calibration), confidence.profile(sureness, calibration)
        return structs.replace(scores, loss=loss, routing=routes, profile=profile), calibration


@dataclass(frozen=True)
class NoisyLabelTally:
    """Under `--epsilon`: right and wrong rows, `metrics.by_label`, the loss, and a `confidence` tally.

    Accuracy has its own two counts, so its margin doesn't grow with the labels. Noise would make up
    confusions and routes, so it has neither.
    """

    labels: tuple[str, ...]

    @property
    def size(self) -> int:
        return len(self._units())

    def count(self, truth: Truth, outputs_for: Callable[[slice], Floats]) -> Doubles:
        """The whole tally, which `for_noise` makes smaller."""
        return LabelTally(self.labels).count(truth, outputs_for)

    def for_noise(self, counts: Doubles) -> tuple[Doubles, Doubles]:
        """What is sent of the counts, and units in which one row moves that by at most 1 in L2."""
        scores, sureness = np.split(counts, [-confidence.SIZE])
        each = metrics.by_label(scores, len(self.labels))
        parts = each[:2].sum(axis=1), each.ravel(), scores[-1:], confidence.for_noise(sureness)
        return np.concatenate(parts), self._units()

    def read(
        self, total: Doubles, round_number: int, noise: float = 0.0
    ) -> tuple[Metrics, Calibration] | None:
        """`noise` is the sum's deviation, in its units. None if no rows show."""
        ends, deviations = np.cumsum([2, 3 * len(self.labels), 1]), noise * self._units()
        pooled, each, loss, sureness = np.split(total, ends)
        of_pooled, of_each, of_loss, of_sureness = np.split(deviations, ends)
        all_right, all_wrong = Noisy.apart(pooled, of_pooled)
        right, missed, taken = Noisy.apart(each.reshape(3, -1), of_each[:: len(self.labels)])
        rows = all_right + all_wrong
        scores = noisy_metrics(
            (right, right + taken, right + missed),
            (all_right, rows, rows),
            rows,
            Noisy(loss[0], of_loss),
            self.labels,
            round_number,
            multi_label=False,
        )
        if scores is None:
            return None
        return scores, confidence.fitted(sureness, scores.rows, scores.accuracy, of_sureness[-1])[0]

    def _units(self) -> Doubles:
        each = np.sqrt(np.repeat([1, 2, 2], len(self.labels)))  # a mistake counts for two labels
        moves = np.ones(2), each, np.array([metrics.MAX_ROW_LOSS]), confidence.NOISY_UNITS
        return np.concatenate([move / math.sqrt(share) for move, share in zip(moves, SHARES, strict=True)])
