"""What share of the texts can be routed with no person looking, and from what score."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from fedp2p.model import Doubles

Share = Annotated[float, Meta(ge=0, le=1)]
TARGETS = (0.95, 0.98)
FINE_SCORES = np.arange(1000) / 1000
ERROR_BINS = 15


class Route(Struct, frozen=True):
    """`share` of the rows score at least `score`, and `accuracy` of those are right."""

    target: Share
    score: Share
    share: Share
    accuracy: Share


def histogram(scores: NDArray[np.floating], right: NDArray[np.bool_], floors: Doubles) -> Doubles:
    """(2, floors): the wrong rows and the right ones, each under the highest floor that its score reaches."""
    bins = np.searchsorted(floors, scores, side="right") - 1 + len(floors) * right
    return np.bincount(bins, minlength=2 * len(floors)).reshape(2, -1).astype(np.float64)


def routes(counts: Doubles, floors: Doubles) -> tuple[Route, ...]:
    """From a `histogram`. A target must survive one more mistake, so a few lucky rows can't reach it."""
    wrong, right = np.cumsum(counts[:, ::-1], axis=1)[:, ::-1]
    routed, found = wrong + right, []
    for target in TARGETS:
        for place in np.flatnonzero(right >= target * (routed + 1))[:1]:
            share, accuracy = routed[place] / routed[0], right[place] / routed[place]
            found.append(Route(target, float(floors[place]), float(share), float(accuracy)))
    return tuple(found)


def calibration_error(scores: NDArray[np.floating], right: NDArray[np.bool_]) -> float:
    """The expected gap between the best label's score and its accuracy, over bins of equal width."""
    bins = np.minimum(scores * ERROR_BINS, ERROR_BINS - 1).astype(np.intp)
    return float(np.abs(np.bincount(bins, scores.astype(np.float64) - right)).sum() / len(scores))
