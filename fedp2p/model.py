"""A model as plain arrays: all that peers must agree on, beside the pretrained encoder."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct, msgpack
from numpy.typing import NDArray

from fedp2p.config.plan import MAX_LABELS, Labels

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
# The names that a model answers in, such as its labels. Members merge theirs when a run starts.
Schema = Labels
MAX_SCHEMA_NAMES = MAX_LABELS


class Shape(Struct, frozen=True):
    """How many values the plan trains below the output layer, and how many features reach that layer."""

    body: Annotated[int, Meta(ge=0, le=2**30)]
    width: Annotated[int, Meta(ge=1, le=4096)]

    def size(self, outputs: int) -> int:
        return self.body + outputs * (self.width + 1)


@dataclass(frozen=True, eq=False)
class Model:
    """`values` is the body, then the output layer, and is all that an optimizer touches.

    The body holds *changes* from the pretrained or seeded weights, so that any peer can make a new model
    from its shape alone. Arrays are never written to once they are in a model. A task's subclass may add
    arrays and settings.
    """

    schema: tuple[str, ...]
    values: Floats

    @classmethod
    def from_arrays(
        cls, schema: tuple[str, ...], shape: Shape, arrays: Mapping[str, Floats], settings: object
    ) -> Self:
        """Takes what `arrays` and `settings` gave. Raises `ValueError` if those don't fit together."""
        if list(arrays) != ["values"] or arrays["values"].ndim != 1:
            raise ValueError("its model has other arrays than its task's")
        return cls(schema, arrays["values"])

    def arrays(self) -> dict[str, Floats]:
        return {"values": self.values}

    def settings(self) -> Struct | None:
        return None

    @cached_property
    def weights_hash(self) -> str:
        """Of all that the raw outputs depend on."""
        return self._digest().hexdigest()[:32]

    @property
    def hash(self) -> str:
        return self.weights_hash

    def with_values(self, values: Floats) -> Self:
        return replace(self, values=values)

    def _digest(self) -> "hashlib._Hash":
        digest = hashlib.sha256(msgpack.encode(self.schema))
        for array in self.arrays().values():
            digest.update(array.ravel().data)
        return digest
