"""What a state folder says of its plan. It is read before the folder is opened, and changes nothing."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from fedp2p.config.plan import Plan, PlanFlags
from fedp2p.errors import BadInput
from fedp2p.storage import checkpoint
from fedp2p.storage.checkpoint import Checkpoint, Provenance, read_checkpoint, read_provenance
from fedp2p.storage.files import Damaged, read_record, write_record
from fedp2p.storage.migrations.plans import current_flags
from fedp2p.storage.places import default_state_dir

FORMAT = 3
FLAGS = "flags.json"
CHECKPOINTS = (checkpoint.NEWEST, checkpoint.PREVIOUS)


class _Flags(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    flags: dict[str, Any]


def write_flags(folder: Path, flags: PlanFlags) -> None:
    write_record(folder / FLAGS, _Flags(flags=dict(flags)))


def read_flags(path: Path) -> PlanFlags | None:
    """Those of the last start. None if there is no such file. Raises `Damaged`, or `BadInput`."""
    record = read_record(path, _Flags, FORMAT)
    if record is None:
        return None
    flags = current_flags(record.flags)
    try:
        plan = msgspec.convert(flags, Plan)
    except msgspec.ValidationError as error:
        raise Damaged(str(error)) from error
    return {field: getattr(plan, field) for field in flags}


def last_flags(folder: Path) -> PlanFlags | None:
    with suppress(Damaged):
        return read_flags(folder / FLAGS)
    return None


def last_checkpoint(folder: Path) -> Checkpoint | None:
    """The one that a peer would resume from."""
    for name in CHECKPOINTS:
        with suppress(Damaged):
            if saved := read_checkpoint(folder / name):
                return saved
    return None


def trained_with(folder: Path) -> Provenance | None:
    saved = last_checkpoint(folder)
    return saved.provenance if saved else None


def default_folders(data: Sequence[Path]) -> dict[str, Path]:
    """This user's state folders for these files, by federation."""
    named = ((_federation(folder), folder) for folder in default_state_dir("", data).parent.glob("*"))
    return {name: folder for name, folder in named if name and default_state_dir(name, data) == folder}


def _federation(folder: Path) -> str | None:
    with suppress(BadInput):  # it may be another peer's folder, of a newer format
        for name in CHECKPOINTS:
            if provenance := read_provenance(folder / name):
                return provenance.plan.federation
        return (last_flags(folder) or {}).get("federation")
    return None
