"""The shards of a demo. A user's loader has read their rows, and fedp2p can't write that loader's format."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from fedp2p.data.dataset import Dataset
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


def write_packed(shards: Sequence[Dataset], folder: Path, inputs: Sequence[Path] = ()) -> list[Path]:
    """As `write_shards` does for texts."""
    paths = [folder / f"shard{number}{SUFFIX}" for number in range(1, len(shards) + 1)]
    try:
        if taken := [one for one in paths if one.exists() and any(map(one.samefile, inputs))]:
            raise BadInput(
                f"{taken[0]} is the input and would be overwritten; give another folder with --out"
            )
        for shard, path in zip(shards, paths, strict=True):
            groups = list(shard.groups) or [""] * len(shard.texts)
            path.write_bytes(msgspec.json.encode(PackedRows(shard.texts, groups)))
    except OSError as error:
        raise BadInput(
            f"can't write to {folder} ({error.strerror}); give another folder with --out"
        ) from None
    return paths


def read_packed(path: Path) -> PackedRows:
    try:
        return msgspec.json.decode(path.read_bytes(), type=PackedRows)
    except (OSError, ValueError):
        raise BadInput(f"{path} is no shard of a demo: run the demo again") from None
