"""A flag that names a file to write."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fedp2p.errors import BadInput


def check_free(flag: str, path: Path, *first_line_ends: str, inputs: Iterable[Path] = ()) -> None:
    """Only the command's own earlier output may be replaced, which is known by how its first line ends."""
    if not path.parent.is_dir():
        raise BadInput(f"{flag} {path}: there is no folder {path.parent}; make it first")
    if not path.exists():
        return
    endings = tuple(f"{end}\n".encode() for end in first_line_ends)
    with suppress(OSError), path.open("rb") as file:
        if file.readline(2**16).endswith(endings) and not any(map(path.samefile, inputs)):
            return
    raise BadInput(f"{flag} {path} exists, and would be written over: name a new file, or delete it first")
