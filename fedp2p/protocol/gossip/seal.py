"""Eight bytes behind each term, by which a sum shows that all of its terms were sound.

Under masks, a damaged term, or one that was masked for another attempt, turns the whole sum into noise.
The seal is a checksum that adds up as the terms do, and is masked with them. It catches accidents, and is
no defence against a member that lies.
"""

import numpy as np

from fedp2p.privacy.fixed_point import Integers
from fedp2p.protocol.records import Announcement
from fedp2p.protocol.state.state import short_hash

SEAL_BYTES = 8


def seal_size(dtype: np.dtype) -> int:
    return SEAL_BYTES // dtype.itemsize


def sealed(term: Integers, announcement: Announcement) -> Integers:
    return np.concatenate([term, _seal_of(term, announcement, 1)])


def unsealed(total: Integers) -> Integers:
    return total[: -seal_size(total.dtype)]


def is_sound(total: Integers, announcement: Announcement, terms: int) -> bool:
    values = unsealed(total)
    return np.array_equal(total[values.size :], _seal_of(values, announcement, terms))


def _seal_of(values: Integers, announcement: Announcement, terms: int) -> Integers:
    """Sums wrap round, as masked ones do."""
    attempt = short_hash(announcement.aggregator, announcement.parent, announcement.attempt)
    salt = np.frombuffer(bytes.fromhex(attempt)[:SEAL_BYTES], values.dtype)
    sums = [values[place :: salt.size].sum(dtype=np.int64) for place in range(salt.size)]
    return (np.array(sums, np.int64) + salt.astype(np.int64) * terms).astype(values.dtype)
