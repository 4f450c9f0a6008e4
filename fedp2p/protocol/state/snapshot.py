"""A state as bytes, for the wire and for checkpoints: a length, a msgpack header, then float32 arrays."""

from collections.abc import Callable
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fedp2p.config.plan import MAX_LABELS, MAX_WIDE, Labels
from fedp2p.model import Floats, Shape
from fedp2p.privacy.fixed_point import BLOCK, Bytes, as_bytes
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Number, Word
from fedp2p.protocol.state.state import Progress, State
from fedp2p.tasks.classifier.model import Classifier as Model
from fedp2p.tasks.classifier.scores.calibration import Calibration

LENGTH_BYTES = 4
MAX_HEADER_BYTES = 8 * 2**20  # it names every label five times: for two models, and in three scores
MAX_MEMORY_ARRAYS = 8
MAX_USUAL = 4096
FLOAT = np.dtype("<f4")
RandomFeatures = Annotated[int, Meta(ge=0, le=MAX_WIDE)]


class _Details(Struct, frozen=True):
    """What the first models lacked."""

    usual: Annotated[int, Meta(ge=0, le=MAX_USUAL)] = 0  # rows
    calibration: Calibration = Calibration()
    draw: Number = 0

    @classmethod
    def of(cls, model: Model | None) -> "_Details":
        return cls(len(model.outlier_basis), model.calibration, model.feature_seed) if model else cls()


class _Header(Struct, frozen=True):
    progress: Progress
    shape: Shape
    labels: Labels
    served_labels: Labels | None
    served_is_model: bool
    memory: Annotated[dict[Word, Number], Meta(max_length=MAX_MEMORY_ARRAYS)]  # sizes, in order
    ranges: Number
    wide: RandomFeatures = 0
    served_wide: RandomFeatures = 0
    details: _Details = _Details()
    served_details: _Details = _Details()


def largest_snapshot(shape: Shape) -> int:
    values = (3 + MAX_MEMORY_ARRAYS) * shape.size(MAX_LABELS) + 2 * MAX_LABELS * MAX_WIDE
    values += 2 * (2 + shape.width) * shape.width
    return MAX_HEADER_BYTES + values * FLOAT.itemsize


def encode(state: State) -> list[Bytes]:
    """The pieces share the state's memory."""
    model, served = state.model, state.served
    header = _Header(
        state.progress,
        model.shape,
        model.labels,
        served.labels if served else None,
        served is model,
        {name: array.size for name, array in state.memory.items()},
        state.ranges.size,
        model.random_features,
        served.random_features if served else 0,
        _Details.of(model),
        _Details.of(served),
    )
    packed = msgspec.msgpack.encode(header)
    padding = bytes(-len(packed) % FLOAT.itemsize)
    arrays = [model.values, model.feature_scaling, model.wide, model.outlier_basis]
    if served and served is not model:
        arrays += [served.values, served.feature_scaling, served.wide, served.outlier_basis]
    arrays += [*state.memory.values(), state.ranges]
    front = np.frombuffer(len(packed).to_bytes(LENGTH_BYTES, "little") + packed + padding, np.uint8)
    return [front, *(as_bytes(array.astype(FLOAT, copy=False)) for array in arrays)]


def decode(data: Bytes, migrate: Callable[[bytes], bytes] = bytes) -> State:
    """Raises `Invalid`. The arrays share `data`'s memory. `migrate` rewrites an older format's header."""
    length = int.from_bytes(data[:LENGTH_BYTES].tobytes(), "little")
    if length > MAX_HEADER_BYTES:
        raise Invalid("its header is too long")
    try:
        packed = migrate(data[LENGTH_BYTES : LENGTH_BYTES + length].tobytes())
        header = msgspec.msgpack.decode(packed, type=_Header)
        rest = data[LENGTH_BYTES + length + -length % FLOAT.itemsize :].view(FLOAT)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"its header is damaged: {error}") from error

    def take(size: int) -> Floats:
        nonlocal rest
        array, rest = rest[:size], rest[size:]
        if array.size != size or not np.isfinite(array).all():
            raise Invalid("an array is cut short or not finite")
        return array

    def take_model(labels: tuple[str, ...], wide: int, details: _Details) -> Model:
        if len(set(labels)) != len(labels) or len(labels) < 2:
            raise Invalid("its labels are not distinct")
        if details.usual == 1 or len(details.calibration.thresholds) not in (0, len(labels)):
            raise Invalid("its calibration doesn't fit its model")
        width = header.shape.width
        values, frame = take(header.shape.size(len(labels))), take(2 * width).reshape(2, width)
        random = take(len(labels) * wide).reshape(len(labels), wide)
        usual = take(details.usual * width).reshape(details.usual, width)
        return Model(labels, values, frame, random, usual, details.calibration, details.draw)

    model = take_model(header.labels, header.wide, header.details)
    served = model if header.served_is_model else None
    if header.served_labels and not header.served_is_model:
        served = take_model(header.served_labels, header.served_wide, header.served_details)
    memory = {name: take(size) for name, size in header.memory.items()}
    ranges = take(header.ranges)
    if rest.size or ranges.size * BLOCK < model.values.size or ranges.min() <= 0:
        raise Invalid("its arrays don't match its header")
    return State(header.progress, model, served, memory, ranges)
