"""The member ids that a state folder has had, which tell whose versions it holds.

A peer takes a new id under --fresh, after its removal, or when it has lost its keys, and its versions stay.
"""

import os
from contextlib import suppress
from pathlib import Path

from fedp2p.config.plan import Plan
from fedp2p.errors import Failure
from fedp2p.privacy.masks import Masker
from fedp2p.protocol.records import MAX_OTHER_IDS
from fedp2p.storage import registry, table
from fedp2p.storage.checkpoint import NEWEST
from fedp2p.storage.records import Ids
from fedp2p.storage.saved_plan import last_flags
from fedp2p.storage.sources import read_sources
from fedp2p.storage.versions import VERSIONS


def ids_of(folder: Path) -> tuple[str, ...]:
    """Oldest first, and as far as they can be read."""
    ids = list(_recorded(folder))
    with suppress(Failure):
        if keys := table.KEYS.read(folder):
            ids.append(keys.member_id)
        elif one := table.IDENTITY.read(folder):
            ids.append(Masker(one.secret_key).member_id)
    return tuple(dict.fromkeys(ids))[-MAX_OTHER_IDS:]


def record_id(folder: Path, member_id: str) -> None:
    ids = tuple(dict.fromkeys([*ids_of(folder), member_id]))[-MAX_OTHER_IDS:]
    if ids != _recorded(folder):
        table.IDS.write(folder, Ids(inode=folder.stat().st_ino, ids=ids))


def idle_folders() -> dict[str, Path]:
    """This user's state folders in which no peer runs, by each of their ids."""
    idle = (folder for folder in registry.state_dirs() if not registry.running_in(folder))
    return {member_id: folder for folder in idle for member_id in ids_of(folder)}


def is_left_behind(folder: Path, own: Path) -> bool:
    """Whether it may be `own` from before a data file was renamed. It then lacks that file."""
    with suppress(Failure):
        names = {(last_flags(one) or {}).get("federation", Plan().federation) for one in (folder, own)}
        return len(names) == 1 and not all(map(os.path.exists, read_sources(folder).data))
    return False


def is_cleared(folder: Path) -> bool:
    """Of models and features. One whose parent is missing too may be on a disk that is not mounted."""
    try:
        names = [path.name for path in folder.iterdir() if path.suffix != ".lock"]
    except OSError as error:
        return isinstance(error, FileNotFoundError) and folder.parent.is_dir()
    return not any(name.lstrip(".").startswith((NEWEST, VERSIONS, "cache")) for name in names)


def _recorded(folder: Path) -> tuple[str, ...]:
    with suppress(Failure, OSError):
        record = table.IDS.read(folder)
        if record and record.inode == folder.stat().st_ino:
            return record.ids
    return ()
