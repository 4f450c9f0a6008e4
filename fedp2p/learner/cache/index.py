"""Where a cache's records are, in 16 bytes for each. A dict takes over ten times that."""

import numpy as np

FEWEST_RECENT = 4096  # that are kept in a dict before they are sorted in
GONE = -1


class Index:
    """From keys to numbers. It knows a key by its first 8 bytes, so a reader must check the whole one."""

    def __init__(self) -> None:
        self._keys, self._places = np.zeros(0, np.int64), np.zeros(0, np.int64)  # sorted by key
        self._recent: dict[int, int] = {}  # none of which is among those

    def __contains__(self, key: bytes) -> bool:
        return self.get(key) is not None

    def get(self, key: bytes) -> int | None:
        rank = self._rank(short := _short(key))
        place = self._recent.get(short, GONE) if rank is None else self._places.item(rank)
        return None if place == GONE else place

    def put(self, key: bytes, place: int) -> None:
        if (rank := self._rank(short := _short(key))) is not None:
            self._places[rank] = place
            return
        self._recent[short] = place
        if len(self._recent) >= max(FEWEST_RECENT, len(self._keys) // 32):  # so the time stays linear
            keys, places = np.array(sorted(self._recent.items()), np.int64).T
            ranks, self._recent = self._keys.searchsorted(keys), {}
            self._keys, self._places = (
                np.insert(self._keys, ranks, keys),
                np.insert(self._places, ranks, places),
            )

    def forget(self, key: bytes) -> None:
        self.put(key, GONE)

    def _rank(self, short: int) -> int | None:
        rank = int(self._keys.searchsorted(short))
        return rank if rank < len(self._keys) and self._keys.item(rank) == short else None


def _short(key: bytes) -> int:
    return int.from_bytes(key[:8], signed=True)
