"""A model's scores against rows that are at hand, whether a text has one label or several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedp2p.data.spelling import as_spelt_in
from fedp2p.model import Doubles
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.gain import Comparison, Flattery, ScoredOn, gain_of
from fedp2p.tasks.classifier.scores.metrics import Metrics, Scoresheet
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.tags.metrics import TagSheet

Sheet = Scoresheet | TagSheet


def sheet_for(
    labels: tuple[str, ...],
    calibration: Calibration,
    tags: Sequence[Sequence[str]],
    annotated: Sequence[bool],
) -> Sheet:
    if calibration.multi_label:
        return TagSheet(labels, calibration, tags, annotated)
    return Scoresheet.of(labels, [label for (label,) in tags])


@dataclass(frozen=True)
class Contender:
    truth: Truth  # in its labels
    calibration: Calibration


class Contest:
    """Takes two models' scores for the same rows, a block at a time. Each chooses among all its labels."""

    def __init__(self, alone: Contender, served: Contender) -> None:
        self._contenders = alone, served
        self._sheets = [
            sheet_for(one.truth.labels, one.calibration, one.truth.tags, one.truth.annotated)
            for one in self._contenders
        ]
        self._mistakes, self._chances = np.zeros((2, 2, len(alone.truth)))

    def add(self, block: slice, *scores: NDArray[np.floating]) -> None:
        for side, (one, sheet) in enumerate(zip(self._contenders, self._sheets, strict=True)):
            sheet.add(scores[side])
            present, known = one.truth.marks(block)
            given = one.calibration.chosen(scores[side]) & known
            self._chances[side, block] = given.sum(axis=1) + [len(set(row)) for row in one.truth.tags[block]]
            self._mistakes[side, block] = self._chances[side, block] - 2 * (given & present).sum(axis=1)

    def comparison(
        self, scored_on: ScoredOn, own: tuple[str, ...], federation: Metrics | None, flattery: Flattery
    ) -> Comparison:
        """`own` are the member's labels, and `federation` the shared model's validation scores."""
        served = self._contenders[1]
        held = set(as_spelt_in(served.truth.labels, own).values())
        new, has_tags = (
            [one for one in served.truth.labels if one not in held],
            served.calibration.multi_label,
        )
        return Comparison(
            scored_on=scored_on,
            alone=self._sheets[0].metrics(0),
            shared=self._sheets[1].metrics(federation.round if federation else 0),
            labels_alone=own,
            gain=gain_of(self._mistakes, self._chances, has_tags, len(own), new, federation, flattery),
        )


def doubts(
    scores: NDArray[np.floating],
    labels: tuple[str, ...],
    calibration: Calibration,
    tags: Sequence[Sequence[str]],
    annotated: Sequence[bool],
) -> Doubles:
    """For each row, from 0 to 1: how likely its labels are to be wrong. A label that the model lacks gives 1.

    A model that was trained on a wrong label still leans to the rows around it, so a low score for a
    row's own label finds mistakes better than a high score for another. A strange text is no mistake.
    """
    present, known = Truth(labels, tags, annotated).marks()
    if calibration.multi_label:
        # A tag at its threshold is in even doubt, wherever that threshold is.
        thresholds = calibration.thresholds_for(len(labels)).astype(np.float64)
        for_it, against = scores * (1 - thresholds), (1 - scores) * thresholds
        doubt = (np.where(present, against, for_it) / np.maximum(for_it + against, 1e-30) * known).max(axis=1)
    else:
        doubt = 1 - (scores * present).sum(axis=1, dtype=np.float64) / np.maximum(scores.sum(axis=1), 1e-30)
    has_unknown = present.sum(axis=1) < [len(set(row)) for row in tags]
    return np.where(has_unknown, 1.0, doubt.clip(0, 1))
