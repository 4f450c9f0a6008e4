"""Scores from tallies. A tally is a sum over rows, so the tallies of several peers add up.

Up to `FEW_LABELS`, a tally is the confusion matrix, flat. Beyond that it is three counts for each label
(its rows that were right, its rows that were missed, and other rows taken for it), then a sketch of the
mistaken pairs. The summed loss comes last in both.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct, structs
from numpy.typing import NDArray

from fedp2p.config.plan import FEW_LABELS, MAX_LABELS, Label
from fedp2p.data.spelling import as_spelt_in
from fedp2p.model import Doubles
from fedp2p.protocol.state.scores import Count, Scores
from fedp2p.tasks.classifier.lists import MOST_COMPARED
from fedp2p.tasks.classifier.scores import pair_sketch, routing
from fedp2p.tasks.classifier.scores.pair_sketch import Counts
from fedp2p.tasks.classifier.scores.profile import STRANGE_BELOW, ScoreProfile
from fedp2p.tasks.classifier.scores.routing import Route, Share

MAX_ROW_LOSS = 10.0  # bounds what one row can do to a sum
LISTED_CONFUSIONS = 20
WIDEST_MARGIN = 0.2  # a score with a wider one is withheld, and decides nothing
CLEAR_GAP = 0.05  # in a score
CLEAR_LOSS_GAP = 0.06
MOST_CHANCE = 0.025
BLOCK_PROBABILITIES = 2**23  # in memory at once


class ClassScore(Struct, frozen=True, omit_defaults=True):
    label: Label
    precision: Share
    recall: Share
    f1: Share
    rows: Count
    margin: Share = 0.0  # under `--epsilon`, the widest of the three scores' margins


class Confusion(Struct, frozen=True):
    true: Label
    predicted: Label
    rows: Count


class Margins(Struct, frozen=True, kw_only=True):
    """How far the noise of `--epsilon` may have moved each figure. The defaults vouch for none."""

    rows: Count
    loss: Annotated[float, Meta(ge=0, le=MAX_ROW_LOSS)] = MAX_ROW_LOSS
    accuracy: Share = 1.0
    macro_f1: Share = 1.0
    micro_f1: Share = 1.0
    majority_accuracy: Share = 1.0
    majority_macro_f1: Share = 1.0

    @property
    def majority_micro_f1(self) -> float:
        return 2 * self.majority_accuracy


class Metrics(Scores, frozen=True, kw_only=True):
    loss: Annotated[float, Meta(ge=0, le=MAX_ROW_LOSS)]
    accuracy: Share
    macro_f1: Share
    majority_accuracy: Share
    majority_macro_f1: Share
    # A test file may have as many labels again that the model lacks.
    classes: Annotated[tuple[ClassScore, ...], Meta(max_length=2 * MAX_LABELS)] = ()
    confusion: tuple[tuple[Count, ...], ...] = ()  # [true label][predicted label], up to FEW_LABELS
    commonest_confusions: Annotated[tuple[Confusion, ...], Meta(max_length=LISTED_CONFUSIONS)] = ()
    crossings: Annotated[tuple[tuple[Count, ...], ...], Meta(max_length=MOST_COMPARED)] = ()  # of lists
    micro_f1: Share | None = None  # only where a text may have several labels
    routing: Annotated[tuple[Route, ...], Meta(max_length=8)] = ()  # for the targets that can be reached
    calibration_error: Share | None = None  # only of rows that are at hand
    of_spans: bool = False  # then entities are counted as tags are, and the baseline finds none
    profile: ScoreProfile | None = None  # none under noise, and from earlier releases
    margins: Margins | None = None  # only of counts that carry noise

    @property
    def majority_micro_f1(self) -> float:
        """For tags, accuracy is the share of right ones among those given or due, from which F1 follows."""
        return 2 * self.majority_accuracy / (1 + self.majority_accuracy)

    @property
    def headline(self) -> tuple[str, str]:
        """The field that people are shown first, and its name."""
        return ("accuracy", "accuracy") if self.micro_f1 is None else ("micro_f1", "micro-F1")

    def margin(self, figure: str) -> float:
        return float(getattr(self.margins, figure, 0))

    def withholds(self, figure: str) -> bool:
        """Whether noise swamps it."""
        return self.margin(figure) > WIDEST_MARGIN if figure != "rows" else self.margin(figure) >= self.rows

    def stated(self, figure: str) -> str:
        """A share or the rows, as people are shown it."""
        value, margin = getattr(self, figure), self.margin(figure)
        if self.withholds(figure):
            return "an unknown number of" if figure == "rows" else "withheld"
        if figure == "rows":
            return f"{value:,}" + f" ± {margin:,.0f}" * bool(margin)
        return f"{value:.1%}" + f" ± {math.ceil(1000 * margin) / 10}" * bool(margin)

    def brief(self) -> Self:
        return structs.replace(
            self, classes=(), confusion=(), commonest_confusions=(), crossings=(), routing=(), profile=None
        )

    def for_a_record(self) -> Self:
        return structs.replace(self, confusion=())

    @property
    def quality(self) -> float:
        """Loss is no guide, as a solved head is often right but too sure."""
        return self.accuracy + self.macro_f1

    @property
    def chance(self) -> float:
        return 2 * min(MOST_CHANCE, math.sqrt(self.accuracy * (1 - self.accuracy) / max(1, self.rows)))

    def is_clearly_worse(self, rival: Self) -> bool:
        """Macro-F1 counts beside loss, since a model can neglect a rare label at little cost in loss."""
        loss_gap = (self.loss - rival.loss) / self.widening
        f1_gap = (rival.macro_f1 - self.macro_f1) / self.widening
        accuracy_gap = (rival.accuracy - self.accuracy) / self.widening
        if self.of_spans:  # a kind with one entity moves the macro-F1 by points
            f1_gap = min(f1_gap, accuracy_gap)
        if loss_gap > 0 and f1_gap > 0 and (loss_gap > CLEAR_LOSS_GAP or f1_gap > CLEAR_GAP):
            return True
        # A new label raises macro-F1 even if the old ones are lost, so a wide gap in accuracy decides alone.
        return min(f1_gap, accuracy_gap) > CLEAR_GAP or accuracy_gap > 2 * CLEAR_GAP

    @staticmethod
    def of(scores: Scores | None) -> "Metrics | None":
        """None for another task's."""
        return scores if isinstance(scores, Metrics) else None


class Scoresheet:
    """Takes a model's probabilities a block of rows at a time, and keeps one answer for each row."""

    def __init__(self, labels: tuple[str, ...], truth: NDArray[np.integer]) -> None:
        self.labels = labels
        self._truth = truth.astype(np.int64)
        self._answers = np.zeros_like(self._truth)
        self._scores = np.zeros(len(truth))
        self._loss = 0.0
        self._done = self._strange = 0

    @classmethod
    def of(cls, answers: tuple[str, ...], truth: Sequence[str]) -> "Scoresheet":
        """A row whose label is none of the model's `answers` counts as wrong."""
        spelt = as_spelt_in(answers, truth)
        labels = (*answers, *sorted(set(truth) - spelt.keys()))
        places = {label: place for place, label in enumerate(labels)}
        return cls(labels, np.array([places[spelt.get(label, label)] for label in truth], np.int64))

    def blocks(self) -> list[slice]:
        rows = BLOCK_PROBABILITIES // len(self.labels)
        return [slice(start, start + rows) for start in range(0, len(self._truth), rows)]

    def add(self, probabilities: NDArray[np.floating]) -> None:
        """Those of the next rows, as (rows, the model's labels)."""
        block = slice(self._done, self._done + len(probabilities))
        self._answers[block] = probabilities.argmax(axis=1)
        self._scores[block] = probabilities.max(axis=1)
        self._strange += int((probabilities.sum(axis=1) < STRANGE_BELOW).sum())
        self._loss += _summed_loss(probabilities, self._truth[block])
        self._done = block.stop

    def tally(self) -> Doubles:
        return _tally(self._truth, self._answers, self._loss, len(self.labels))

    def wrong(self) -> NDArray[np.bool_]:
        return np.asarray(self._truth != self._answers)

    def mistakes(self) -> Counts:
        return _mistakes(self._truth, self._answers, len(self.labels))

    def metrics(self, round_number: int) -> Metrics:
        """Of at least one row. The rows are at hand, so no confusion has to be read from a sketch."""
        counts = np.append(_counts(self._truth, self._answers, len(self.labels)), self._loss)
        metrics = metrics_from(counts, self.labels, round_number)
        assert metrics is not None
        right, floors = ~self.wrong(), routing.FINE_SCORES
        return structs.replace(
            metrics,
            commonest_confusions=commonest(self.mistakes(), self.labels),
            routing=routing.routes(routing.histogram(self._scores, right, floors), floors),
            calibration_error=routing.calibration_error(self._scores, right),
            profile=ScoreProfile.of(self._scores, self._strange),
        )


def tally_size(labels: int) -> int:
    if labels <= FEW_LABELS:
        return labels * labels + 1
    return 3 * labels + pair_sketch.SIZE + 1


def tally(probabilities: NDArray[np.floating], truth: NDArray[np.integer]) -> Doubles:
    """`probabilities` is (rows, labels)."""
    loss = _summed_loss(probabilities, truth)
    return _tally(truth.astype(np.int64), probabilities.argmax(axis=1), loss, probabilities.shape[1])


def by_label(counts: Doubles, labels: int) -> Doubles:
    """(3, labels), from a tally: a label's rows that were right, those missed, and others taken for it."""
    if labels > FEW_LABELS:
        return counts[: 3 * labels].reshape(3, labels)
    matrix = counts[:-1].reshape(labels, labels)
    right = matrix.diagonal()
    return np.array([right, matrix.sum(axis=1) - right, matrix.sum(axis=0) - right])


def rows_in(tallies: Doubles, labels: int) -> Doubles:
    """The most rows that each tally along the last axis speaks for."""
    if labels <= FEW_LABELS:
        return np.asarray(tallies[..., :-1].sum(axis=-1))
    right, missed, taken = (part.sum(axis=-1) for part in np.split(tallies[..., : 3 * labels], 3, axis=-1))
    sketched = pair_sketch.rows_in(tallies[..., 3 * labels : -1])
    return np.asarray(right + np.max([missed, taken, sketched], axis=0))


def metrics_from(counts: Doubles, labels: tuple[str, ...], round_number: int) -> Metrics | None:
    """None if the tally covers no row."""
    size = len(labels)
    right, missed, taken = _whole(by_label(counts, size))
    true, predicted = right + missed, right + taken
    if size <= FEW_LABELS:
        matrix = _whole(counts[:-1]).reshape(size, size)
        mistakes = mistakes_in(matrix)
    else:
        matrix, sketch = np.zeros((0, 0), np.int64), counts[3 * size : -1]
        mistakes = pair_sketch.pairs_in(sketch, size) if sketch.size else np.zeros((0, 3), np.int64)
    if not (rows := true.sum()):
        return None
    present = true + predicted > 0
    f1 = 2 * right / np.maximum(true + predicted, 1)
    precision, recall = right / np.maximum(predicted, 1), right / np.maximum(true, 1)
    majority = true.max() / rows
    return Metrics(
        round=round_number,
        loss=float(np.clip(counts[-1] / rows, 0, MAX_ROW_LOSS)),
        accuracy=float(right.sum() / rows),
        macro_f1=float(f1[present].mean()),
        majority_accuracy=float(majority),
        majority_macro_f1=float(2 * majority / (1 + majority) / np.count_nonzero(true)),
        rows=int(rows),
        classes=tuple(
            map(ClassScore, labels, precision.tolist(), recall.tolist(), f1.tolist(), true.tolist())
        ),
        confusion=tuple(map(tuple, matrix.tolist())),
        commonest_confusions=commonest(mistakes, labels),
    )


def metrics_of(
    probabilities: NDArray[np.floating], answers: tuple[str, ...], truth: Sequence[str], round_number: int
) -> Metrics:
    sheet = Scoresheet.of(answers, truth)
    sheet.add(probabilities)
    return sheet.metrics(round_number)


def mistakes_in(matrix: Counts) -> Counts:
    """A row of (true, predicted, rows) for each pair of different labels that has rows."""
    pairs = np.column_stack([np.argwhere(matrix), matrix[matrix != 0]])
    return np.asarray(pairs[pairs[:, 0] != pairs[:, 1]])


def commonest(mistakes: Counts, labels: Sequence[str]) -> tuple[Confusion, ...]:
    listed = _by_rows(mistakes)[:LISTED_CONFUSIONS].tolist()
    return tuple(Confusion(labels[truth], labels[answer], rows) for truth, answer, rows in listed)


def _tally(truth: Counts, answers: Counts, loss: float, labels: int) -> Doubles:
    counts = _counts(truth, answers, labels).astype(np.float64)
    if labels > FEW_LABELS:
        counts = np.append(counts, pair_sketch.sketch(_by_rows(_mistakes(truth, answers, labels))))
    return np.append(counts, loss)


def _counts(truth: Counts, answers: Counts, labels: int) -> Counts:
    if labels <= FEW_LABELS:
        return np.bincount(truth * labels + answers, minlength=labels * labels)
    wrong = truth != answers
    parts = truth[~wrong], truth[wrong], answers[wrong]
    return np.concatenate([np.bincount(part, minlength=labels) for part in parts])


def _mistakes(truth: Counts, answers: Counts, labels: int) -> Counts:
    pairs, rows = np.unique((truth * labels + answers)[truth != answers], return_counts=True)
    return np.column_stack([*np.divmod(pairs, labels), rows])


def _by_rows(mistakes: Counts) -> Counts:
    truth, answer, rows = mistakes.T
    return np.asarray(mistakes[np.lexsort([answer, truth, -rows])])


def _summed_loss(probabilities: NDArray[np.floating], truth: NDArray[np.integer]) -> float:
    known = np.flatnonzero(truth < probabilities.shape[1])
    chances = np.zeros(len(truth))
    chances[known] = probabilities[known, truth[known]]
    return float(-np.log(np.maximum(chances, np.exp(-MAX_ROW_LOSS))).sum())


def _whole(counts: Doubles) -> Counts:
    return np.rint(counts).clip(0, 2**32).astype(np.int64)
