"""What a state folder holds of its federation: this member's keys, the register, its invitations.

Commands change the register while the peer runs, so each change is made under a lock.
"""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import msgspec

from fedp2p.errors import BadInput
from fedp2p.network.admission.certificates import Certificate, shown
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import Consent, Promotion
from fedp2p.network.admission.ways import HOME, OPEN, YES
from fedp2p.storage.audit import Audit
from fedp2p.storage.files import locked
from fedp2p.storage.records import Keys, Saved
from fedp2p.storage.table import JOIN_AGAIN, JOINING_KEYS, KEYS, REGISTER

LOCK = "register.lock"
LOCK_TIMEOUT_S = 10.0
WAYS = {
    "invitation": "invited by {}",
    HOME: "admitted by {} as a peer of the same user and machine",
    OPEN: "admitted by {}, which is open to anyone",
    YES: "admitted by {} on a member's yes",
}


@dataclass(frozen=True)
class Enrolment:
    keys: Keys
    register: Register
    saved: Saved  # as it was read

    @property
    def name(self) -> str:
        return self.register.certificates[self.keys.member_id].name

    @property
    def is_removed(self) -> bool:
        return self.keys.member_id not in self.register.members

    def removal(self) -> BadInput:
        again = "" if self.register.invite_only else "; start it again to ask to be a new member"
        return BadInput(f"this member {self.register.why_removed(self.keys.member_id)}{again}")


class MembershipFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @property
    def exist(self) -> bool:
        return os.path.lexists(self.folder / REGISTER.name)

    def saved(self) -> Saved:
        return REGISTER.read(self.folder) or self._refuse(REGISTER.name, "is missing")

    def member(self) -> Enrolment:
        if not (self.exist or os.path.lexists(self.folder / KEYS.name)):
            raise BadInput(f"the peer in {self.folder} has no keys of its own yet: start it first")
        saved, keys = self.saved(), KEYS.read(self.folder) or self._refuse(KEYS.name, "is missing")
        register = saved.register()
        own = register.certificates.get(keys.member_id)
        if own is None or own.public_key != keys.public_key:
            self._refuse(REGISTER.name, f"has no certificate for {KEYS.name}")
        if len(register.signed_records) < len(saved.signed_records):
            self._refuse(REGISTER.name, "is damaged (a signature is wrong)")
        return Enrolment(keys, register, saved)

    def create(self, keys: Keys, register: Register, saved: Saved) -> Enrolment:
        """The files of an earlier membership are kept under other names."""
        number = next(n for n in itertools.count(1) if not (self.folder / f"{KEYS.name}.{n}").exists())
        saved.federation, saved.signed_records = register.root, list(register.signed_records.values())
        KEYS.write(self.folder, keys, keep_old_as=self.folder / f"{KEYS.name}.{number}")
        REGISTER.write(self.folder, saved, keep_old_as=self.folder / f"{REGISTER.name}.{number}")
        (self.folder / JOINING_KEYS.name).unlink(missing_ok=True)
        with self.changing(register):
            return Enrolment(keys, register, saved)

    @contextmanager
    def changing(self, register: Register) -> Iterator[Saved]:
        """The register first gains what the file holds, and is then saved with the other changes."""
        with locked(self.folder / LOCK, LOCK_TIMEOUT_S):
            saved = self.saved()
            before, audited = msgspec.json.encode(saved), set(saved.audited)
            register.merge(saved.signed_records)
            yield saved
            events = _events(register)
            saved.signed_records, saved.audited = list(register.signed_records.values()), list(events)
            if msgspec.json.encode(saved) != before:
                REGISTER.write(self.folder, saved)
            for key, (name, fingerprint, summary) in events.items():
                if key not in audited:
                    Audit(self.folder).note(key.split()[0], summary, name=name, fingerprint=fingerprint)

    def _refuse(self, name: str, problem: str) -> NoReturn:
        raise BadInput(f"{self.folder / name} {problem}: {JOIN_AGAIN}")


def _events(register: Register) -> dict[str, tuple[str, str, str]]:
    """A name, a fingerprint and a summary for each, by their kind and their subject."""
    events: dict[str, tuple[str, str, str]] = {}

    def add(kind: str, one: Certificate, what: str) -> None:
        key = f"{kind} {one.fingerprint}"
        events.setdefault(key, (one.name, shown(one.fingerprint), f"{one.name} {what}."))

    for digest, entry in register.entries.items():
        one, signer = register.certificates[entry.member_id], register.certificates[entry.signer_id]
        match entry.fact:
            case Certificate(way="invitation", admission=None) if not register.invite_only:
                pass  # an invited peer's word for its issuer, which is no admission of it
            case Certificate(way=way) if one != signer:
                how = WAYS.get(way, "admitted by {} for holding {}").format(signer.name, way)
                add("joined", one, f"joined, {how}")
            case Certificate() if register.invite_only:
                add("joined", one, "founded the federation")
            case Promotion():
                add("admin", one, f"was made an admin by {signer.name}")
            case Consent(name=name, fingerprint=fingerprint):
                events[f"accepted {digest.hex()}"] = name, fingerprint, f"{signer.name} said yes to {name}."
    for member_id in sorted(register.removed):
        add("removed", register.certificates[member_id], register.why_removed(member_id))
    return events
