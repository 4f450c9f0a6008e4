"""How far a member's silence about a kind is evidence that there is none of it."""

from collections.abc import Sequence

import numpy as np

from fedp2p.data.dataset import Dataset
from fedp2p.data.spelling import as_spelt_in
from fedp2p.model import Doubles

CONVINCING_ROWS, CONVINCING_SHARE = 20, 0.25  # that have a kind; either is enough
SCORED_FROM = 0.5


def thoroughness(rows: Dataset, kinds: Sequence[str]) -> Doubles:
    """For each kind, the chance that one of its entities is marked in these rows, from 0 to 1.

    Unless the user has said what was looked for, a few spans may be stray ones. Taken as proof of a search,
    they would teach that all the others of their kind are no entities.
    """
    if rows.annotates is not None:
        return np.array(rows.annotated(kinds), np.float64)
    counts, used = rows.label_counts(), np.zeros(len(kinds))
    for own, kind in as_spelt_in(kinds, counts).items():
        used[kinds.index(kind)] = counts[own]
    return np.maximum(used / (CONVINCING_SHARE * len(rows.texts)), (used / CONVINCING_ROWS) ** 3).clip(0, 1)
