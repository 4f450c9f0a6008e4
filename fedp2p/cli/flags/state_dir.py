"""Which peer a command acts on."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

from fedp2p.errors import BadInput, printable
from fedp2p.storage import registry
from fedp2p.storage.checkpoint import NEWEST, PREVIOUS
from fedp2p.storage.table import IDENTITY


def add_state_dir_flag(parser: ArgumentParser) -> None:
    """It may be added to a command and to its subcommands, and given to either."""
    parser.add_argument(
        "--state-dir", type=Path, metavar="DIR", default=SUPPRESS, help="default: this machine's newest"
    )


def state_dir_from(arguments: Namespace, *, running: bool = False) -> Path:
    """With `running`, the command needs a peer that runs there."""
    folder: Path | None = getattr(arguments, "state_dir", None)
    if folder is None:
        if not (folders := [one for one in registry.state_dirs() if _changed_at(one)]):
            raise BadInput(
                "no peer has run on this machine: start one with `fedp2p peer`, or give --state-dir"
            )
        folder = max(folders, key=lambda one: (running and bool(registry.running_in(one)), _changed_at(one)))
        print(printable(f"Using the peer in {folder}"), file=sys.stderr)
    elif not _changed_at(folder):
        raise BadInput(f"{folder} is no peer's state folder: check --state-dir")
    return folder


def _changed_at(folder: Path) -> float:
    times = [0.0]
    for name in (NEWEST, PREVIOUS, IDENTITY.name):
        with suppress(OSError):
            times.append((folder / name).stat().st_mtime)
    return max(times)
