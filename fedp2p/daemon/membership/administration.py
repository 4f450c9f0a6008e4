"""Accepting, inviting and removing. Each changes the state folder, and a running peer passes it on."""

import re
import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

from fedp2p.errors import BadInput, listed
from fedp2p.network.admission.certificates import MAX_NAME_CHARS, Certificate, is_name, shown
from fedp2p.network.admission.invitation import MAX_ADDRESSES, SECRET_BYTES, Invitation, Issued, secret_digest
from fedp2p.network.admission.signed_records import Consent
from fedp2p.status.report import PendingPeer
from fedp2p.storage.audit import Audit
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.records import Saved

MAX_INVITATIONS = 2048  # that are remembered


class Administration:
    def __init__(self, state_dir: Path) -> None:
        self._files, self._audit = MembershipFiles(state_dir), Audit(state_dir)
        self._enrolment = enrolment = self._files.member()
        self.register, self.own_id = enrolment.register, enrolment.keys.member_id
        self._signer = enrolment.keys.signer(self.register)

    def accept(self, words: Sequence[str], pending: Sequence[PendingPeer]) -> list[str]:
        """By name or fingerprint, and all or none. A fingerprint may be of a peer that is yet to be met."""
        if self.register.invite_only:
            raise BadInput("this federation is invite-only: an admin admits a peer with `fedp2p invite NAME`")
        with self._as_admin("accept"):
            welcome = {shown(one.fingerprint): one.name for one in self.register.members.values()}
            del welcome[shown(self._signer.certificate.fingerprint)]
            welcome |= {one.fingerprint: one.name for one in self.consents()}
            known = {one.fingerprint: one.name for one in pending} | welcome
            chosen = {one: known.get(one, "a peer") for one in (self._meant(word, known) for word in words)}
            for fingerprint in (one for one in chosen if one not in welcome):
                if not self.register.consent(fingerprint, chosen[fingerprint], now_ms(), self._signer):
                    raise BadInput("the register has no room for another yes: invite this peer")
        return [f"{name} ({fingerprint})" for fingerprint, name in chosen.items()]

    def consents(self) -> list[Consent]:
        """To peers that have not joined."""
        return [one.fact for one in self.register.consents.values() if isinstance(one.fact, Consent)]

    def take_back(self, word: str) -> bool:
        """This member's yes to a peer that has not joined. Whether there was one."""
        with self._files.changing(self.register):
            own = [one for one in self.consents() if word in (one.name, one.fingerprint)]
            for one in own:
                if one.signer_id != self.own_id:
                    giver = self.register.members[one.signer_id].name
                    raise BadInput(f"only {giver}, who said yes to {word}, can take that back")
                digest = self.register.consents[one.fingerprint].long_digest
                self.register.withdraw(digest, now_ms(), self._signer)
                self._audit.note("withdrawn", f"This member took back its yes to {word}.", name=word)
        return bool(own)

    def invite(self, name: str, lifetime_s: float, admin: bool) -> Invitation:
        """It takes the place of any open invitation for that name."""
        if not is_name(name):
            raise BadInput(f"a name must have 1 to {MAX_NAME_CHARS} printable characters")
        with self._as_admin("invite") as saved:
            if any(one.name == name for one in self.register.members.values()):
                raise BadInput(f"{name} is a member already: choose another name")
            own, dialled = self.register.addresses_of(self.own_id), saved.dialled[: MAX_ADDRESSES // 2]
            addresses = (*own[: MAX_ADDRESSES - len(dialled)], *dialled)
            if not addresses:
                raise BadInput(
                    "a new member could not reach this peer, which only dials out and has reached no relay: "
                    "start it first, or invite from a member that can be dialled"
                )
            secret, until = secrets.token_bytes(SECRET_BYTES), time.time() + lifetime_s
            self._withdraw(saved, name)
            issued = Issued(secret_digest=secret_digest(secret), name=name, admin=admin, expires_at=until)
            saved.invitations = [*saved.invitations, issued][-MAX_INVITATIONS:]
        self._audit.note("invited", f"This member invited {name}.", name=name, admin=admin)
        federation, issuer = self.register.password(self.own_id), self._signer.certificate.fingerprint
        return Invitation(
            bytes.fromhex(federation), bytes.fromhex(issuer), secret, saved.federation_name, addresses
        )

    def open_invitations(self) -> list[Issued]:
        return list(filter(self._is_open, self._files.saved().invitations))

    def withdraw(self, name: str) -> None:
        with self._files.changing(self.register) as saved:
            if not self._withdraw(saved, name):
                is_member = any(one.member_id in self.register.members for one in self.register.named(name))
                advice = ": it has joined, and `fedp2p remove` removes it" if is_member else ""
                raise BadInput(f"this member has no open invitation for {name}{advice}")
        self._audit.note("withdrawn", f"This member withdrew its invitation of {name}.", name=name)

    def promote(self, word: str) -> Certificate:
        with self._as_admin("make an admin"):
            member = self._member(word)
            if member.member_id in self.register.admins:
                raise BadInput(f"{member.name} is an admin already")
            self.register.promote(member.member_id, self._signer)
        return member

    def remove(self, word: str) -> Certificate:
        """Any member may remove itself."""
        with self._files.changing(self.register):
            member = self._member(word)
            if member.member_id != self.own_id:
                self._require_the_right("remove")
            elif self.register.invite_only and self.register.admins == {self.own_id}:
                raise BadInput(
                    "this is the only admin, so nobody could invite or remove again: "
                    "first run `fedp2p members --make-admin NAME`"
                )
            self.register.remove(member.member_id, self._signer)
        return member

    def _meant(self, word: str, known: dict[str, str]) -> str:
        """Of these names by fingerprint. What looks like a fingerprint is never taken for a name."""
        word, digits = word.strip(), word.strip().lower().replace("-", "")
        found = [one for one, name in known.items() if name == word]
        if re.fullmatch("[0-9a-f]{16}", digits):
            found = [shown(digits)]
            if found[0] not in known and (near := get_close_matches(found[0], known, cutoff=0.8)):
                raise BadInput(f"no peer here has that fingerprint, but {known[near[0]]} has {near[0]}")
        _require_one(word, found)
        enrolled = self.register.named(found[0] if found else word)
        if any(self.register.is_barred(one.member_id) for one in enrolled):
            raise BadInput(f"{word} was removed: restart it, and it asks to be accepted as a new member")
        if not found:
            raise BadInput(f"no peer named {word} waits here: those known are {listed(set(known.values()))}")
        return found[0]

    def _is_open(self, issued: Issued) -> bool:
        is_valid = self.own_id in self.register.admins and time.time() < issued.expires_at
        return is_valid and not self.register.end_of(self.own_id, issued.secret_digest)

    def _withdraw(self, saved: Saved, name: str) -> bool:
        found = [one for one in saved.invitations if one.name == name and self._is_open(one)]
        for one in found:
            if not self.register.withdraw(one.secret_digest, now_ms(), self._signer):
                saved.invitations.remove(one)  # the register is full
        return bool(found)

    @contextmanager
    def _as_admin(self, action: str) -> Iterator[Saved]:
        with self._files.changing(self.register) as saved:
            self._require_the_right(action)
            yield saved

    def _require_the_right(self, action: str) -> None:
        if self._enrolment.is_removed:
            raise self._enrolment.removal()
        if self.own_id not in self.register.admins:
            admins = ", ".join(sorted(self.register.members[one].name for one in self.register.admins))
            raise BadInput(f"only an admin may {action}, and this member is none: ask {admins or 'an admin'}")

    def _member(self, word: str) -> Certificate:
        found = self.register.named(word)
        _require_one(word, [shown(one.fingerprint) for one in found])
        if not found:
            names = ", ".join(sorted(one.name for one in self.register.members.values()))
            is_invited = any(one.name == word for one in self.open_invitations())
            advice = "; `fedp2p invite --withdraw` withdraws its invitation" if is_invited else ""
            raise BadInput(f"no member is named {word}: the members are {names}{advice}")
        if found[0].member_id not in self.register.members:
            raise BadInput(f"{found[0].name} {self.register.why_removed(found[0].member_id)} already")
        return found[0]


def _require_one(name: str, prints: list[str]) -> None:
    if len(prints) > 1:
        raise BadInput(f"several peers are named {name}: give a fingerprint in its place ({listed(prints)})")


def now_ms() -> int:
    return int(1000 * time.time())
