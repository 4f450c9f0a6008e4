"""What a member gains by joining: on the labels that it has, and in labels that it lacks.

A model fitted alone has only its member's labels to choose from, which is easier on that member's rows and
hopeless on others. So both models choose among those labels, and the rest are reported apart.
"""

import math
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.truth import Truth

DEVIATIONS = 1.96  # for a margin of 95%


class Gain(Struct, frozen=True, kw_only=True):
    measure: Literal["accuracy", "micro-F1"]
    rows: int  # that both models were scored on
    alone: float
    shared: float
    margin: float  # a smaller difference may be chance
    new_labels: tuple[str, ...]  # that only the shared model can answer
    new_labels_f1: float | None  # their mean, over the federation's validation rows
    summary: str


class Contest:
    """Takes both models' scores a block of rows at a time."""

    def __init__(self, truth: Truth, own: frozenset[str], alone: Calibration, shared: Calibration) -> None:
        self._truth = truth
        self._is_own = np.array([label in own for label in truth.labels])
        self._calibrations = alone, shared
        self._rows = self._squared_differences = 0
        self._mistakes, self._chances = np.zeros(2), np.zeros(2)

    def add(self, block: slice, alone: NDArray[np.floating], shared: NDArray[np.floating]) -> None:
        present, known = (marks & self._is_own for marks in self._truth.marks(block))
        counted = (known if self._calibrations[0].multi_label else present).any(axis=1)
        given = np.array(
            [
                calibration.chosen(np.where(self._is_own, scores, -1)) & known
                for calibration, scores in zip(self._calibrations, (alone, shared), strict=True)
            ]
        )[:, counted]
        # With one label a text, a mistake is both a miss and a false alarm, so micro-F1 is the accuracy.
        mistakes = (given != present[counted]).sum(axis=2)  # (models, rows)
        self._rows += int(counted.sum())
        self._mistakes += mistakes.sum(axis=1)
        self._chances += given.sum(axis=(1, 2)) + present.sum()
        self._squared_differences += int(((mistakes[0] - mistakes[1]) ** 2).sum())

    def gain(self, federation: Metrics | None) -> Gain | None:
        """`federation` is the shared model's validation scores. None if no row has this member's labels."""
        if not self._chances.all():
            return None
        multi_label = self._calibrations[0].multi_label
        measure: Literal["accuracy", "micro-F1"] = "micro-F1" if multi_label else "accuracy"
        alone, shared = (1 - self._mistakes / self._chances).tolist()
        one_more = 1 if multi_label else 4  # so that a few rows on which both agree prove nothing
        margin = min(1.0, DEVIATIONS * math.sqrt(self._squared_differences + one_more) / self._chances.mean())
        new = tuple(label for label, own in zip(self._truth.labels, self._is_own, strict=True) if not own)
        lacked = set(new)
        exact = federation.classes if federation and not federation.margins else ()
        scores = [one.f1 for one in exact if one.rows and one.label in lacked]
        f1 = sum(scores) / len(scores) if scores else None
        if len(new) == len(self._is_own) - 1 and not multi_label:
            own = "Alone, this peer could answer only its one label."
        else:
            own = _on_own_labels(measure, alone, shared, margin, self._rows)
        return Gain(
            measure=measure,
            rows=self._rows,
            alone=alone,
            shared=shared,
            margin=float(margin),
            new_labels=new,
            new_labels_f1=f1,
            summary=own + _on_new_labels(len(new), f1),
        )


def _on_own_labels(measure: str, alone: float, shared: float, margin: float, rows: int) -> str:
    verdict = "a gain" if shared > alone else "a loss"
    verdict = verdict if abs(shared - alone) > margin else "no clear difference"
    return (
        f"On this peer's own labels, the shared model has {shared:.1%} {measure}, and a head solved alone "
        f"has {alone:.1%}. Over {rows:,} row{'s' * (rows != 1)}, that is {verdict}."
    )


def _on_new_labels(count: int, f1: float | None) -> str:
    if not count:
        return ""
    score = "" if f1 is None else f", with a mean F1 of {f1:.1%} on the members' validation rows"
    return f" The shared model also answers {count:,} label{'s' * (count != 1)} that this peer lacks{score}."
