"""Where things are kept for this user. FEDP2P_HOME moves all of it."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

import platformdirs


def state_home() -> Path:
    return Path(os.environ.get("FEDP2P_HOME") or platformdirs.user_state_dir("fedp2p", appauthor=False))


def saved_key_path() -> Path:
    folder = os.environ.get("FEDP2P_HOME") or platformdirs.user_config_dir("fedp2p", appauthor=False)
    return Path(folder) / "federation.key"


def how_to_move(folder: Path) -> str:
    """What to tell a user who can't use this folder, and may never have chosen it."""
    if folder.is_relative_to(state_home() / "peers"):
        return "give --state-dir a writable folder, or set FEDP2P_HOME to one"
    if folder.is_relative_to(state_home()) or folder == saved_key_path().parent:
        return "set FEDP2P_HOME to a writable folder"
    return "choose another"


def default_state_dir(federation: str, data: Sequence[Path]) -> Path:
    """One for each federation and set of files, so that several peers can share a machine."""
    paths = sorted(os.fsencode(os.path.realpath(path)) for path in data)
    digest = hashlib.sha256(b"\0".join([os.fsencode(federation), *paths])).hexdigest()[:10]
    readable = re.sub(
        r"[^\w-]+",
        "_",
        f"{federation}-{min((path.stem for path in data), default='no-data')}",
        flags=re.ASCII,
    )
    return state_home() / "peers" / f"{readable[:80]}-{digest}"
