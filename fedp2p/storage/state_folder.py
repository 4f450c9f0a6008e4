"""A running peer's own folder: its identity, members, checkpoints, versions and journal."""

import logging
import secrets
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
from filelock import FileLock, Timeout

from fedp2p.config.plan import PlanFlags
from fedp2p.errors import BadInput, Failure
from fedp2p.privacy.disclosure import Disclosure
from fedp2p.protocol.records import Address
from fedp2p.storage import checkpoint, journal
from fedp2p.storage.audit import Audit
from fedp2p.storage.checkpoint import Checkpoint, read_checkpoint
from fedp2p.storage.files import Damaged, name_aside, private_folder, read_record, write_record
from fedp2p.storage.given_rows import GIVEN, read_given, write_given
from fedp2p.storage.key import Key
from fedp2p.storage.migrations import records as older
from fedp2p.storage.requests import STANDING, read_standing, write_standing
from fedp2p.storage.saved_plan import FLAGS, read_flags, write_flags
from fedp2p.storage.versions import VersionStore

log = logging.getLogger(__name__)
T = TypeVar("T")

FORMAT = 2
IDENTITY, IDS, MEMBERS, LOCK = "identity.json", "ids.json", "members.json", "lock"
FORGOTTEN_BY_FRESH = (
    IDENTITY,
    MEMBERS,
    FLAGS,
    STANDING,
    GIVEN,
    journal.SUMMED,
    checkpoint.NEWEST,
    checkpoint.PREVIOUS,
)
CAUTIOUS_SUMMED = journal.Summed(rosters={"solve": journal.UNKNOWN_ROSTER})  # it may have been sent whole


class Identity(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    secret_key: Key
    boot: Annotated[int, msgspec.Meta(ge=0, lt=2**28)]
    first_key: Key | None = None  # if the peer has had to change its id

    @property
    def rows_key(self) -> bytes:
        """Keys the tag of its rows, which outlasts a change of id."""
        return self.first_key or self.secret_key


class Members(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    addresses: tuple[Address, ...]


class StateFolder:
    """Opening it takes its lock and reads it. Nothing changes until every format is known to be readable."""

    identity: Identity
    checkpoint: Checkpoint | None

    def __init__(self, path: Path, fresh: bool) -> None:
        self.path = private_folder(path)
        self.cache = path / "cache"
        self.versions, self.audit = VersionStore(path), Audit(path)
        self.warnings: list[str] = []
        self.addresses: tuple[str, ...] = ()
        self._damaged: list[tuple[Path, Damaged]] = []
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
            write_record(self.path / IDENTITY, self.identity)
        except Failure as failure:
            log.warning("%s", failure)
            self._change_id()  # an id whose start is not on record could repeat its masks

    def become_another_member(self) -> None:
        with suppress(OSError):
            (self.path / IDS).unlink()  # they are the original's
        self._change_id()
        self.boot_again()

    def boot_again(self) -> None:
        """For a peer that starts again within one process."""
        self.identity = msgspec.structs.replace(self.identity, boot=self.identity.boot + 1)
        self.count_boot()
        self.checkpoint = read_checkpoint(self.path / checkpoint.NEWEST)
        self.standing, self.given = read_standing(self.path / STANDING), read_given(self.path / GIVEN)

    def remember_flags(self, flags: PlanFlags) -> None:
        with suppress(Failure):  # `count_boot` has warned of the disk
            write_flags(self.path, flags)

    def _change_id(self) -> None:
        self.identity = Identity(
            secret_key=secrets.token_bytes(32), boot=_unused_boot(), first_key=self.identity.rows_key
        )

    def remember(self, addresses: tuple[str, ...]) -> None:
        if addresses != self.addresses:
            write_record(self.path / MEMBERS, Members(addresses=addresses))
            self.addresses = addresses

    def close(self) -> None:
        self._lock.release()

    def _read(self, fresh: bool) -> None:
        identity = self._unless_damaged(IDENTITY, lambda path: read_record(path, Identity, FORMAT))
        members = self._unless_damaged(MEMBERS, lambda path: read_record(path, Members, FORMAT))
        self._unless_damaged(FLAGS, read_flags)
        self.standing = None if fresh else self._unless_damaged(STANDING, read_standing)
        self.given = None if fresh else self._unless_damaged(GIVEN, read_given)
        self.versions.serving()
        summed = self._unless_damaged(
            journal.SUMMED, lambda path: read_record(path, journal.Summed, journal.FORMAT)
        )
        if any(path.name == journal.SUMMED for path, _ in self._damaged):
            summed = CAUTIOUS_SUMMED
        checkpoint.refuse_newer_format(self.path / checkpoint.PREVIOUS)  # the next save would replace it
        saved = self._unless_damaged(checkpoint.NEWEST, read_checkpoint)
        saved = saved or self._unless_damaged(checkpoint.PREVIOUS, read_checkpoint)
        disclosure = self._disclosure(summed, saved)
        self.journal = journal.FileJournal(self.path, None if fresh else summed, disclosure)

        self._set_damaged_aside()
        if saved and saved.finished:
            with suppress(*() if fresh else (Failure,)):  # on a full disk, the checkpoint's model is served
                self.versions.keep(saved.finished)
        if not fresh:
            self._migrate(saved)
        else:
            self.journal.check_writable()
            if saved:
                self.audit.note("left", "The user left the federation, with --fresh. Its versions are kept.")
            identity = members = saved = None
            for name in FORGOTTEN_BY_FRESH:
                (self.path / name).unlink(missing_ok=True)
        self.checkpoint = saved
        self.addresses = members.addresses if members else ()
        if identity:
            self.identity = msgspec.structs.replace(identity, format=FORMAT, boot=identity.boot + 1)
        else:
            self.identity = Identity(secret_key=secrets.token_bytes(32), boot=_unused_boot() if saved else 0)

    def _migrate(self, saved: Checkpoint | None) -> None:
        """Written at once, as the checkpoint that these go by is soon replaced."""
        is_undated = self.standing and self.standing.format == 1
        is_uncounted = saved and saved.provenance.format < 4 and not self.given
        if self.standing and is_undated:
            self.standing = older.dated(self.standing, saved.state if saved else None)
        if is_uncounted:
            self.given = older.rows_last_read(self.audit)
        with suppress(Failure):  # on a full disk, the checkpoint stays too
            if self.standing and is_undated:
                write_standing(self.path, self.standing)
            if self.given and is_uncounted:
                write_given(self.path, self.given)

    def _disclosure(self, summed: journal.Summed | None, saved: Checkpoint | None) -> Disclosure:
        sent = self._unless_damaged(
            journal.SENT, lambda path: read_record(path, journal.Sent, journal.FORMAT)
        )
        if sent:
            lost_ledger = (
                saved and saved.provenance.epsilon_spent and not (self.path / journal.LEDGER).exists()
            )
            return (
                msgspec.structs.replace(sent.disclosure, complete=False) if lost_ledger else sent.disclosure
            )
        traces = (self.path / name for name in (journal.SENT, journal.SUMMED, journal.LEDGER))
        return journal.unrecorded(summed) if saved or any(map(Path.exists, traces)) else Disclosure()

    def _set_damaged_aside(self) -> None:
        for path, error in self._damaged:
            aside = name_aside(path)
            if path.name == journal.SUMMED:
                write_record(path, CAUTIOUS_SUMMED, keep_old_as=aside)  # a full disk must not erase it
            else:
                path.replace(aside)
            self.warnings.append(f"{path.name} was damaged ({error}), and is kept as {aside.name}")
            log.warning(
                "%s in %s; recovering from what is left and from the members", self.warnings[-1], self.path
            )

    def _unless_damaged(self, name: str, read: Callable[[Path], T | None]) -> T | None:
        try:
            return read(self.path / name)
        except Damaged as error:
            self._damaged.append((self.path / name, error))
            return None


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
