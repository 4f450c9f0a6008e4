"""Scores from tallies. A tally is a sum over rows, so the tallies of several peers add up."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from fedp2p.algorithms.model import Doubles
from fedp2p.config.plan import MAX_LABELS, Label

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
MAX_ROW_LOSS = 10.0  # bounds what one row can do to a sum


class ClassScore(Struct, frozen=True):
    label: Label
    precision: Share
    recall: Share
    f1: Share
    rows: Count


class Metrics(Struct, frozen=True, kw_only=True):
    round: Count
    loss: Annotated[float, Meta(ge=0, le=MAX_ROW_LOSS)]
    accuracy: Share
    macro_f1: Share
    majority_accuracy: Share
    majority_macro_f1: Share
    rows: Count
    classes: Annotated[tuple[ClassScore, ...], Meta(max_length=MAX_LABELS)] = ()
    confusion: tuple[tuple[Count, ...], ...] = ()  # [true label][predicted label]


def tally_size(labels: int) -> int:
    return labels * labels + 1


def tally(probabilities: NDArray[np.floating], truth: NDArray[np.integer]) -> Doubles:
    """The confusion counts, flat, then the summed loss. `probabilities` is (rows, labels)."""
    rows, labels = probabilities.shape
    confusion = np.bincount(truth * labels + probabilities.argmax(axis=1), minlength=labels * labels)
    losses = -np.log(np.maximum(probabilities[np.arange(rows), truth], np.exp(-MAX_ROW_LOSS)))
    return np.append(confusion.astype(np.float64), losses.sum(dtype=np.float64))


def metrics_from(counts: Doubles, labels: tuple[str, ...], round_number: int) -> Metrics | None:
    """None if the tally covers no row. Counts that carry noise are rounded to whole rows."""
    confusion = np.rint(counts[:-1]).clip(0, 2**32).reshape(len(labels), len(labels))
    rows = confusion.sum()
    if rows == 0:
        return None
    true, predicted, right = confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()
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
            ClassScore(label, float(precision[k]), float(recall[k]), float(f1[k]), int(true[k]))
            for k, label in enumerate(labels)
        ),
        confusion=tuple(tuple(int(count) for count in row) for row in confusion),
    )


def metrics_of(
    probabilities: NDArray[np.floating], answers: tuple[str, ...], truth: Sequence[str], round_number: int
) -> Metrics:
    """Score at least one row. A row whose label is none of the model's `answers` counts as wrong."""
    labels = (*answers, *sorted(set(truth) - set(answers)))
    index = {label: position for position, label in enumerate(labels)}
    widened = np.pad(probabilities, [(0, 0), (0, len(labels) - len(answers))])
    metrics = metrics_from(tally(widened, np.array([index[label] for label in truth])), labels, round_number)
    assert metrics is not None
    return metrics
