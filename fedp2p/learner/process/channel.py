"""What passes between a peer and its learner's process: messages, and a few shared counters.

A message is a length, MessagePack, then each array's raw bytes. Arrays are sent from where they lie and
received into place, so a big one is never copied.
"""

import mmap
import struct
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
import numpy as np

LENGTH = struct.Struct("<Q")
ARRAY_CODE = 1
COUNTER_BYTES = 5 * 8
T = TypeVar("T")

ReplyKind = Literal["answer", "bad input", "failure"]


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


class _Counter:
    def __init__(self, place: int) -> None:
        self._place = place

    def __get__(self, shared: "SharedCounters", _: type) -> int:
        return int(shared.counters[self._place])

    def __set__(self, shared: "SharedCounters", value: int) -> None:
        shared.counters[self._place] = value


class SharedCounters:
    """In memory that both processes map, so that neither waits for the other."""

    # Written by the learner.
    ticks = _Counter(0)
    rows_done = _Counter(1)
    rows_total = _Counter(2)
    # Written by the peer.
    threads = _Counter(3)  # 0 leaves torch's choice
    abandoned = _Counter(4)  # 1 once nobody waits for the current call

    def __init__(self, descriptor: int = -1) -> None:
        """Over an open file of `COUNTER_BYTES`, or else private to this process."""
        self.counters = np.frombuffer(mmap.mmap(descriptor, COUNTER_BYTES), np.int64)
