"""Floats in fewer bits, for gossip. Each block of values has its own scale."""

from typing import Literal

import numpy as np

from fedp2p.algorithms.model import Floats
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Packed

Bits = Literal[8, 16, 32]
BLOCK = 64
FLOAT = np.dtype("<f4")
INTEGERS: dict[int, np.dtype] = {8: np.dtype("<i1"), 16: np.dtype("<i2")}
LARGEST = 1e15  # far above any real value, and safe to square


def pack(values: Floats, bits: Bits) -> Packed:
    if bits == 32:
        return Packed(bits, b"", values.astype(FLOAT).tobytes())
    largest = np.maximum.reduceat(np.abs(values), np.arange(0, values.size, BLOCK))
    scales = np.maximum(largest / np.float32(2 ** (bits - 1) - 1), np.float32(1e-30))
    levels = np.rint(values / np.repeat(scales, BLOCK)[: values.size])
    return Packed(bits, scales.astype(FLOAT).tobytes(), levels.astype(INTEGERS[bits]).tobytes())


def unpack(packed: Packed, size: int) -> Floats:
    """Raises `Invalid` unless it holds `size` finite values."""
    blocks = 0 if packed.bits == 32 else -(-size // BLOCK)
    if len(packed.data) != size * packed.bits // 8 or len(packed.scales) != blocks * FLOAT.itemsize:
        raise Invalid("the values have the wrong shape")
    values: Floats = np.frombuffer(packed.data, INTEGERS.get(packed.bits, FLOAT))
    with np.errstate(all="ignore"):
        if blocks:
            values = values * np.repeat(np.frombuffer(packed.scales, FLOAT), BLOCK)[:size]
        if not (np.abs(values) < LARGEST).all():
            raise Invalid("the values are not finite")
    return values
