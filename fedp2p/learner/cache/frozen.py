"""The work that no training changes, done once for each text and then read from the cache."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fedp2p.learner.cache.disk import HEADER, Cache, key_of
from fedp2p.learner.cache.eviction import bytes_in, keep_only
from fedp2p.learner.device import gpu_cache_bytes
from fedp2p.learner.encoder.interface import Encoder, FrozenOutput, as_cached
from fedp2p.learner.encoder.tokens import Tokens

SPARE_DISK_BYTES = 2**30  # that the large records leave free
SPARE_POOLED_BYTES = 2**27  # for test rows


class FrozenWork:
    """Each method takes a batch of rows, and writes what it computes for them to the cache."""

    def __init__(
        self, encoder: Encoder, layers: int, pooling: str, folder: Path | None, device: torch.device
    ) -> None:
        self.device = device
        self._bfloat16 = bool(encoder.pretrained.narrow)
        self._encoder, self._pooling = encoder, pooling
        # With every layer frozen only the pooled vector is worth keeping, and embeddings are cheap.
        self._layers = layers if 0 < layers < encoder.architecture.depth and encoder.can_cut(layers) else 0
        self._open(
            folder and folder / f"states-{self._layers}",
            folder and folder / f"pooled-{self._layers}-{pooling}",
        )

    def precision(self) -> torch.autocast:
        """Mixed precision for the encoder's matrix products, where that is faster."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16)

    def refresh(self) -> None:
        self._pooled.refresh()
        self._states.refresh()

    def make_room(self, root: Path | None, limit_bytes: int, pieces: Sequence[Tokens]) -> None:
        """For these pieces, within the limit. If all would not fit, every other record under `root` goes."""
        self.refresh()
        wanted, width = {key_of(piece): len(piece) for piece in pieces}, self._encoder.architecture.width
        pooled_record = HEADER.size + 4 * width * (2 if self._pooling == "minmax" else 1)
        pooled = pooled_record * sum(key not in self._pooled for key in wanted)
        states = sum(
            HEADER.size + 2 * width * size for key, size in wanted.items() if key not in self._states
        )
        if root and bytes_in(root) + pooled + states * bool(self._layers) > limit_bytes:
            with suppress(OSError):
                self.keep_only(root, pieces)
                if bytes_in(root) > limit_bytes:  # the limit has been lowered
                    self.keep_only(root, [])
                    pooled = pooled_record * len(wanted)
        # Pooled vectors are small and save a whole pass, so they come first.
        room = max(0, limit_bytes - (bytes_in(root) if root else 0))
        for_states = max(0, room - pooled - min(room // 10, SPARE_POOLED_BYTES))
        self._states.room_bytes, self._pooled.room_bytes = for_states, room - for_states

    def keep_only(self, root: Path, pieces: Sequence[Tokens]) -> None:
        """Raises `OSError`."""
        old = self._states, self._pooled
        try:
            keep_only(root, [cache.folder for cache in old if cache.folder], set(map(key_of, pieces)))
        finally:
            self._open(self._states.folder, self._pooled.folder)
            for cache, was in zip((self._states, self._pooled), old, strict=True):
                cache.room_bytes = was.room_bytes
            self.refresh()

    def _open(self, states: Path | None, pooled: Path | None) -> None:
        self._states, self._pooled = Cache(states, spare_disk_bytes=SPARE_DISK_BYTES), Cache(pooled)
        self._on_gpu = {
            cache: GpuCache(gpu_cache_bytes(self.device)) for cache in (self._states, self._pooled)
        }

    def start(self, rows: Sequence[Tokens]) -> FrozenOutput | None:
        """What the frozen layers give, if that is kept. Rounded alike whether it was cached or not."""
        if self._layers == 0:
            return None

        def compute(missing: list[Tokens]) -> Sequence[Tensor]:
            states = as_cached(self._encoder.states(missing, self._layers))
            return torch.split(states.cpu(), [len(row) for row in missing])

        halves = self._through(self._states, rows, compute).view(torch.float16)
        return FrozenOutput(self._layers, halves.float().view(-1, self._encoder.architecture.width))

    def pooled(self, rows: Sequence[Tokens]) -> Tensor:
        """What the whole pretrained encoder gives: (rows, pooled width)."""

        def compute(missing: list[Tokens]) -> Sequence[Tensor]:
            weights = self._encoder.pretrained.mixed
            pooled = self._encoder.pool(weights, missing, self._pooling, self.start(missing))
            return pooled.float().cpu().unbind()

        return self._through(self._pooled, rows, compute).view(torch.float32).view(len(rows), -1)

    def _through(
        self, cache: Cache, rows: Sequence[Tokens], compute: Callable[[list[Tokens]], Sequence[Tensor]]
    ) -> Tensor:
        """The rows' records end to end, as bytes on the device."""
        if (joined := self._on_gpu[cache].joined(rows)) is not None:
            return joined
        records = [cache.get(row) or b"" for row in rows]
        if missing := [place for place, record in enumerate(records) if not record]:
            with torch.no_grad(), self.precision():
                results = compute([rows[place] for place in missing])
            for place, result in zip(missing, results, strict=True):
                records[place] = result.numpy().tobytes()
                cache.put(rows[place], records[place])
        joined = torch.from_numpy(np.frombuffer(bytearray().join(records), np.uint8)).to(self.device)
        if self._on_gpu[cache].has_room:
            self._on_gpu[cache].keep(rows, joined, [len(record) for record in records])
        return joined


class GpuCache:
    """Records that stay in a GPU's memory, so that an epoch need not carry them across again."""

    def __init__(self, cap_bytes: int) -> None:
        self._room_bytes = cap_bytes
        self._records: dict[bytes, Tensor] = {}

    @property
    def has_room(self) -> bool:
        return self._room_bytes > 0

    def joined(self, rows: Sequence[Tokens]) -> Tensor | None:
        """The rows' records end to end, if all are here."""
        found = [record for row in rows if (record := self._records.get(row.tobytes())) is not None]
        return torch.cat(found) if len(found) == len(rows) else None

    def keep(self, rows: Sequence[Tokens], joined: Tensor, sizes: list[int]) -> None:
        """Until it is full. Every epoch reads every row, so evicting one would gain nothing."""
        for row, record in zip(rows, torch.split(joined, sizes), strict=True):
            if len(record) <= self._room_bytes and row.tobytes() not in self._records:
                self._records[row.tobytes()] = record.clone()
                self._room_bytes -= len(record)
