"""Which files a peer last started on, and how it read them, so that commands can find its rows."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from fedp2p.data.options import Reading
from fedp2p.errors import Failure
from fedp2p.storage.files import write_atomically

FILE, FORMAT = "sources.json", 1


class Sources(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    data: tuple[Path, ...] = ()
    reading: Reading = Reading()


def write_sources(state_dir: Path, data: tuple[Path, ...], reading: Reading) -> None:
    """A peer works without this record, as on a full disk."""
    per_file = tuple((path.absolute(), fields) for path, fields in reading.per_file)
    sources = Sources(data=tuple(map(Path.absolute, data)), reading=replace(reading, per_file=per_file))
    with suppress(Failure, UnicodeError):
        write_atomically(state_dir / FILE, [msgspec.json.encode(sources, enc_hook=str), b"\n"])


def read_sources(state_dir: Path) -> Sources:
    """With no files, if they aren't known."""
    with suppress(OSError, msgspec.DecodeError):
        content = (state_dir / FILE).read_bytes()
        sources = msgspec.json.decode(content, type=Sources, dec_hook=lambda _, text: Path(text))
        if sources.format == FORMAT:
            return sources
    return Sources()
