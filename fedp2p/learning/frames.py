"""Messages between a peer and its learner's process: a length, MessagePack, then each array's raw bytes.

Arrays are sent from where they lie and received into place, so a big one is never copied.
"""

import struct
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

LENGTH = struct.Struct("<Q")
ARRAY_CODE = 1
T = TypeVar("T")

Outcome = Literal["answer", "bad input", "failure"]


def encode(message: object) -> list[memoryview]:
    arrays = []

    def describe(value: object) -> object:
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"can't send a {type(value).__name__}")
        arrays.append(_bytes_of(np.ascontiguousarray(value)))
        return msgspec.msgpack.Ext(ARRAY_CODE, msgspec.msgpack.encode((value.dtype.str, value.shape)))

    header = msgspec.msgpack.encode(message, enc_hook=describe)
    return [memoryview(LENGTH.pack(len(header)) + header), *arrays]


def decode(header: bytes | bytearray) -> tuple[Any, list[memoryview]]:
    """The message with its arrays still empty, and the buffers to fill with the bytes that follow."""
    buffers = []

    def allocate(_: int, description: memoryview) -> object:
        dtype, shape = msgspec.msgpack.decode(description)
        array = np.empty(shape, dtype)
        buffers.append(_bytes_of(array))
        return array

    return msgspec.msgpack.decode(header, ext_hook=allocate), buffers


def restore(value: object, kind: type[T]) -> T:
    """Turn decoded lists and maps back into the records that were sent."""
    return msgspec.convert(value, kind, dec_hook=lambda to, raw: Path(raw) if to is Path else raw)


def _bytes_of(array: np.ndarray) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
