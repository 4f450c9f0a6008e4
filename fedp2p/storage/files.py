"""Files that only their owner can read, and that a crash leaves either old or new."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from fedp2p.errors import BadInput, Failure

Record = TypeVar("Record", bound=msgspec.Struct)


class Damaged(Exception):
    """A stored file is torn or corrupt."""


class _Versioned(msgspec.Struct):
    format: int


def private_folder(path: Path) -> Path:
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(path.iterdir()):  # one that holds other things is the user's to guard
            path.chmod(0o700)
    except OSError as error:
        raise BadInput(f"can't use the folder {path}: {error.strerror}; choose another") from error
    return path


def write_atomically(
    path: Path, pieces: Iterable[bytes | memoryview], keep_old_as: Path | None = None
) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as and path.exists():
            path.replace(keep_old_as)
        partial.replace(path)
        _sync_folder(path.parent)
    except OSError as error:
        partial.unlink(missing_ok=True)
        raise Failure(f"can't write {path}: {error.strerror}; free some space or fix its folder") from error


def write_record(path: Path, record: msgspec.Struct) -> None:
    write_atomically(path, [msgspec.json.encode(record), b"\n"])


def read_record(path: Path, kind: type[Record], newest_format: int) -> Record | None:
    """None if there is no such file. Raises `Damaged`, or `BadInput` for a newer format."""
    try:
        return parse_record(path.read_bytes(), path, kind, newest_format)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}") from error


def parse_record(data: bytes, path: Path, kind: type[Record], newest_format: int) -> Record:
    try:
        found = msgspec.json.decode(data, type=_Versioned).format
        if found > newest_format:
            raise BadInput(
                f"{path} has format {found}, and this fedp2p reads up to {newest_format}: "
                "upgrade fedp2p. The file is untouched"
            )
        return msgspec.json.decode(data, type=kind)
    except ValueError as error:
        raise Damaged(str(error)) from error


def set_aside(path: Path) -> Path:
    number = 1
    while (aside := path.with_name(f"{path.name}.damaged-{number}")).exists():
        number += 1
    return path.replace(aside)


def _sync_folder(folder: Path) -> None:
    """A rename survives a power cut only once its folder is on disk. Windows has no such call."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
