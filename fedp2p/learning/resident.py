"""Cached records that stay in a GPU's memory, so that an epoch need not carry them across again."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fedp2p.learning.tokens import Tokens


class Resident:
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
