"""A state as bytes, for the wire and for checkpoints: a length, a msgpack header, then float32 arrays."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Generic, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from fedp2p.model import Floats, Model, Schema, Shape
from fedp2p.privacy.fixed_point import BLOCK, Bytes, as_bytes
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Number, Word
from fedp2p.protocol.state.scores import Scores, ScoresT, Scoring
from fedp2p.protocol.state.state import Attendance, Heritage, Notes, Progress, State
from fedp2p.protocol.state.task import Task

NotesT = TypeVar("NotesT", bound=Notes)

LENGTH_BYTES = 4
MAX_HEADER_BYTES = 8 * 2**20  # it may spell out the schema five times: for two models, and in three scores
MAX_ARRAYS = 8  # of a model, and of a strategy's memory
FLOAT = np.dtype("<f4")
Dimensions = Annotated[tuple[Number, ...], Meta(min_length=1, max_length=4)]


class _Outline(Struct, frozen=True):
    """A model without its arrays' contents."""

    schema: Schema
    arrays: Annotated[dict[Word, Dimensions], Meta(max_length=MAX_ARRAYS)]  # in order
    settings: Any

    @classmethod
    def of(cls, model: Model) -> "_Outline":
        return cls(model.schema, {name: one.shape for name, one in model.arrays().items()}, model.settings())


class _Header(Struct, Generic[ScoresT, NotesT], frozen=True):
    progress: Progress
    heritage: Heritage
    attendance: Attendance
    scoring: Scoring[ScoresT]
    notes: NotesT
    shape: Shape
    model: _Outline
    served: _Outline | bool  # true if it is the same model, and false if there is none
    memory: Annotated[dict[Word, Number], Meta(max_length=MAX_ARRAYS)]  # sizes, in order
    ranges: Number


def largest_snapshot(task: Task, shape: Shape) -> int:
    values, others = task.largest_model(shape)
    return MAX_HEADER_BYTES + ((3 + MAX_ARRAYS) * values + 2 * others) * FLOAT.itemsize


def encode(state: State) -> list[Bytes]:
    """The pieces share the state's memory."""
    apart = None if state.served is state.model else state.served
    header = _Header(
        state.progress,
        state.heritage,
        state.attendance,
        state.scoring,
        state.notes,
        state.shape,
        _Outline.of(state.model),
        _Outline.of(apart) if apart else state.served is not None,
        {name: array.size for name, array in state.memory.items()},
        state.ranges.size,
    )
    packed = msgspec.msgpack.encode(header)
    padding = bytes(-len(packed) % FLOAT.itemsize)
    arrays = [array for model in (state.model, apart) if model for array in model.arrays().values()]
    arrays += [*state.memory.values(), state.ranges]
    front = np.frombuffer(len(packed).to_bytes(LENGTH_BYTES, "little") + packed + padding, np.uint8)
    return [front, *(as_bytes(array.astype(FLOAT, copy=False)) for array in arrays)]


def decode(data: Bytes, task: Task, migrate: Callable[[bytes], bytes] = bytes) -> State:
    """Raises `Invalid`. The arrays share `data`'s memory. `migrate` rewrites an older format's header."""
    length = int.from_bytes(data[:LENGTH_BYTES].tobytes(), "little")
    if length > MAX_HEADER_BYTES:
        raise Invalid("its header is too long")
    header_type = _Header[task.scores_type, task.notes_type]  # type: ignore[name-defined]
    try:
        packed = migrate(data[LENGTH_BYTES : LENGTH_BYTES + length].tobytes())
        header: _Header[Scores, Notes] = msgspec.msgpack.decode(packed, type=header_type)
        return _state(header, data[LENGTH_BYTES + length + -length % FLOAT.itemsize :].view(FLOAT), task)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"its header is damaged: {error}") from error


def _state(header: _Header[Scores, Notes], rest: Floats, task: Task) -> State:
    def take(*dimensions: int) -> Floats:
        nonlocal rest
        size = math.prod(dimensions)
        array, rest = rest[:size], rest[size:]
        if array.size != size or not np.isfinite(array).all():
            raise Invalid("an array is cut short or not finite")
        return array.reshape(dimensions)

    def take_model(outline: _Outline) -> Model:
        if len(set(outline.schema)) != len(outline.schema):
            raise Invalid(f"its {task.noun}s are not distinct")
        arrays = {name: take(*dimensions) for name, dimensions in outline.arrays.items()}
        return task.model_type.from_arrays(outline.schema, header.shape, arrays, outline.settings)

    model = take_model(header.model)
    served = take_model(header.served) if isinstance(header.served, _Outline) else model
    memory = {name: take(size) for name, size in header.memory.items()}
    ranges = take(header.ranges)
    if rest.size or ranges.size * BLOCK < model.values.size or ranges.min() <= 0:
        raise Invalid("its arrays don't match its header")
    return State(
        progress=header.progress,
        heritage=header.heritage,
        attendance=header.attendance,
        scoring=header.scoring,
        notes=header.notes,
        shape=header.shape,
        model=model,
        served=served if header.served else None,
        memory=memory,
        ranges=ranges,
    )
