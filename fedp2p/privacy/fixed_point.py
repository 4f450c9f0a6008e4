"""Terms as integers, which add to the same bits in any order and can take masks.

Statistics and tallies are *wide*: 64 bits with a constant step. Updates are *narrow*, with a range
for each few values. Every member derives the ranges from earlier sums alone, so they follow the size
of the updates and reveal nothing about any one term. Adam gives small values as much say as large
ones, and neighbours differ a hundredfold: with one range for many, the small ones would be noise.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.model import Doubles, Floats

Bytes = NDArray[np.uint8]
Integers = NDArray[np.signedinteger]

WIDE_STEP = 2.0**-16
BLOCK = 8
SPAN = 2**20  # values worked on at once, to keep temporaries small
MAX_ROSTER_AT_8_BITS = 32
# Ranges in multiples of the largest recent mean: one-class peers' terms are far larger than their mean.
HEADROOM = {8: 6, 16: 128}
RANGE_DECAY = 0.85
SMALLEST_RANGE = 1e-12
MOST_VALUES = 2**22  # an aggregator has no room for a second copy of a larger sum


class Wide:
    """The coding of a plain sum."""

    dtype = np.dtype("<i8")

    def encode(self, values: NDArray[np.floating], share: float = 1.0) -> Integers:
        """No `share` applies, as the sum is no mean."""
        bound = 2.0**62 / MAX_MEMBERS
        return np.rint(values / WIDE_STEP).clip(-bound, bound).astype(self.dtype)

    def decode(self, total: Integers) -> Doubles:
        return total.astype(np.float64) * WIDE_STEP


def first_ranges(size: int, part_ranges: Sequence[float]) -> Floats:
    """For a term of several equal parts. A block that spans two parts takes the wider range."""
    ranges = np.zeros(-(-size * len(part_ranges) // BLOCK), np.float32)
    for part, reach in enumerate(part_ranges):
        blocks = ranges[part * size // BLOCK : -(-(part + 1) * size // BLOCK)]
        np.maximum(blocks, reach, out=blocks)
    return ranges


def narrow_bits(plan_bits: int, contributors: int) -> int:
    return plan_bits if contributors <= MAX_ROSTER_AT_8_BITS else 16


def next_ranges(ranges: Floats, mean: Floats, bits: int) -> Floats:
    largest = np.zeros_like(ranges)
    for place in range(BLOCK):  # far quicker than a reduction over so short an axis
        sizes = np.abs(mean[place::BLOCK])
        np.maximum(largest[: sizes.size], sizes, out=largest[: sizes.size])
    followed: Floats = np.maximum(ranges * np.float32(RANGE_DECAY), largest * np.float32(HEADROOM[bits]))
    # A block that has been zero so far must still be able to start moving.
    floor = max(followed.max() / np.float32(2**13), np.float32(SMALLEST_RANGE))
    return followed.clip(floor, np.float32(1e6), out=followed)


@dataclass(frozen=True, eq=False)
class Narrow:
    """The coding of one weighted mean."""

    ranges: Floats  # (blocks,)
    bits: int
    contributors: int

    @property
    def dtype(self) -> np.dtype[np.signedinteger]:
        return np.dtype(f"<i{self.bits // 8}")

    @property
    def _levels(self) -> int:
        # Each term may round up by a half, and the sum must still fit. Float32 rounds more at 32 bits.
        return min(int(np.iinfo(self.dtype).max) - self.contributors, 2**30)

    def encode(self, values: NDArray[np.floating], share: float) -> Integers:
        """`values` clipped to their ranges, times this contributor's share of the mean."""
        term = np.empty(values.size, self.dtype)
        for span, reach in self._spans(values.size):
            term[span] = np.rint((values[span] / reach).clip(-1, 1) * np.float32(share * self._levels))
        return term

    def decode(self, total: Integers) -> Floats:
        mean = np.empty(total.size, np.float32)
        for span, reach in self._spans(total.size):
            mean[span] = total[span].astype(np.float32) * (reach / np.float32(self._levels))
        return mean

    def _spans(self, size: int) -> Iterator[tuple[slice, Floats]]:
        for start in range(0, size, SPAN):
            stop = min(start + SPAN, size)
            reach = np.repeat(self.ranges[start // BLOCK : -(-stop // BLOCK)], BLOCK)
            yield slice(start, stop), reach[: stop - start]


Coding = Wide | Narrow


def as_bytes(array: NDArray[np.generic]) -> Bytes:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def compressed(total: Integers) -> Bytes:
    """A sum in fewer bytes where that is possible, with no loss.

    Terms fill their bits, since they are masked. Their sum doesn't, since its ranges leave headroom. Each
    value's lowest byte goes first and its highest last, so that like bytes lie together.
    """
    if total.size > MOST_VALUES:
        return as_bytes(total)
    planes = as_bytes(total + _offset(total.dtype)).reshape(total.size, total.itemsize).T
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)  # a search for longer repeats would find none
    short = deflater.compress(planes.tobytes()) + deflater.flush()
    return np.frombuffer(short, np.uint8) if len(short) < total.nbytes else as_bytes(total)


def decompressed(payload: Bytes, dtype: np.dtype, count: int) -> Integers:
    """Raises `ValueError`."""
    if payload.size == (size := count * dtype.itemsize):
        return payload.view(dtype)
    inflater = zlib.decompressobj()
    try:
        planes = np.frombuffer(inflater.decompress(payload.data, size + 1), np.uint8)
    except zlib.error as error:
        raise ValueError("the payload is damaged") from error
    if planes.size != size or not inflater.eof or inflater.unused_data:
        raise ValueError("the payload has the wrong length")
    total: Integers = np.stack(np.split(planes, dtype.itemsize), axis=1).view(dtype)[:, 0]
    return total - _offset(dtype)


def _offset(dtype: np.dtype) -> Integers:
    """It gives small values of either sign the same high bytes. Sums with it wrap round."""
    return np.full(dtype.itemsize, 128, np.uint8).view(dtype)
