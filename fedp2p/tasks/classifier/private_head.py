"""The sums of private training. Adding or removing a row, or a person's rows, moves each by at most 1 in L2.

The learner's features have a spread of about 1 on fixed, generic sentences. So the bounds here are
constants, and say nothing about anyone's rows. Noise is added by the caller.
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from fedp2p.model import Doubles
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import sigmoid, softmax
from fedp2p.tasks.classifier.truth import Marks

FEATURE_BOUND = 1.25  # times the square root of the width
FRAMED_LENGTH = 5.0  # of a typical row; the bias's input is 1, so it takes little of a row's bound
GRADIENT_BOUND = 0.25  # times that length

# A row's part of a sum is the outer product of its rows in these two, which is no longer than 1.
Parts = tuple[Doubles, Doubles]


def features_size(width: int) -> int:
    return width


def feature_parts(features: NDArray[np.floating]) -> Parts:
    exact = np.nan_to_num(features.astype(np.float64), posinf=0, neginf=0)  # (rows, width)
    return 1 / np.maximum(np.linalg.norm(exact, axis=1), _feature_bound(exact.shape[1]))[:, None], exact


def gradient_parts(model: Classifier, features: NDArray[np.floating], present: Marks, known: Marks) -> Parts:
    """Of the head, clipped and in units of the bound. The rows' labels come as their `Truth.marks`."""
    framed = (features.astype(np.float64) - model.feature_scaling[0]) * model.feature_scaling[1]
    inputs = np.column_stack([np.nan_to_num(framed, posinf=0, neginf=0), np.ones(len(framed))])
    logits = inputs @ model.head.T
    errors = (sigmoid(logits) - present) * known if model.multi_label else softmax(logits) - present
    errors = errors.astype(np.float64)
    lengths = np.linalg.norm(errors, axis=1) * np.linalg.norm(inputs, axis=1)
    bound = GRADIENT_BOUND * np.hypot(np.linalg.norm(model.feature_scaling[1]), 1)
    return errors / np.maximum(lengths, bound)[:, None], inputs


def clipped_sum(
    blocks: Iterable[tuple[Parts, NDArray[np.integer]]], size: int, mean: bool = False
) -> Doubles:
    """Flat. Each block has some rows' parts, and numbers for their people, whose rows are adjacent.

    A person's parts are added up and shortened to length 1, or else give their `mean`.
    """
    total, pending = np.zeros(size), np.zeros(size)  # a person's rows may go on in the next block
    person, rows = -1, 0

    def settle() -> None:
        total[:] += pending / max(1, rows if mean else np.linalg.norm(pending))
        pending[:] = 0

    for (left, right), people in blocks:
        numbers, starts, counts = np.unique(people, return_index=True, return_counts=True)
        is_single = counts == 1
        is_single[[0, -1]] = False
        total += (left[starts[is_single]].T @ right[starts[is_single]]).ravel()
        for number, start, count in zip(*(one[~is_single] for one in (numbers, starts, counts)), strict=True):
            if number != person:
                settle()
                person, rows = number, 0
            pending += (left[start : start + count].T @ right[start : start + count]).ravel()
            rows += count
    settle()
    return total


def solve(model: Classifier, noisy_sum: Doubles, rows: int) -> Classifier:
    """The model with its frame centred on the rows, and a blank head. The same bits on every machine."""
    width = model.shape.width
    if noisy_sum.shape != (features_size(width),) or not np.isfinite(noisy_sum).all() or rows < 1:
        raise ValueError("the sum of features is unusable")
    mean = noisy_sum / rows
    # The true mean is no longer than 1. Where noise makes it so, trust it less.
    mean *= _feature_bound(width) / max(1.0, math.fsum(mean * mean))
    frame = np.stack([mean, np.full(width, FRAMED_LENGTH / math.sqrt(width))])
    blank = Classifier.blank(model.shape, model.labels, multi_label=model.multi_label)
    usual = np.stack([mean, np.ones(width)])  # no directions, as the budget has no room for a Gram matrix
    return model.with_head(blank.head, frame.astype(np.float32)).with_outlier_basis(usual.astype(np.float32))


def _feature_bound(width: int) -> float:
    return FEATURE_BOUND * math.sqrt(width)
