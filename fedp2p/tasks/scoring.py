"""A model's scores against rows that are at hand, whether a text has one label or several."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedp2p.model import Doubles
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.metrics import Scoresheet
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
