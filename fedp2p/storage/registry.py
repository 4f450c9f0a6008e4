"""This user's peers on this machine: which are running, and which saved a model last."""

import contextlib
import hashlib
import os
from pathlib import Path

import msgspec
import psutil

from fedp2p.errors import Failure
from fedp2p.storage.files import Damaged, private_folder, read_record, write_record
from fedp2p.storage.places import state_home

FORMAT = 1


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    state_dir: str
    status_url: str
    process_id: int
    process_started: float  # tells the process from a later one with the same id
    started_after_boot_s: float  # does so after a clock step too


def register(state_dir: Path, status_url: str) -> None:
    """A peer works without its listing, as under a read-only home."""
    listing = Listing(
        state_dir=str(state_dir.resolve()),
        status_url=status_url,
        process_id=os.getpid(),
        process_started=psutil.Process().create_time(),
        started_after_boot_s=_started_after_boot_s(os.getpid()),
    )
    with contextlib.suppress(Failure, OSError, UnicodeError):
        for path, old in _listings().items():
            if not Path(old.state_dir).exists():
                path.unlink(missing_ok=True)
        private_folder(private_folder(state_home()) / "listings")
        write_record(_listing_path(state_dir), listing)


def running_peers() -> list[str]:
    """Their status URLs."""
    return sorted(listing.status_url for listing in _listings().values() if _is_running(listing))


def running_in(state_dir: Path, process_id: int | None = None) -> str | None:
    """The status URL of the peer that uses this folder."""
    listing = _read(_listing_path(state_dir))
    running = listing and _is_running(listing) and process_id in (None, listing.process_id)
    return listing.status_url if listing and running else None


def state_dirs() -> list[Path]:
    return [Path(listing.state_dir) for listing in _listings().values()]


def _listing_path(state_dir: Path) -> Path:
    name = hashlib.sha256(os.fsencode(state_dir.resolve())).hexdigest()[:16]
    return state_home() / "listings" / f"{name}.json"


def _listings() -> dict[Path, Listing]:
    return {path: listing for path in (state_home() / "listings").glob("*.json") if (listing := _read(path))}


def _read(path: Path) -> Listing | None:
    try:
        return read_record(path, Listing, FORMAT)
    except (Damaged, Failure):
        return None


def _is_running(listing: Listing) -> bool:
    try:
        process = psutil.Process(listing.process_id)
        same = (
            abs(process.create_time() - listing.process_started) < 2
            or abs(_started_after_boot_s(process.pid) - listing.started_after_boot_s) < 0.005
        )
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _started_after_boot_s(process_id: int) -> float:
    """Linux counts a start from the boot, and psutil adds the boot's time, which moves with the clock."""
    booted = psutil.boot_time()  # first, since psutil 6 goes on using what this call last read
    return psutil.Process(process_id).create_time() - booted
