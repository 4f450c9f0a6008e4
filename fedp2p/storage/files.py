"""Files that only their owner can read, and that a crash leaves either old or new."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISDIR
from typing import TypeVar

import msgspec
from filelock import FileLock

from fedp2p.errors import BadInput, Failure
from fedp2p.machine.resources import sync_to_disk
from fedp2p.storage.places import how_to_move

RecordT = TypeVar("RecordT")


class Damaged(Exception):
    """A stored file is torn or corrupt."""


class _Versioned(msgspec.Struct):
    format: int


def private_folder(path: Path) -> Path:
    try:
        for folder in (*reversed(path.parents), path):  # `parents=True` would leave them open to all
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, "it is read-only")
        if not any(path.iterdir()):  # one that holds other things is the user's to guard
            with suppress(PermissionError):  # such as a mounted volume; its files are private all the same
                path.chmod(0o700)
    except FileExistsError as error:
        raise BadInput(f"{error.filename} is not a folder: {how_to_move(path)}") from error
    except OSError as error:
        raise BadInput(f"can't use the folder {path}: {error.strerror}; {how_to_move(path)}") from error
    return path


@contextmanager
def locked(path: Path, timeout_s: float = -1) -> Iterator[None]:
    """Against this user's other processes. Raises `Failure`."""
    try:
        with FileLock(path, mode=0o600, timeout=timeout_s):
            yield
    except OSError as error:
        cause = error.strerror or f"{path.name} is in use"
        raise Failure(f"can't write in {path.parent}: {cause}; free some space or fix the folder") from error


def write_new(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    """Never replaces a file or follows a link. Raises `OSError`, and then leaves nothing behind."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(pieces)
            file.flush()
            sync_to_disk(descriptor)
    except OSError:
        path.unlink()
        raise


def write_atomically(
    path: Path, pieces: Iterable[bytes | memoryview], keep_old_as: Path | None = None
) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.unlink(missing_ok=True)  # a crash may have left one
        write_new(partial, pieces)
        if keep_old_as and path.exists():
            _keep_as(path, keep_old_as)
        partial.replace(path)
        sync_path(path.parent)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise Failure(f"can't write {path}: {error.strerror}; free some space or fix its folder") from error


def _keep_as(path: Path, kept: Path) -> None:
    """By a second name, so that neither a reader nor a crash finds `path` missing."""
    kept.unlink(missing_ok=True)
    try:
        kept.hardlink_to(path)
    except OSError:  # some network shares have no hard links
        write_new(kept, [path.read_bytes()])


def write_record(path: Path, record: object, keep_old_as: Path | None = None) -> None:
    write_atomically(path, [msgspec.json.encode(record), b"\n"], keep_old_as)


def remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
        sync_path(path.parent)
    except OSError as error:
        raise Failure(f"can't delete {path}: {error.strerror}; fix its folder") from error


def read_record(path: Path, kind: type[RecordT], newest_format: int) -> RecordT | None:
    """None if there is no such file. Raises `Damaged`, or `BadInput` for a newer format."""
    try:
        return parse_record(path.read_bytes(), path, kind, newest_format)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}") from error


def parse_record(data: bytes, path: Path, kind: type[RecordT], newest_format: int) -> RecordT:
    try:
        found = msgspec.json.decode(data, type=_Versioned).format
        if found > newest_format:
            raise BadInput(
                f"{path} has format {found}, and this fedp2p reads up to {newest_format}: "
                "upgrade fedp2p. The file is untouched"
            )
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Damaged(str(error)) from error


def stamp(path: Path) -> object:
    """Changes when a file is replaced, or a folder's entries change, however coarse the disk's clock is."""
    try:
        facts = path.stat()
        entries = S_ISDIR(facts.st_mode) and set(os.listdir(path))  # noqa: PTH208 (it is called very often)
        return facts.st_ino, facts.st_mtime_ns, facts.st_size, entries
    except OSError:
        return None


def name_aside(path: Path) -> Path:
    """A free name under which to keep a damaged file."""
    number = 1
    while (aside := path.with_name(f"{path.name}.damaged-{number}")).exists():
        number += 1
    return aside


def sync_path(path: Path) -> None:
    """A file or a folder. A rename survives a power cut only once its folder is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_to_disk(descriptor)
    finally:
        os.close(descriptor)
