"""How some rows' best scores are spread, which is what later texts are compared with."""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import ArrayLike, NDArray

from fedp2p.protocol.state.scores import Count

STRANGE_BELOW = 0.9  # a text's scores add up to 1, unless the model lowers them for being strange
LINES = np.array([*range(100, 400, 100), *range(400, 901, 20)]) / 1000


class ScoreProfile(Struct, frozen=True, kw_only=True):
    rows: Count
    below: Annotated[tuple[Count, ...], Meta(min_length=len(LINES), max_length=len(LINES))]  # each of LINES
    strange: Count = 0

    @classmethod
    def of(cls, best_scores: ArrayLike, strange: int = 0) -> Self:
        ordered = np.sort(best_scores)
        return cls(rows=len(ordered), below=tuple(np.searchsorted(ordered, LINES).tolist()), strange=strange)

    @classmethod
    def of_histogram(
        cls, counts: NDArray[np.floating], edges: NDArray[np.floating], strange: float = 0
    ) -> Self:
        """`edges` are the scores between the bins."""
        below = np.cumsum(counts.clip(0))
        at_lines = np.rint(np.interp(LINES, edges, below[:-1])).astype(np.int64)
        rows = round(float(below[-1]))
        return cls(rows=rows, below=tuple(at_lines.tolist()), strange=min(round(strange), rows))
