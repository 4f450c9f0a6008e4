"""The work that no training changes, done once for each text and then read from the cache."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fedp2p.learning.architecture import Architecture
from fedp2p.learning.cache import Cache
from fedp2p.learning.device import resident_bytes
from fedp2p.learning.encoder import Encoder, Packing
from fedp2p.learning.resident import Resident
from fedp2p.learning.tokens import Tokens
from fedp2p.learning.weights import Weights

STATES_CAP_BYTES = 8 * 2**30


class FrozenWork:
    """Each method takes a batch of rows, and writes what it computes for them to the cache."""

    def __init__(
        self, architecture: Architecture, pretrained: Weights, layers: int, pooling: str, folder: Path | None
    ) -> None:
        self.device = pretrained["words.weight"].device
        self._bfloat16 = pretrained["0.query.weight"].dtype == torch.bfloat16
        self._encoder = Encoder(architecture, pretrained)
        self._width, self._pooling = architecture.width, pooling
        # With every layer frozen only the pooled vector is worth keeping, and embeddings are cheap.
        self._layers = layers if layers < architecture.depth else 0
        self._states = Cache(folder and folder / f"states-{self._layers}", STATES_CAP_BYTES)
        self._pooled = Cache(folder and folder / f"pooled-{self._layers}-{pooling}")
        self._resident = {
            cache: Resident(resident_bytes(self.device)) for cache in (self._states, self._pooled)
        }

    def precision(self) -> torch.autocast:
        """Mixed precision for the encoder's matrix products, where that is faster."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self._bfloat16)

    def refresh(self) -> None:
        self._pooled.refresh()
        self._states.refresh()

    def states(self, rows: Sequence[Tokens]) -> Tensor:
        """What the frozen layers give: (tokens, width). Rounded alike whether it was cached or not."""
        if self._layers == 0:
            return self._encoder.embed(rows)

        def compute(missing: list[Tokens]) -> Sequence[Tensor]:
            lengths = [len(row) for row in missing]
            states = self._encoder.embed(missing)
            states = self._encoder.run(states, Packing(lengths, self.device), range(self._layers))
            return torch.split(states.half().cpu(), lengths)

        halves = self._through(self._states, rows, compute).view(torch.float16)
        return halves.float().view(-1, self._width)

    def pooled(self, rows: Sequence[Tokens]) -> Tensor:
        """What the whole pretrained encoder gives: (rows, pooled width)."""

        def compute(missing: list[Tokens]) -> Sequence[Tensor]:
            packing = Packing([len(row) for row in missing], self.device)
            pooled = self._encoder.pool(self.states(missing), packing, self._layers, self._pooling)
            return pooled.float().cpu().unbind()

        return self._through(self._pooled, rows, compute).view(torch.float32).view(len(rows), -1)

    def _through(
        self, cache: Cache, rows: Sequence[Tokens], compute: Callable[[list[Tokens]], Sequence[Tensor]]
    ) -> Tensor:
        """The rows' records end to end, as bytes on the device."""
        if (joined := self._resident[cache].joined(rows)) is not None:
            return joined
        records = [cache.get(row) or b"" for row in rows]
        if missing := [place for place, record in enumerate(records) if not record]:
            with torch.no_grad(), self.precision():
                results = compute([rows[place] for place in missing])
            for place, result in zip(missing, results, strict=True):
                records[place] = result.numpy().tobytes()
                cache.put(rows[place], records[place])
        joined = torch.from_numpy(np.frombuffer(bytearray().join(records), np.uint8)).to(self.device)
        if self._resident[cache].has_room:
            self._resident[cache].keep(rows, joined, [len(record) for record in records])
        return joined
