"""What a state folder holds of an invite-only federation: this member's keys, the register, its invitations.

Commands change the register while the peer runs, so each change is made under a lock, and the peer watches
the file. A damaged file stops the peer: going on without it would let removed members back in.
"""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NoReturn, TypeVar

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from filelock import FileLock

from fedp2p.errors import BadInput, Failure
from fedp2p.network.admission.certificates import Certificate, Signer, shown
from fedp2p.network.admission.invitation import Issued
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import Promotion, SignedRecord
from fedp2p.protocol.records import Address
from fedp2p.storage.audit import Audit
from fedp2p.storage.files import Damaged, read_record, write_record
from fedp2p.storage.key import Key

FORMAT, KEYS_FORMAT = 2, 1
KEYS, REGISTER, LOCK = "member-keys.json", "register.json", "register.lock"
NEW_KEYS = "joining-keys.json"  # saved before an invitation is used, so that a join can be repeated
LOCK_TIMEOUT_S = 10.0

RecordT = TypeVar("RecordT", bound=msgspec.Struct)


class Keys(msgspec.Struct, frozen=True, kw_only=True):
    format: int = KEYS_FORMAT
    signing_key: Key
    mask_key: Key

    @property
    def member_id(self) -> str:
        return X25519PrivateKey.from_private_bytes(self.mask_key).public_key().public_bytes_raw().hex()

    @property
    def private_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(self.signing_key)

    @property
    def public_key(self) -> bytes:
        return self.private_key.public_key().public_bytes_raw()

    def signer(self, register: Register) -> Signer:
        return Signer(register.certificates[self.member_id], self.private_key)


class Saved(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    federation: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]  # the founder's fingerprint
    federation_name: str
    min_peers: int  # unless a start gives another; whoever aggregates applies its own
    signed_records: list[SignedRecord] = msgspec.field(default_factory=list, name="deeds")  # as it is stored
    invitations: list[Issued] = []  # that this member has issued
    joined_with: bytes = b""  # the digest of an invitation's secret
    audited: list[str] = []  # events that the audit record has
    dialled: tuple[Address, ...] = ()  # where this member last reached others


class MembershipFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def exist(self) -> bool:
        return os.path.lexists(self.folder / REGISTER)

    @property
    def revision(self) -> tuple[int, int] | None:
        try:
            status = (self.folder / REGISTER).stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size

    def new_keys(self) -> Keys | None:
        return self._read(NEW_KEYS, Keys)

    def write_new_keys(self, keys: Keys) -> None:
        write_record(self.folder / NEW_KEYS, keys)

    def saved(self) -> Saved:
        return self._read(REGISTER, Saved) or self._refuse(REGISTER, "is missing")

    def member(self) -> tuple[Keys, Register]:
        saved, keys = self.saved(), self._read(KEYS, Keys) or self._refuse(KEYS, "is missing")
        register = Register(saved.federation, saved.signed_records)
        own = register.certificates.get(keys.member_id)
        if own is None or own.public_key != keys.public_key:
            self._refuse(REGISTER, f"has no certificate for {KEYS}")
        if len(register.signed_records) < len(saved.signed_records):
            self._refuse(REGISTER, "is damaged (a signature is wrong)")
        for one in saved.invitations:  # format 1 kept their ends out of the register
            if one.withdrawn or one.used_by:
                register.withdraw(one.secret_digest, 0, keys.signer(register), used=bool(one.used_by))
        return keys, register

    def create(self, keys: Keys, register: Register, saved: Saved) -> None:
        """The files of an earlier membership are kept under other names."""
        suffix = next(f".{n}" for n in itertools.count(1) if not (self.folder / f"{KEYS}.{n}").exists())
        saved.signed_records = list(register.signed_records.values())
        write_record(self.folder / KEYS, keys, keep_old_as=self.folder / (KEYS + suffix))
        write_record(self.folder / REGISTER, saved, keep_old_as=self.folder / (REGISTER + suffix))
        (self.folder / NEW_KEYS).unlink(missing_ok=True)
        with self.changing(register):
            pass

    @contextmanager
    def changing(self, register: Register) -> Iterator[Saved]:
        """The register first gains what the file holds, and is then saved with the other changes."""
        try:
            with FileLock(self.folder / LOCK, mode=0o600, timeout=LOCK_TIMEOUT_S):
                saved = self.saved()
                before = msgspec.json.encode(saved)
                register.merge(saved.signed_records)
                yield saved
                saved.signed_records = list(register.signed_records.values())
                events, audited = _events(register), set(saved.audited)
                saved.audited += [key for key in events if key not in audited]
                if msgspec.json.encode(saved) != before:
                    write_record(self.folder / REGISTER, msgspec.structs.replace(saved, format=FORMAT))
                for key in saved.audited[len(audited) :]:
                    one, summary = events[key]
                    facts = {"name": one.name, "fingerprint": shown(one.fingerprint)}
                    Audit(self.folder).note(key.split()[0], summary, **facts)
        except OSError as error:
            raise Failure(f"can't lock {self.folder / LOCK}: {error.strerror or 'it is in use'}") from error

    def _read(self, name: str, kind: type[RecordT]) -> RecordT | None:
        try:
            return read_record(self.folder / name, kind, FORMAT if kind is Saved else KEYS_FORMAT)
        except Damaged as error:
            self._refuse(name, f"is damaged ({error})")

    def _refuse(self, name: str, problem: str) -> NoReturn:
        raise BadInput(
            f"{self.folder / name} {problem}: restore it from a backup, or have this member removed, "
            f"delete {KEYS} and {REGISTER}, and join with a new invitation"
        )


def _events(register: Register) -> dict[str, tuple[Certificate, str]]:
    """By their kind and their member's fingerprint."""
    events = {}
    for entry in register.entries.values():
        one, signer = register.certificates[entry.member_id], register.certificates[entry.signer_id]
        if isinstance(entry.fact, Certificate):
            how = "founded the federation" if one == signer else f"joined, invited by {signer.name}"
            events[f"joined {one.fingerprint}"] = one, f"{one.name} {how}."
        elif isinstance(entry.fact, Promotion):
            events[f"admin {one.fingerprint}"] = one, f"{one.name} was made an admin by {signer.name}."
    for member_id in sorted(register.removed):
        one = register.certificates[member_id]
        events[f"removed {one.fingerprint}"] = one, f"{one.name} {register.why_removed(member_id)}."
    return events
