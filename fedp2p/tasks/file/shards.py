"""The shards of a demo. A user's loader has read their rows, and fedp2p can't write that loader's format."""

from pathlib import Path
from typing import TextIO

import msgspec

from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import ShardFormat
from fedp2p.errors import BadInput

SUFFIX = ".fedp2p-rows"


class PackedRows(msgspec.Struct, frozen=True):
    rows: list[str]
    groups: list[str]
    warnings: list[str] = []

    def as_dataset(self) -> Dataset:
        groups = self.groups if any(self.groups) else ()
        return Dataset(
            self.rows, [""] * len(self.rows), text_columns=(), groups=groups, warnings=tuple(self.warnings)
        )


def _write(stream: TextIO, shard: Dataset) -> None:
    groups = list(shard.groups) or [""] * len(shard.texts)
    stream.write(msgspec.json.encode(PackedRows(shard.texts, groups)).decode())


PACKED = ShardFormat(SUFFIX, _write)


def read_packed(path: Path) -> PackedRows:
    try:
        return msgspec.json.decode(path.read_bytes(), type=PackedRows)
    except (OSError, ValueError):
        raise BadInput(f"{path} is no shard of a demo: run the demo again") from None
