"""A validation sum: what members count of a model's raw outputs, and the scores and calibration it gives."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from fedp2p.algorithms import confidence, metrics
from fedp2p.algorithms.calibration import Calibration, softmax
from fedp2p.algorithms.metrics import Metrics, Scoresheet
from fedp2p.algorithms.model import Doubles, Floats, Model
from fedp2p.algorithms.tags.noisy_tally import NoisyTagTally
from fedp2p.algorithms.tags.tally import TagTally
from fedp2p.algorithms.tags.truth import Truth

CALIBRATION_SHARE = 1 / 3  # of the validation rows' privacy budget


@dataclass(frozen=True)
class LabelTally:
    """A `metrics` tally, then a `confidence` one."""

    labels: tuple[str, ...]
    noisy: bool = False

    @property
    def size(self) -> int:
        return self._split + (confidence.NOISY_SIZE if self.noisy else confidence.SIZE)

    @property
    def _split(self) -> int:
        return metrics.tally_size(len(self.labels), noisy=self.noisy)

    def count(self, truth: Truth, outputs_for: Callable[[slice], Floats]) -> Doubles:
        """The whole tally, even if `for_noise` is to make it smaller."""
        answers = truth.answers()
        sheet, sureness = Scoresheet(self.labels, answers), np.zeros(confidence.SIZE)
        for block in truth.blocks():
            outputs = outputs_for(block)
            sheet.add(softmax(outputs[:, :-1]))
            sureness += confidence.tally(outputs, answers[block])
        return np.append(sheet.tally(), sureness)

    def for_noise(self, counts: Doubles) -> tuple[Doubles, Doubles]:
        """What is sent of the counts, and units in which one row moves that by at most 1 in L2."""
        scores, score_units = metrics.for_noise(counts[: -confidence.SIZE], len(self.labels))
        sureness, units = confidence.for_noise(counts[-confidence.SIZE :])
        return np.append(scores, sureness), np.append(
            score_units / math.sqrt(1 - CALIBRATION_SHARE), units / math.sqrt(CALIBRATION_SHARE)
        )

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
        calibration, routes = confidence.fitted(total[self._split :], scores.rows, scores.accuracy)
        if self.noisy:  # noise makes up confusions that never happened
            scores = structs.replace(scores, commonest_confusions=())
        return structs.replace(scores, routing=routes), calibration


def plain_tally(model: Model) -> LabelTally | TagTally:
    return TagTally(model.labels) if model.multi_label else LabelTally(model.labels)


def noisy_tally(model: Model) -> LabelTally | NoisyTagTally:
    return NoisyTagTally(model.labels) if model.multi_label else LabelTally(model.labels, noisy=True)


def tally_for(model: Model, *, noisy: bool) -> LabelTally | TagTally | NoisyTagTally:
    return noisy_tally(model) if noisy else plain_tally(model)
