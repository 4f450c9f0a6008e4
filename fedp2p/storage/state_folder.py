"""A running peer's own folder: its identity, checkpoints, versions and journal."""

import logging
import secrets
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec import structs

from fedp2p.config.plan import PlanFlags
from fedp2p.errors import BadInput, Failure
from fedp2p.storage import table
from fedp2p.storage.audit import Audit
from fedp2p.storage.checkpoint import (
    NEWEST,
    PREVIOUS,
    Checkpoint,
    last_checkpoint,
    read_checkpoint,
    read_provenance,
)
from fedp2p.storage.files import Damaged, name_aside, private_folder
from fedp2p.storage.journal import FileJournal, disclosure_in
from fedp2p.storage.records import Identity, SavedFlags, Sent
from fedp2p.storage.versions import VersionStore

log = logging.getLogger(__name__)

LOCK = "lock"


class StateFolder:
    """Opening it takes its lock and reads it. Nothing changes until every format is known to be readable."""

    identity: Identity
    checkpoint: Checkpoint | None

    def __init__(self, path: Path, fresh: bool) -> None:
        self.path = private_folder(path)
        self.cache = path / "cache"
        self.versions, self.audit = VersionStore(path), Audit(path)
        self.warnings: list[str] = []
        self._lock = FileLock(path / LOCK, mode=0o600)
        try:
            with ExitStack() as unless_read:
                unless_read.enter_context(self._lock.acquire(blocking=False))
                self._read(fresh)
                unless_read.pop_all()
        except Timeout as error:
            raise BadInput(
                f"another peer is using {path}: stop it, or give this one another --state-dir"
            ) from error
        except OSError as error:
            raise BadInput(f"can't use the folder {path}: {error.strerror}; choose another") from error

    def count_boot(self) -> None:
        """On a full disk the peer still starts, so that it can serve its model."""
        try:
            self.journal.check_writable()
            table.IDENTITY.write(self.path, self.identity)
        except Failure as failure:
            log.warning("%s", failure)
            # The next start would have this number again, and could repeat its masks.
            self.identity = structs.replace(self.identity, boot=_unused_boot())
        for file in table.MIGRATED_BY_THE_CHECKPOINT:  # which is soon replaced, unless the disk is full
            with suppress(Failure):
                if record := file.read(self.path):
                    file.write(self.path, record)

    def retire_key(self) -> None:
        """A member's keys now hold it. Should they be lost, that member's id must not come back."""
        secret_key, first_key = secrets.token_bytes(32), self.identity.rows_key
        self.identity = Identity(secret_key=secret_key, boot=self.identity.boot, first_key=first_key)
        with suppress(Failure):
            table.IDENTITY.write(self.path, self.identity)

    def boot_again(self, as_a_copy: bool = False) -> None:
        """For a peer that starts again within one process."""
        if as_a_copy:
            with suppress(OSError):
                (self.path / table.IDS.name).unlink()  # they are the original's
        boot = _unused_boot() if as_a_copy else self.identity.boot + 1
        self.identity = structs.replace(self.identity, boot=boot)
        self.count_boot()
        self.checkpoint = last_checkpoint(self.path)

    def remember_flags(self, flags: PlanFlags) -> None:
        with suppress(Failure):  # `count_boot` has warned of the disk
            table.FLAGS.write(self.path, SavedFlags(dict(flags)))

    def close(self) -> None:
        self._lock.release()

    def _read(self, fresh: bool) -> None:
        path, saved = self.path, None
        damaged = {file.name: damage for file in table.ALL if (damage := file.examine(path)[1])}
        self.versions.kept()  # refuses one of a newer format
        read_provenance(path / PREVIOUS)  # likewise, as the next save would replace it
        for name in (NEWEST, PREVIOUS):
            try:
                saved = saved or read_checkpoint(path / name)
            except Damaged as error:
                damaged[name] = error
        disclosure = disclosure_in(path, saved)

        for name, damage in damaged.items():
            self._set_aside(name, damage)
        if saved and saved.finished:
            with suppress(*() if fresh else (Failure,)):  # on a full disk, the checkpoint's model is served
                self.versions.keep(saved.finished)
        if fresh:
            table.SENT.write(path, Sent(disclosure))  # before the traces of a gap go
            if saved:
                self.audit.note("left", "The user left the federation, with --fresh. Its versions are kept.")
            for name in (*(file.name for file in table.ALL if not file.outlasts_fresh), NEWEST, PREVIOUS):
                (path / name).unlink(missing_ok=True)
            saved = None
        self.checkpoint, self.journal = saved, FileJournal(path, disclosure)
        if identity := table.IDENTITY.read(path):
            self.identity = structs.replace(identity, boot=identity.boot + 1)
        else:
            self.identity = Identity(secret_key=secrets.token_bytes(32), boot=_unused_boot() if saved else 0)

    def _set_aside(self, name: str, damage: Damaged) -> None:
        aside = name_aside(self.path / name)
        if file := next((one for one in table.ALL if one.name == name and one.stand_in), None):
            file.write(self.path, file.stand_in, keep_old_as=aside)  # a full disk must not erase it
        else:
            (self.path / name).replace(aside)
        self.warnings.append(warning := f"{name} was damaged ({damage}), and is kept as {aside.name}")
        log.warning("%s in %s; recovering from what is left and from the members", warning, self.path)


def is_in_use(path: Path) -> bool:
    """Whether a peer runs in this folder, under whatever user or container."""
    try:
        with FileLock(path / LOCK, mode=0o600, blocking=False):
            return False
    except Timeout:
        return True
    except OSError as error:
        raise BadInput(
            f"can't use the folder {path}: {error.strerror}; run this as its peer's user"
        ) from error


def _unused_boot() -> int:
    """Batches are shuffled by boot, and a peer that has trained before must not repeat one."""
    return 1 + secrets.randbelow(2**20)
