"""A model that tags each token, and what validation rows said of it."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Self

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fedp2p.config.plan import FEW_LABELS
from fedp2p.errors import BadInput
from fedp2p.model import Floats, Model, Shape
from fedp2p.protocol.state.scores import Count
from fedp2p.tasks.classifier.scores.routing import Share
from fedp2p.tasks.entities.redaction import THRESHOLDS
from fedp2p.tasks.entities.tags import tag_count

MAX_KINDS = FEW_LABELS
# Raw scores are counted between these edges. Most are near 1.
EDGES = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.995, 1.0)
MIDDLES = tuple((low + high) / 2 for low, high in pairwise(EDGES))


class Redaction(Struct, frozen=True):
    """What `redact` does at one threshold. White space is not counted."""

    threshold: Share
    missed: Share  # of the entities' characters
    partly_left: Share  # of the entities
    lost: Share  # of the other characters


class Reliability(Struct, frozen=True, kw_only=True):
    """Empty where no row was scored."""

    rows: Count = 0
    entities: Count = 0
    scores: Annotated[tuple[Share, ...], Meta(max_length=len(MIDDLES))] = ()  # of the raw ones in `MIDDLES`
    redaction: Annotated[tuple[Redaction, ...], Meta(max_length=len(THRESHOLDS))] = ()

    def __post_init__(self) -> None:
        if len(self.scores) not in (0, len(MIDDLES)):
            raise ValueError("its calibration has the wrong length")

    def calibrated(self, raw: float) -> float:
        return float(np.interp(raw, (0, *MIDDLES), (0, *self.scores))) if self.scores else raw

    def at(self, threshold: float) -> Redaction | None:
        """That of the nearest threshold that misses no less."""
        return next((one for one in reversed(self.redaction) if one.threshold >= threshold), None)


@dataclass(frozen=True, eq=False)
class Tagger(Model):
    """Its schema is the kinds of entity, and its output layer has a row for each tag."""

    reliability: Reliability = field(default_factory=Reliability)  # any change to the values drops it

    @classmethod
    def blank(cls, shape: Shape, kinds: tuple[str, ...]) -> Self:
        tags = tag_count(len(kinds))
        values = np.zeros(shape.size(tags), np.float32)
        # Most words are outside. Rounded, since log() differs between machines.
        values[shape.body + shape.width] = round(math.log(10 * tags), 1)
        return cls(kinds, values)

    @classmethod
    def from_arrays(
        cls, schema: tuple[str, ...], shape: Shape, arrays: Mapping[str, Floats], settings: object
    ) -> Self:
        if list(arrays) != ["values"] or arrays["values"].shape != (shape.size(tag_count(len(schema))),):
            raise ValueError("its model is no tagger")
        return cls(schema, arrays["values"], msgspec.convert(settings, Reliability))

    @staticmethod
    def of(model: Model) -> "Tagger":
        if not isinstance(model, Tagger):
            raise BadInput("this model finds no entities: train one with --task entities")
        return model

    def settings(self) -> Reliability:
        return self.reliability

    @cached_property
    def hash(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode((self.weights_hash, self.reliability))).hexdigest()[:32]

    def with_values(self, values: Floats) -> Self:
        return replace(self, values=values, reliability=Reliability())
