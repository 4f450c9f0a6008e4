"""Takes records out of a cache folder: to keep it within its limit, and to forget deleted rows."""

import os
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from fedp2p.learner.cache.disk import HEADER, records_in


def bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*.records"):
        with suppress(OSError):  # another peer may be evicting too
            total += path.stat().st_size
    return total


def keep_only(root: Path, folders: Collection[Path], keys: Collection[bytes]) -> None:
    """Deletes every record under `root` but those with these keys in these folders. Raises `OSError`."""
    for path in list(root.rglob("*.records")):
        with suppress(FileNotFoundError):
            if path.parent not in folders or not _is_all_wanted(path, keys):
                if path.parent in folders:
                    with suppress(OSError):  # with no room for the copy, its records are computed again
                        _copy_wanted(path, keys)
                path.unlink()


def _is_all_wanted(path: Path, keys: Collection[bytes]) -> bool:
    """A torn record at the end is part of some row's features too."""
    wanted = sum(HEADER.size + size for key, _, size in records_in(path) if key in keys)
    return wanted == path.stat().st_size


def _copy_wanted(path: Path, keys: Collection[bytes]) -> None:
    if places := [(offset, size) for key, offset, size in records_in(path) if key in keys]:
        descriptor, _ = tempfile.mkstemp(".records", dir=path.parent)
        with os.fdopen(descriptor, "wb") as copy, path.open("rb", buffering=0) as original:
            for offset, size in places:
                copy.write(os.pread(original.fileno(), HEADER.size + size, offset))
