"""Which files a peer last started on, and how it read them, so that commands can find its rows."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedp2p.data.options import Reading
from fedp2p.errors import Failure
from fedp2p.storage.records import Sources
from fedp2p.storage.table import SOURCES


def write_sources(state_dir: Path, data: tuple[Path, ...], reading: Reading) -> None:
    """A peer works without this record, as on a full disk."""
    per_file = tuple((path.absolute(), fields) for path, fields in reading.per_file)
    sources = Sources(data=tuple(map(Path.absolute, data)), reading=replace(reading, per_file=per_file))
    with suppress(Failure, UnicodeError):
        SOURCES.write(state_dir, sources)


def read_sources(state_dir: Path) -> Sources:
    """With no files, if they aren't known."""
    with suppress(Failure):
        return SOURCES.read(state_dir) or Sources()
    return Sources()
