"""A classifier as plain arrays."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct, structs

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.config.plan import MAX_WIDE
from fedp2p.errors import BadInput
from fedp2p.model import Floats, Model, Shape
from fedp2p.tasks.classifier.lists import Lists
from fedp2p.tasks.classifier.scores.calibration import Calibration

ARRAYS = ("values", "feature_scaling", "wide", "outlier_basis")
BLANK_TAG_LOGIT = -3.0  # most texts lack most tags, and steps would take long to learn that
EMPTY: Floats = np.zeros((0, 0), np.float32)


class _Settings(Struct, frozen=True):
    calibration: Calibration
    feature_seed: Annotated[int, Meta(ge=0, le=2**62)]
    lists: Annotated[Lists, Meta(max_length=MAX_MEMBERS)] = ()


@dataclass(frozen=True, eq=False)
class Classifier(Model):
    """Logits are `head[:, :-1] @ ((features - centre) * scale) + head[:, -1]`, with `feature_scaling`.

    The head is the output layer in `values`, with a row for each label. A wide head adds
    `wide @ random features`. `outlier_basis` says where the training rows' features lie: a centre, a scale,
    then their main directions. A text's distance is the root mean square of what those directions leave of
    its scaled features.
    """

    feature_scaling: Floats  # (2, width)
    wide: Floats = field(default_factory=lambda: EMPTY)  # (labels, random features), or empty
    outlier_basis: Floats = field(default_factory=lambda: EMPTY)  # (2 + directions, width), or empty
    calibration: Calibration = field(default_factory=Calibration)  # any change to the logits drops it
    feature_seed: int = 0  # with the plan's seed, it picks the random features
    lists: Lists = ()  # if its members keep several

    @classmethod
    def blank(
        cls, shape: Shape, labels: tuple[str, ...], feature_seed: int = 0, multi_label: bool = False
    ) -> "Classifier":
        feature_scaling = np.stack([np.zeros(shape.width, np.float32), np.ones(shape.width, np.float32)])
        values, calibration = (
            np.zeros(shape.size(len(labels)), np.float32),
            Calibration(multi_label=multi_label),
        )
        values[shape.body + shape.width :: shape.width + 1] = BLANK_TAG_LOGIT if multi_label else 0
        return cls(labels, values, feature_scaling, calibration=calibration, feature_seed=feature_seed)

    @classmethod
    def from_arrays(
        cls, schema: tuple[str, ...], shape: Shape, arrays: Mapping[str, Floats], settings: object
    ) -> Self:
        known, labels, width = msgspec.convert(settings, _Settings), len(schema), shape.width
        if tuple(arrays) != ARRAYS:
            raise ValueError("its model is no classifier")
        values, scaling, wide, basis = arrays.values()
        if (
            labels < 2
            or (values.shape, scaling.shape) != ((shape.size(labels),), (2, width))
            or wide.ndim != 2
            or (wide.size and not (len(wide) == labels and wide.shape[1] <= MAX_WIDE))
            or (basis.size and not (basis.shape[1:] == (width,) and 2 <= len(basis) <= 2 + width))
            or len(known.calibration.thresholds) not in (0, labels)
            or any(len(one) != -(-labels // 8) for one in known.lists)
        ):
            raise ValueError("its model's parts don't fit together")
        wide, basis = wide if wide.size else EMPTY, basis if basis.size else EMPTY
        return cls(schema, values, scaling, wide, basis, known.calibration, known.feature_seed, known.lists)

    @staticmethod
    def of(model: Model) -> "Classifier":
        if not isinstance(model, Classifier):
            raise BadInput(
                "this model is a task file's, and gives no labels: use `fedp2p evaluate --task FILE.py`, "
                "`fedp2p export`, or fedp2p.load_module in Python"
            )
        return model

    def arrays(self) -> dict[str, Floats]:
        return {name: getattr(self, name) for name in ARRAYS}

    def settings(self) -> _Settings:
        return _Settings(self.calibration, self.feature_seed, self.lists)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.schema

    @property
    def multi_label(self) -> bool:
        return self.calibration.multi_label

    @property
    def shape(self) -> Shape:
        width = self.feature_scaling.shape[1]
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
    def weights_hash(self) -> str:
        digest = self._digest()
        digest.update(msgspec.msgpack.encode(self.feature_seed) if self.feature_seed else b"")
        digest.update(b"".join(self.lists))
        return digest.hexdigest()[:32]

    @cached_property
    def hash(self) -> str:
        if self.calibration == Calibration():
            return self.weights_hash
        return hashlib.sha256(msgspec.msgpack.encode((self.weights_hash, self.calibration))).hexdigest()[:32]

    def with_values(self, values: Floats) -> Self:
        return replace(self, values=values, calibration=Calibration(multi_label=self.multi_label))

    def with_head(self, head: Floats, feature_scaling: Floats, wide: Floats = EMPTY) -> "Classifier":
        return replace(
            self.with_values(np.concatenate([self.body, head.ravel()])),
            feature_scaling=feature_scaling,
            wide=wide,
        )

    def with_outlier_basis(self, outlier_basis: Floats) -> "Classifier":
        return replace(self.with_values(self.values), outlier_basis=outlier_basis)

    def with_calibration(self, calibration: Calibration) -> "Classifier":
        return replace(self, calibration=calibration)

    def as_calibrated(self) -> "Classifier":
        """The same scores, from logits that need no sharpness or shift."""
        calibration, sharpness = self.calibration, np.float32(self.calibration.sharpness)
        head = self.head * sharpness
        head[:, -1] += np.float32(calibration.shift)
        model = self.with_head(head, self.feature_scaling, self.wide * sharpness)
        return model.with_calibration(structs.replace(calibration, sharpness=1.0, shift=0.0))

    def softened(self, share: float) -> "Classifier":
        """The same answers, less sure."""
        return self.with_head(
            self.head * np.float32(share), self.feature_scaling, self.wide * np.float32(share)
        )

    def averaged_with(self, other: "Classifier") -> "Classifier":
        """The mean of two heads' logits, in this one's scaling. Both have one body."""
        (centre, scale), weights = other.feature_scaling, other.head[:, :-1]
        bias = other.head[:, -1] + weights @ ((self.feature_scaling[0] - centre) * scale)
        rescaled = np.column_stack([weights * (scale / self.feature_scaling[1]), bias])
        wide = np.zeros((len(self.labels), max(self.random_features, other.random_features)), np.float32)
        for model in (self, other):
            wide[:, : model.random_features] += model.wide.reshape(len(wide), model.random_features) / 2
        return self.with_head((self.head + rescaled) / 2, self.feature_scaling, wide)
