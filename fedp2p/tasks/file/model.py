"""The trained tensors of a user's module, as plain arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct

from fedp2p.model import Floats, Model, Shape
from fedp2p.tasks.file.outline import Layout, size_of


class _Settings(Struct, frozen=True):
    layout: Layout


@dataclass(frozen=True, eq=False)
class ModuleWeights(Model):
    """`values` are changes from `initial`, so weight decay pulls a pretrained tensor to where it began."""

    initial: Floats  # empty until the members have agreed on it
    layout: Layout

    @classmethod
    def from_arrays(
        cls, schema: tuple[str, ...], shape: Shape, arrays: Mapping[str, Floats], settings: object
    ) -> Self:
        layout = msgspec.convert(settings, _Settings).layout
        if list(arrays) != ["values", "initial"] or size_of(layout) != shape.body:
            raise ValueError("its model has other arrays than its task's")
        if arrays["values"].shape != (shape.body,) or arrays["initial"].shape not in ((0,), (shape.body,)):
            raise ValueError("its model's arrays don't fit its tensors")
        return cls(schema, arrays["values"], arrays["initial"], layout)

    @staticmethod
    def of(model: Model) -> "ModuleWeights":
        assert isinstance(model, ModuleWeights)
        return model

    def arrays(self) -> dict[str, Floats]:
        return {"values": self.values, "initial": self.initial}

    def settings(self) -> _Settings:
        return _Settings(self.layout)

    def tensors(self) -> dict[str, Floats]:
        """By their names in the module's `state_dict`."""
        ends = np.cumsum([math.prod(sizes) for sizes in self.layout.values()])
        parts = np.split(self.initial + self.values, ends[:-1])
        return {
            name: one.reshape(sizes) for (name, sizes), one in zip(self.layout.items(), parts, strict=True)
        }
