"""A classifier as plain arrays: all that peers must agree on, beside the pretrained encoder."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import msgspec
import numpy as np
from msgspec import structs

from fedp2p.model import Floats, Shape
from fedp2p.tasks.classifier.scores.calibration import EVEN_ODDS, Calibration

NEVER_LOGIT = -1e4
BLANK_TAG_LOGIT = -3.0  # most texts lack most tags, and steps would take long to learn that
EMPTY: Floats = np.zeros((0, 0), np.float32)


@dataclass(frozen=True, eq=False)
class Classifier:
    """Logits are `head[:, :-1] @ ((features - frame[0]) * frame[1]) + head[:, -1]`.

    A wide head adds `wide @ random features`. `values` is the body, then the head. The body holds
    *changes* from the pretrained or seeded weights, so that any peer can make a new model from its shape
    alone. An optimizer touches only `values`. Arrays are never written to once they are in a model.

    `usual` says where the training rows' features lie: a centre, a scale, then their main directions. A
    text's distance is the root mean square of what those directions leave of its scaled features.
    """

    labels: tuple[str, ...]
    values: Floats  # (body + labels * (width + 1),)
    feature_scaling: Floats  # (2, width)
    wide: Floats = field(default_factory=lambda: EMPTY)  # (labels, random features), or empty
    outlier_basis: Floats = field(default_factory=lambda: EMPTY)  # (2 + directions, width), or empty
    calibration: Calibration = field(default_factory=Calibration)  # any change to the logits drops it
    feature_seed: int = 0  # with the plan's seed, it picks the random features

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

    @property
    def schema(self) -> tuple[str, ...]:
        return self.labels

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
        """Of all that the raw outputs depend on."""
        digest = hashlib.sha256(msgspec.msgpack.encode(self.labels))
        digest.update(self.values.data)
        digest.update(self.feature_scaling.data)
        digest.update(self.wide.tobytes())
        digest.update(self.outlier_basis.tobytes())
        digest.update(msgspec.msgpack.encode(self.feature_seed) if self.feature_seed else b"")
        return digest.hexdigest()[:32]

    @cached_property
    def hash(self) -> str:
        if self.calibration == Calibration():
            return self.weights_hash
        return hashlib.sha256(msgspec.msgpack.encode((self.weights_hash, self.calibration))).hexdigest()[:32]

    def with_values(self, values: Floats) -> "Classifier":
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
        """The mean of two heads' logits, in this one's frame. Both have one body."""
        (centre, scale), weights = other.feature_scaling, other.head[:, :-1]
        bias = other.head[:, -1] + weights @ ((self.feature_scaling[0] - centre) * scale)
        reframed = np.column_stack([weights * (scale / self.feature_scaling[1]), bias])
        wide = np.zeros((len(self.labels), max(self.random_features, other.random_features)), np.float32)
        for model in (self, other):
            wide[:, : model.random_features] += model.wide.reshape(len(wide), model.random_features) / 2
        return self.with_head((self.head + reframed) / 2, self.feature_scaling, wide)

    def never_answering(self, labels: tuple[str, ...]) -> "Classifier":
        """The same answers as a model over more labels, so that it can be scored on rows that have them."""
        if labels == self.labels:
            return self
        known = dict(zip(self.labels, self.calibration.thresholds, strict=False))
        thresholds = tuple(known.get(label, EVEN_ODDS) for label in labels) if known else ()
        calibration = structs.replace(self.calibration, thresholds=thresholds)
        return self.with_labels(labels, NEVER_LOGIT).with_calibration(calibration)

    def with_labels(self, labels: tuple[str, ...], new_logit: float = 0.0) -> "Classifier":
        """The same model over more labels. A new label's weights start at zero."""
        head = np.zeros((len(labels), self.shape.width + 1), np.float32)
        head[:, -1] = new_logit
        wide = np.zeros((len(labels), self.random_features), np.float32)
        places = {label: place for place, label in enumerate(labels)}
        kept = [places[label] for label in self.labels]
        head[kept], wide[kept] = self.head, self.wide.reshape(len(kept), self.random_features)
        return replace(self.with_head(head, self.feature_scaling, wide), labels=labels)
