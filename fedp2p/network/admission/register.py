"""Who is a member, from the signed records seen here. It only grows, and their order has no say.

- An invite-only federation's register starts from its founder, who is an admin, as is whoever an admin
  promotes. Any other starts from its own peer, and all its members are admins. Two peers that admit each
  other each sign the other's certificate, so their two registers become one.
- A record is taken if an admin signed it. Any member may also sign its own removal, or its whereabouts.
- An id has one key. In an invite-only federation, not even an admin can sign a second certificate for it.
- A removal lists the records of the removed member that its signer knew of. No others are taken from
  then on. Admissions and promotions that were taken and are not listed lapse, with all that rests on them.
  A removal that was taken never lapses.
- An invitation ends once, by a use or a withdrawal. An issuer that was restored from a backup may end it
  again. The first end by that issuer's own clock counts, and any other admission lapses.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.network.admission.certificates import Admission, Certificate, Forged, Signer, is_name, shown
from fedp2p.network.admission.signed_records import (
    Consent,
    Promotion,
    Removal,
    SignedRecord,
    Statement,
    Whereabouts,
    Withdrawal,
    check,
    opened,
    signed,
    signer_of,
)

MAX_WITHDRAWALS = 2 * MAX_MEMBERS  # and as many consents
MAX_REPEATS = 4  # of one signed record by one signer, which a backup has made forget it


@dataclass(frozen=True)
class RegisterEntry:
    signed_record: SignedRecord
    fact: Certificate | Promotion | Removal | Consent | Withdrawal

    @property
    def signer_id(self) -> str:
        return signer_of(self.fact)

    @property
    def member_id(self) -> str:
        """Whom it is about."""
        return self.signer_id if isinstance(self.fact, Consent | Withdrawal) else self.fact.member_id

    @property
    def gist(self) -> object:
        """What its signed record is counted under."""
        kind = type(self.fact)
        return kind if kind in (Consent, Withdrawal) else (kind, self.signer_id, self.member_id)

    @property
    def long_digest(self) -> bytes:
        return hashlib.sha256(self.signed_record.content).digest()

    @property
    def ends(self) -> Admission | Withdrawal | None:
        """An invitation."""
        if isinstance(self.fact, Certificate):
            return self.fact.admission
        return self.fact if isinstance(self.fact, Withdrawal) else None


class Register:
    def __init__(
        self,
        root: str,
        signed_records: Iterable[SignedRecord] = (),
        invite_only: bool = True,
        lapsed_ways: Collection[str] = (),
    ) -> None:
        """`root` is the fingerprint of the member that it starts from. `lapsed_ways` admit nobody."""
        self.root, self.invite_only, self.lapsed_ways = root, invite_only, lapsed_ways
        self.certificates: dict[str, Certificate] = {}  # of all who were ever admitted, by id
        self.members: dict[str, Certificate] = {}  # those that are not removed
        self.admins: set[str] = set()  # among the members
        self.entries: dict[bytes, RegisterEntry] = {}  # by digest; each comes after those that it rests on
        self.whereabouts: dict[str, tuple[SignedRecord, Whereabouts]] = {}
        self._holders: dict[bytes, str] = {}  # ids, by public key
        self._removals: dict[str, list[Removal]] = {}
        self._ever_admins: set[str] = set()
        self._signed: Counter[object] = Counter()
        self._ends: dict[tuple[str, bytes], list[RegisterEntry]] = {}  # by issuer and invitation
        self._lapsed: set[bytes] = set()  # the digests of ends that were not their invitation's first
        self.merge(signed_records)

    @cached_property
    def signed_records(self) -> dict[bytes, SignedRecord]:
        """By digest. It is another object after each change."""
        placed = {signed_record.digest: signed_record for signed_record, _ in self.whereabouts.values()}
        return {digest: entry.signed_record for digest, entry in self.entries.items()} | placed

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(b"".join(sorted(self.signed_records))).digest()[:16]

    @cached_property
    def consents(self) -> dict[str, RegisterEntry]:
        """Those that have admitted nobody yet, by their peer's fingerprint."""
        known = {shown(self.certificates[one].fingerprint) for one in (*self.members, *self._removals)}
        return {
            entry.fact.fingerprint: entry
            for entry in self.entries.values()
            if isinstance(entry.fact, Consent)
            and entry.fact.fingerprint not in known
            and entry.signer_id in self.members
            and not self.end_of(entry.signer_id, entry.long_digest)
        }

    @cached_property
    def ways(self) -> set[str]:
        """In which the members have admitted each other."""
        return {
            one.fact.way
            for one in self.entries.values()
            if isinstance(one.fact, Certificate)
            and len({one.signer_id, one.member_id} & self.members.keys()) == 2
        }

    @property
    def removed(self) -> set[str]:
        return self.certificates.keys() - self.members.keys()

    def merge(self, signed_records: Iterable[SignedRecord]) -> bool:
        """Whether any was taken."""
        waiting, known, count = [], self.signed_records, -1
        for signed_record in signed_records:
            with suppress(Forged):
                if signed_record.digest not in known:
                    waiting.append((signed_record, opened(signed_record)))
        offered = len(waiting)
        while count != (count := len(waiting)):  # a record may rest on a later one
            waiting = [one for one in waiting if not self._take(*one)]
        for name in ("signed_records", "digest", "consents", "ways") if count < offered else ():
            vars(self).pop(name, None)
        return count < offered

    def holder_of(self, public_key: bytes) -> Certificate | None:
        """Removed or not."""
        return self.certificates.get(self._holders.get(public_key, ""))

    def is_barred(self, member_id: str) -> bool:
        """One that only lapsed with its sponsor may still be accepted, where peers are."""
        return member_id in self._removals or (self.invite_only and member_id not in self.members)

    def password(self, member_id: str) -> str:
        """It tells other members that a visitor has an invitation from this one."""
        return self.root if self.invite_only else hashlib.sha256(member_id.encode()).hexdigest()[:32]

    def addresses_of(self, member_id: str) -> tuple[str, ...]:
        return self.whereabouts[member_id][1].addresses if member_id in self.whereabouts else ()

    def end_of(self, issuer_id: str, secret_digest: bytes) -> Certificate | Withdrawal | None:
        """What became of an invitation."""
        ends = self._ends.get((issuer_id, secret_digest), ())
        fact = next((one.fact for one in ends if one.signed_record.digest not in self._lapsed), None)
        return fact if isinstance(fact, Certificate | Withdrawal) else None

    def names(self) -> dict[str, str]:
        """Distinct among the members."""
        uses = Counter(one.name for one in self.members.values())
        return {
            key: one.long_name if uses[one.name] > 1 else one.name for key, one in self.certificates.items()
        }

    def named(self, word: str) -> list[Certificate]:
        """By fingerprint or name. A member comes before those of its name that were removed."""
        everyone = self.certificates.values()
        found = [one for one in everyone if shown(one.fingerprint) == word.lower()]
        found = found or [one for one in everyone if word in (one.name, one.long_name)]
        return [one for one in found if one.member_id in self.members] or found[-1:]

    def proof_of_admission(self, *member_ids: str) -> list[SignedRecord]:
        return self._resting_on(set(member_ids), (Certificate, Promotion))

    def proof_of_removal(self, member_id: str) -> list[SignedRecord]:
        """It tells of no other members than those that had a hand in it."""
        chain = [self.certificates[member_id]]
        while chain[-1].sponsor_id != chain[-1].member_id:
            chain.append(self.certificates[chain[-1].sponsor_id])
        ends = [end for one in chain for end in self._ends_with(one.member_id)]
        member_ids = {member_id, *(one.member_id for one in ends)}
        withdrawals = [one.signed_record for one in ends if isinstance(one.fact, Withdrawal)]
        return self._resting_on(member_ids, (Certificate, Promotion, Removal)) + withdrawals

    def why_removed(self, member_id: str) -> str:
        if removals := self._removals.get(member_id):
            by = removals[0].signer_id
            return "left" if by == member_id else f"was removed by {self.names()[by]}"
        if any(
            one.member_id == member_id
            for one in self._ends_with(member_id)
            if one.signed_record.digest in self._lapsed
        ):
            return "was removed, as its invitation had been used or withdrawn before"
        sponsor = self.certificates[self.certificates[member_id].sponsor_id]
        return f"was removed, as {sponsor.name} had lost the right to admit it"

    def admit(self, name: str, member_id: str, key: bytes, how: Admission | str, signer: Signer) -> bool:
        """Whether it is a member now."""
        self.merge([SignedRecord(signer.certify(name, member_id, key, how).der)])
        return member_id in self.members and self._holders.get(key) == member_id

    def consent(self, fingerprint: str, name: str, at_ms: int, signer: Signer) -> bool:
        return self.merge([signed(Consent(signer.member_id, fingerprint, name, at_ms), signer)])

    def promote(self, member_id: str, signer: Signer) -> bool:
        return self.merge([signed(Promotion(signer.member_id, member_id), signer)])

    def remove(self, member_id: str, signer: Signer) -> bool:
        """Withdrawals could be too many to list, so the admissions that they undo are left out as well."""
        upheld = tuple(
            digest
            for digest, entry in self.entries.items()
            if entry.signer_id == member_id
            and digest not in self._lapsed
            and not isinstance(entry.fact, Consent | Withdrawal)
        )
        return self.merge([signed(Removal(signer.member_id, member_id, upheld), signer)])

    def withdraw(self, secret_digest: bytes, at_ms: int, signer: Signer, used: bool = False) -> bool:
        return self.merge([signed(Withdrawal(signer.member_id, secret_digest, at_ms, used), signer)])

    def place(self, addresses: tuple[str, ...], signer: Signer, name: str = "") -> bool:
        """Whether the signer's whereabouts have changed."""
        last = self.whereabouts.get(signer.member_id)
        if last and (last[1].addresses, last[1].name) == (addresses, name):
            return False
        serial = last[1].serial + 1 if last else 0
        return self.merge([signed(Whereabouts(signer.member_id, serial, addresses, name), signer)])

    def _take(self, signed_record: SignedRecord, fact: Certificate | Statement) -> bool:
        if not self.entries and isinstance(fact, Certificate) and fact.fingerprint == self.root:
            signer = fact if fact.sponsor_id == fact.member_id else None
        else:
            signer = self.certificates.get(signer_of(fact))
        if not signer or signed_record.digest in self.entries:
            return False
        with suppress(Forged):
            if isinstance(fact, Whereabouts):
                return self._place(signed_record, fact, signer)
            if not self.entries or self._is_allowed(RegisterEntry(signed_record, fact)):
                check(signed_record, fact, signer)
                self._enter(RegisterEntry(signed_record, fact))
                return True
        return False

    def _place(self, signed_record: SignedRecord, fact: Whereabouts, signer: Certificate) -> bool:
        last = self.whereabouts.get(fact.signer_id)
        # Bytes break a tie, which a restored backup can cause.
        if last and (last[1].serial, last[0].content) >= (fact.serial, signed_record.content):
            return False
        check(signed_record, fact, signer)
        self.whereabouts[fact.signer_id] = signed_record, fact
        if is_name(fact.name) and not self.invite_only:
            for known in (self.certificates, self.members):
                if fact.signer_id in known:
                    known[fact.signer_id] = replace(signer, name=fact.name)
        return True

    def _is_allowed(self, entry: RegisterEntry) -> bool:
        fact, signer_id = entry.fact, entry.signer_id
        leaves = isinstance(fact, Removal) and fact.member_id == signer_id and signer_id in self.members
        most = MAX_WITHDRAWALS if isinstance(fact, Consent | Withdrawal) else MAX_REPEATS
        if not (leaves or self._stands(entry)) or self._signed[entry.gist] >= most:
            return False
        if not isinstance(fact, Certificate):
            return entry.member_id in self.certificates
        if fact.way in self.lapsed_ways:
            return False
        if fact.member_id in self.certificates or fact.public_key in self._holders:
            return self._holders.get(fact.public_key) == fact.member_id and not self.invite_only
        return len(self.certificates) < MAX_MEMBERS

    def _stands(self, entry: RegisterEntry) -> bool:
        return entry.signer_id in self._ever_admins and self._is_upheld(entry)

    def _is_upheld(self, entry: RegisterEntry) -> bool:
        """By each remover of its signer. One that was restored from a backup may list less a second time."""
        removals = self._removals.get(entry.signer_id, ())
        upholders = {one.signer_id for one in removals if entry.signed_record.digest in one.upheld}
        return all(one.signer_id in upholders for one in removals)

    def _ends_with(self, member_id: str) -> list[RegisterEntry]:
        """All ends of the invitation that admitted this member."""
        one = self.certificates[member_id]
        return self._ends[one.sponsor_id, one.admission.secret_digest] if one.admission else []

    def _precedence(self, entry: RegisterEntry) -> tuple[bool, int, bytes]:
        """A use whose member was removed comes first, so that a clock set back can't undo the removal."""
        assert entry.ends is not None
        removals = self._removals.get(entry.member_id, ()) if isinstance(entry.fact, Certificate) else ()
        was_removed = any(one.signer_id != one.member_id for one in removals)
        return not was_removed, entry.ends.at_ms, entry.signed_record.digest

    def _enter(self, entry: RegisterEntry) -> None:
        fact = entry.fact
        self.entries[entry.signed_record.digest] = entry
        self._signed[entry.gist] += 1
        ends = self._ends.setdefault((entry.signer_id, entry.ends.secret_digest), []) if entry.ends else []
        ends.append(entry)
        if isinstance(fact, Certificate) and fact.member_id not in self.certificates:
            self.certificates[fact.member_id] = self.members[fact.member_id] = fact
            self._holders[fact.public_key] = fact.member_id
            for admins in () if self.invite_only else (self.admins, self._ever_admins):
                admins.add(fact.member_id)
        elif isinstance(fact, Removal):
            self._removals.setdefault(fact.member_id, []).append(fact)
        is_surprising = len(ends) > 1 or entry.member_id not in self.members
        if len(self.entries) == 1 or is_surprising or isinstance(fact, Promotion | Removal):
            self._settle()

    def _settle(self) -> None:
        self._lapsed = {
            later.signed_record.digest
            for ends in self._ends.values()
            for later in sorted(filter(self._is_upheld, ends), key=self._precedence)[1:]
        }
        founder_id = next(iter(self.certificates))
        admitted, count = {founder_id}, 0
        self._ever_admins = {founder_id} if self.invite_only else admitted
        while count < (count := len(admitted) + len(self._ever_admins)):
            for entry in filter(self._stands, self.entries.values()):
                if isinstance(entry.fact, Certificate) and entry.signed_record.digest not in self._lapsed:
                    admitted.add(entry.fact.member_id)
                elif isinstance(entry.fact, Promotion) and entry.fact.member_id in admitted:
                    self._ever_admins.add(entry.fact.member_id)
        self.members = {
            member_id: one
            for member_id, one in self.certificates.items()
            if member_id in admitted and member_id not in self._removals
        }
        self.admins = self._ever_admins & self.members.keys()

    def _resting_on(self, member_ids: set[str], kinds: tuple[type, ...]) -> list[SignedRecord]:
        """The records of these kinds about these members, about those that they rest on, and so on."""
        found = [
            one for one in self.entries.values() if type(one.fact) in kinds and one.member_id in member_ids
        ]
        wider = member_ids | {self.certificates[one].sponsor_id for one in member_ids}
        wider |= {one.signer_id for one in found if not isinstance(one.fact, Certificate)}
        if wider != member_ids:
            return self._resting_on(wider, kinds)
        return [one.signed_record for one in found if one.signer_id in member_ids]
