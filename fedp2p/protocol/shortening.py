"""A sum of 16-bit terms in fewer bytes, with no loss.

Terms fill their 16 bits, since they are masked. Their sum mostly fits in 8, since its ranges leave
headroom. The short form is a byte for each value, then the 16 bits of each value that didn't fit.
"""

import numpy as np

from fedp2p.protocol.fixed_point import Integers
from fedp2p.protocol.parcels import Bytes, as_bytes
from fedp2p.protocol.surroundings import Invalid

LONG = np.dtype("<i2")
ESCAPE = -128
MOST_VALUES = 2**22  # an aggregator has no room for a second copy of a larger sum


def shortened(total: Integers) -> Bytes:
    """Its plain bytes, unless the short form is shorter."""
    if total.dtype != LONG or total.size > MOST_VALUES:
        return as_bytes(total)
    small = total.astype(np.int8)
    escaped = np.flatnonzero((small != total) | (small == ESCAPE))
    if small.nbytes + escaped.size * LONG.itemsize >= total.nbytes:
        return as_bytes(total)
    small[escaped] = ESCAPE
    return np.concatenate([as_bytes(small), as_bytes(total[escaped])])


def restored(payload: Bytes, dtype: np.dtype, count: int) -> Integers:
    """Raises `Invalid`."""
    if payload.size == count * dtype.itemsize:
        return payload.view(dtype)
    small = payload[:count].view(np.int8)
    escaped = np.flatnonzero(small == ESCAPE)
    if dtype != LONG or payload.size != count + escaped.size * LONG.itemsize:
        raise Invalid("the payload has the wrong length")
    total = small.astype(LONG)
    total[escaped] = payload[count:].view(LONG)
    return total
