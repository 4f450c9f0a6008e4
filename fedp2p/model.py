"""A model as plain arrays."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]


class Shape(Struct, frozen=True):
    """How many values the plan trains below the output layer, and how many features reach that layer."""

    body: Annotated[int, Meta(ge=0, le=2**30)]
    width: Annotated[int, Meta(ge=1, le=4096)]

    def size(self, labels: int) -> int:
        return self.body + labels * (self.width + 1)
