"""A classifier as plain arrays: all that peers must agree on, beside the pretrained encoder."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
NEVER_LOGIT = -1e4
NO_WIDE: Floats = np.zeros((0, 0), np.float32)


class Shape(Struct, frozen=True):
    """How many values the plan trains below the output layer, and how many features reach that layer."""

    body: Annotated[int, Meta(ge=0, le=2**30)]
    width: Annotated[int, Meta(ge=1, le=4096)]

    def size(self, labels: int) -> int:
        return self.body + labels * (self.width + 1)


@dataclass(frozen=True, eq=False)
class Model:
    """Logits are `head[:, :-1] @ ((features - frame[0]) * frame[1]) + head[:, -1]`.

    A wide head adds `wide @ random features`. `values` is the body, then the head. The body holds
    *changes* from the pretrained or seeded weights, so that any peer can make a new model from its shape
    alone. No optimizer touches `frame` or `wide`. Arrays are never written to once they are in a model.
    """

    labels: tuple[str, ...]
    values: Floats  # (body + labels * (width + 1),)
    frame: Floats  # (2, width)
    wide: Floats = field(default_factory=lambda: NO_WIDE)  # (labels, random features), or empty

    @classmethod
    def blank(cls, shape: Shape, labels: tuple[str, ...]) -> "Model":
        frame = np.stack([np.zeros(shape.width, np.float32), np.ones(shape.width, np.float32)])
        return cls(labels, np.zeros(shape.size(len(labels)), np.float32), frame)

    @property
    def shape(self) -> Shape:
        width = self.frame.shape[1]
        return Shape(self.values.size - len(self.labels) * (width + 1), width)

    @property
    def body(self) -> Floats:
        return self.values[: self.shape.body]

    @property
    def head(self) -> Floats:
        return self.values[self.shape.body :].reshape(len(self.labels), -1)  # (labels, width + 1)

    @property
    def random_features(self) -> int:
        return int(self.wide.shape[1])

    @cached_property
    def hash(self) -> str:
        digest = hashlib.sha256(msgspec.msgpack.encode(self.labels))
        digest.update(self.values.data)
        digest.update(self.frame.data)
        digest.update(self.wide.tobytes())
        return digest.hexdigest()[:32]

    def with_values(self, values: Floats) -> "Model":
        return Model(self.labels, values, self.frame, self.wide)

    def with_head(self, head: Floats, frame: Floats, wide: Floats = NO_WIDE) -> "Model":
        return Model(self.labels, np.concatenate([self.body, head.ravel()]), frame, wide)

    def softened(self, share: float) -> "Model":
        """The same answers, less sure."""
        return self.with_head(self.head * np.float32(share), self.frame, self.wide * np.float32(share))

    def averaged_with(self, other: "Model") -> "Model":
        """The mean of two heads' logits, in this one's frame. Both have one body."""
        (centre, scale), weights = other.frame, other.head[:, :-1]
        bias = other.head[:, -1] + weights @ ((self.frame[0] - centre) * scale)
        reframed = np.column_stack([weights * (scale / self.frame[1]), bias])
        wide = np.zeros((len(self.labels), max(self.random_features, other.random_features)), np.float32)
        for model in (self, other):
            wide[:, : model.random_features] += model.wide.reshape(len(wide), model.random_features) / 2
        return self.with_head((self.head + reframed) / 2, self.frame, wide)

    def never_answering(self, labels: tuple[str, ...]) -> "Model":
        """The same answers as a model over more labels, so that it can be scored on rows that have them."""
        return self if labels == self.labels else self.with_labels(labels, NEVER_LOGIT)

    def with_labels(self, labels: tuple[str, ...], new_logit: float = 0.0) -> "Model":
        """The same model over more labels. A new label's weights start at zero."""
        head = np.zeros((len(labels), self.shape.width + 1), np.float32)
        head[:, -1] = new_logit
        wide = np.zeros((len(labels), self.random_features), np.float32)
        places = {label: place for place, label in enumerate(labels)}
        kept = [places[label] for label in self.labels]
        head[kept], wide[kept] = self.head, self.wide.reshape(len(kept), self.random_features)
        return Model(labels, np.concatenate([self.body, head.ravel()]), self.frame, wide)
