"""Moves bytes of any size in chunks that the receiver pulls, so neither side buffers a second copy."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

import numpy as np

from fedp2p.config.limits import CHUNK_BYTES
from fedp2p.privacy.fixed_point import Bytes
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.messages import Chunk, Fetch, Refused
from fedp2p.protocol.records import Blob

IDLE_S = 40.0
SLOTS = 8


@dataclass
class _Item:
    pieces: Sequence[Bytes]
    reader: str | None
    used_at: float


class ChunkStore:
    def __init__(self) -> None:
        self._items: dict[str, _Item] = {}

    def put(self, key: str, pieces: Sequence[Bytes], reader: str | None = None) -> Blob:
        """One key must always name the same bytes. With a `reader`, no other member gets them."""
        size = sum(piece.size for piece in pieces)
        if size > CHUNK_BYTES:
            self._items[key] = _Item(pieces, reader, now())
            if len(self._items) > SLOTS:
                del self._items[min(self._items, key=lambda old: self._items[old].used_at)]
        return Blob(key, size, _chunk(pieces, 0))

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


async def chunks(rpc: Rpc, holder: str, blob: Blob) -> AsyncIterator[tuple[int, Bytes]]:
    """Each chunk with its offset. The caller checks `blob.size` first."""
    for offset in range(0, blob.size, CHUNK_BYTES):
        data = blob.first if offset == 0 else (await rpc.ask(holder, Fetch(blob.key, offset), Chunk)).data
        if len(data) != min(CHUNK_BYTES, blob.size - offset):
            raise Invalid("a chunk has the wrong length")
        yield offset, np.frombuffer(data, np.uint8)
