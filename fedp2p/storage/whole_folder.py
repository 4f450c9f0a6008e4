"""A folder that appears whole or not at all, even if its writer is killed.

It is written under a hidden name beside its place, and renamed. The writer holds a lock on it, so a hidden
folder with no lock is a dead writer's, and is deleted. An empty folder that can't be renamed, such as a
mounted volume, holds the hidden one instead, and the files move up at the end.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fedp2p.errors import BadInput, Failure
from fedp2p.storage.files import sync_path, write_new

PARTIAL = ".fedp2p-partial"
MOVING = ".moving"  # in a hidden folder: the names of the files that have begun to move up


def require_free(folder: Path) -> None:
    if folder.exists() and not (
        folder.is_dir() and set(folder.iterdir()) <= {folder / PARTIAL, *_moved(folder)}
    ):
        raise BadInput(f"{folder} exists and is not an empty folder: name a new one, or delete it first")


@contextmanager
def whole_folder(folder: Path, last: Sequence[str] = ()) -> Iterator[Path]:
    """Yields where to write. Files that must move one by one end with `last`. Raises `OSError`."""
    if os.access((real := Path(os.path.realpath(folder))).parent, os.X_OK):
        folder = real
    require_free(folder)
    beside = folder.parent / f"{PARTIAL}-{hashlib.sha256(os.fsencode(folder.name)).hexdigest()[:12]}"
    with ExitStack() as held:
        try:
            _discard(beside)
            if existed := folder.exists():
                held.enter_context(_locked(folder))
                _clear(folder)
                partial = _set_aside(folder, beside)
            else:
                (partial := beside).mkdir(parents=True)
                held.enter_context(_locked(partial))
        except BlockingIOError:
            raise Failure(
                f"another export is writing {folder}: wait for it, or name another folder"
            ) from None
        try:
            yield partial
            for path in (*partial.iterdir(), partial):
                sync_path(path)
            if partial == beside:
                partial.rename(folder)
            else:
                _move_up(partial, last)
        except BaseException:
            with suppress(OSError):
                _undo(partial, folder, existed)
            raise
    with suppress(OSError):  # the parent may be closed to this user
        sync_path(folder)
        sync_path(folder.parent)
        for other in folder.parent.glob(f"{PARTIAL}-*"):
            with suppress(OSError):
                _discard(other, lock_needed=True)


def _set_aside(folder: Path, beside: Path) -> Path:
    """The user's own empty folder is the one that is filled, so that it keeps its owner and mode."""
    try:
        return folder.rename(beside)
    except OSError:
        (folder / PARTIAL).mkdir()
        return folder / PARTIAL


def _move_up(partial: Path, last: Sequence[str]) -> None:
    names = sorted(
        (path.name for path in partial.iterdir()), key=lambda name: [name == one for one in last[::-1]]
    )
    write_new(partial / MOVING, ["\n".join(names).encode()])
    for name in names:
        (partial / name).rename(partial.parent / name)
    shutil.rmtree(partial)


def _moved(folder: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        names = (folder / PARTIAL / MOVING).read_text().splitlines()
        return [path for path in folder.iterdir() if path.name in names]
    return []


def _clear(folder: Path) -> None:
    """Of what a writer inside it has left."""
    for path in _moved(folder):
        path.unlink()
    with suppress(FileNotFoundError):
        shutil.rmtree(folder / PARTIAL)


def _undo(partial: Path, folder: Path, existed: bool) -> None:
    if partial.name == PARTIAL:
        _clear(folder)
    elif existed:
        for path in partial.iterdir():
            path.unlink()
        partial.rename(folder)
    else:
        shutil.rmtree(partial)


def _discard(partial: Path, lock_needed: bool = False) -> None:
    with suppress(FileNotFoundError), _locked(partial, lock_needed):
        shutil.rmtree(partial)


@contextmanager
def _locked(folder: Path, needed: bool = False) -> Iterator[None]:
    """Raises `BlockingIOError` if another has it. The lock follows a rename, and ends with its process.

    Some network shares lock no folder. There, only a lock that is `needed` fails.
    """
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if needed or isinstance(error, BlockingIOError):
                raise
        yield
    finally:
        os.close(descriptor)
