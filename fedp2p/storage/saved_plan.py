"""What a state folder says of its plan. It is read before the folder is opened, and changes nothing."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedp2p.config.plan import PlanFlags
from fedp2p.errors import BadInput
from fedp2p.storage import table
from fedp2p.storage.checkpoint import last_provenance
from fedp2p.storage.places import default_state_dir


def last_flags(folder: Path) -> PlanFlags | None:
    """Those of the last start."""
    record = table.FLAGS.read(folder)
    return record.flags if record else None


def default_folders(data: Sequence[Path]) -> dict[str, Path]:
    """This user's state folders for these files, by federation."""
    named = ((_federation(folder), folder) for folder in default_state_dir("", data).parent.glob("*"))
    return {name: folder for name, folder in named if name and default_state_dir(name, data) == folder}


def _federation(folder: Path) -> str | None:
    with suppress(BadInput):  # it may be another peer's folder, of a newer format
        if provenance := last_provenance(folder):
            return provenance.plan.federation
        return (last_flags(folder) or {}).get("federation")
    return None
