"""The sums of private training. Adding or removing a row moves each by at most 1 in L2.

The learner's features have a spread of about 1 on fixed, generic sentences. So the bounds here are
constants, and say nothing about anyone's rows. Noise is added by the caller.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fedp2p.model import Doubles
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import sigmoid, softmax
from fedp2p.tasks.classifier.truth import Marks

FEATURE_BOUND = 1.25  # times the square root of the width
FRAME_SCALE = 0.25
BASE_WIDTH = 768  # fewer features move a logit less, so they are scaled up, to at most twice
GRADIENT_BOUND = 0.5  # times the length of a typical framed row


def features_size(width: int) -> int:
    return width


def clipped_features(features: NDArray[np.floating]) -> Doubles:
    exact = np.nan_to_num(features.astype(np.float64), posinf=0, neginf=0)  # (rows, width)
    shares = 1 / np.maximum(np.linalg.norm(exact, axis=1), _feature_bound(exact.shape[1]))
    return np.asarray(shares @ exact)


def solve(model: Classifier, noisy_sum: Doubles, rows: int) -> Classifier:
    """The model with its frame centred on the rows, and a blank head."""
    width = model.shape.width
    if noisy_sum.shape != (features_size(width),) or not np.isfinite(noisy_sum).all() or rows < 1:
        raise ValueError("the sum of features is unusable")
    mean = noisy_sum / rows
    # The true mean is no longer than 1. Where noise makes it so, trust it less.
    mean *= _feature_bound(width) / max(1.0, math.fsum(mean * mean))  # the same bits everywhere
    frame = np.stack([mean, np.full(width, FRAME_SCALE * np.clip(BASE_WIDTH / width, 1, 2))])
    blank = Classifier.blank(model.shape, model.labels, multi_label=model.multi_label)
    usual = np.stack([mean, np.ones(width)])  # no directions, as the budget has no room for a Gram matrix
    return model.with_head(blank.head, frame.astype(np.float32)).with_outlier_basis(usual.astype(np.float32))


def clipped_gradient(
    model: Classifier, features: NDArray[np.floating], present: Marks, known: Marks
) -> Doubles:
    """Each row's gradient of the head, clipped and in units of the bound, summed. Flat, like the head.

    The rows' labels come as their `Truth.marks`.
    """
    framed = (features.astype(np.float64) - model.feature_scaling[0]) * model.feature_scaling[1]
    inputs = np.column_stack([np.nan_to_num(framed, posinf=0, neginf=0), np.ones(len(framed))])
    logits = inputs @ model.head.T
    errors = (sigmoid(logits) - present) * known if model.multi_label else softmax(logits) - present
    errors = errors.astype(np.float64)
    # A row's gradient is the outer product of its error and its input, so its length is their product.
    lengths = np.linalg.norm(errors, axis=1) * np.linalg.norm(inputs, axis=1)
    bound = GRADIENT_BOUND * np.hypot(np.linalg.norm(model.feature_scaling[1]), 1)
    return np.asarray((errors / np.maximum(lengths, bound)[:, None]).T @ inputs).ravel()


def _feature_bound(width: int) -> float:
    return FEATURE_BOUND * math.sqrt(width)
