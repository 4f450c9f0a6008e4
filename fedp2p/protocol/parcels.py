"""Moves bytes of any size in chunks that the receiver pulls, so neither side buffers a second copy."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedp2p.protocol.limits import CHUNK_BYTES
from fedp2p.protocol.membership.courier import Courier
from fedp2p.protocol.messages import Chunk, Fetch, Refused
from fedp2p.protocol.records import Parcel
from fedp2p.protocol.surroundings import Invalid
from fedp2p.protocol.waiting import now

Bytes = NDArray[np.uint8]
IDLE_S = 40.0
SLOTS = 8


def as_bytes(array: NDArray[np.generic]) -> Bytes:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


@dataclass
class _Item:
    pieces: Sequence[Bytes]
    reader: str | None
    used_at: float


class Shelf:
    def __init__(self) -> None:
        self._items: dict[str, _Item] = {}

    def put(self, key: str, pieces: Sequence[Bytes], reader: str | None = None) -> Parcel:
        """One key must always name the same bytes. With a `reader`, no other member gets them."""
        size = sum(piece.size for piece in pieces)
        if size > CHUNK_BYTES:
            self._items[key] = _Item(pieces, reader, now())
            if len(self._items) > SLOTS:
                del self._items[min(self._items, key=lambda old: self._items[old].used_at)]
        return Parcel(key, size, _chunk(pieces, 0))

    def remove(self, key: str) -> None:
        self._items.pop(key, None)

    def sweep(self) -> None:
        self._items = {key: item for key, item in self._items.items() if now() - item.used_at < IDLE_S}

    def answer(self, sender: str, fetch: Fetch) -> Chunk | Refused:
        item = self._items.get(fetch.key)
        if item is None or item.reader not in (None, sender):
            return Refused("stale", "those bytes are no longer kept")
        item.used_at = now()
        return Chunk(_chunk(item.pieces, fetch.offset))


def _chunk(pieces: Sequence[Bytes], offset: int) -> bytes:
    parts = []
    for piece in pieces:
        parts.append(piece[max(offset, 0) : max(offset + CHUNK_BYTES, 0)].data)
        offset -= piece.size
    return b"".join(parts)


async def chunks(courier: Courier, holder: str, parcel: Parcel) -> AsyncIterator[tuple[int, Bytes]]:
    """Each chunk with its offset. The caller checks `parcel.size` first."""
    for offset in range(0, parcel.size, CHUNK_BYTES):
        data = (
            parcel.first
            if offset == 0
            else (await courier.ask(holder, Fetch(parcel.key, offset), Chunk)).data
        )
        if len(data) != min(CHUNK_BYTES, parcel.size - offset):
            raise Invalid("a chunk has the wrong length")
        yield offset, np.frombuffer(data, np.uint8)
