"""A random sample of different texts, in memory that doesn't grow with their number."""

import hashlib
import heapq
from collections.abc import Iterable

from fedp2p.data.near_copies import COMPARED_CHARS, copy_key


def sampled_places(texts: Iterable[str], size: int, salt: str, *, but: Iterable[str] = ()) -> set[int]:
    """Of the texts with the lowest hashes, so that a text's copies take no more room than the text itself.

    Blank texts and copies of those in `but` are left out. Another `salt` gives another sample.
    """

    def rank(text: str) -> int:
        # Long mail and pages may differ only far down.
        key = salt + (copy_key(text) if len(text) <= COMPARED_CHARS else text)
        return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest())

    taken = {rank(""), *map(rank, but)}
    lowest: list[tuple[int, int]] = []  # ranks are negated, so that the highest is first
    for place, one in enumerate(map(rank, texts)):
        if one in taken or (len(lowest) == size and one > -lowest[0][0]):
            continue
        taken.add(one)
        heapq.heappush(lowest, (-one, place))
        if len(lowest) > size:
            taken.remove(-heapq.heappop(lowest)[0])
    return {place for _, place in lowest}
