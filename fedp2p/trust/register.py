"""Who is a member, from the deeds that this member has seen. It only grows, and no clock has a say.

- The founder is an admin, and so is whoever an admin promotes.
- A deed is taken if an admin signed it. Any member may also sign its own removal, or its whereabouts.
- An id or a key is admitted once, so not even an admin can sign a second certificate for it.
- A removal lists the deeds of the removed member that its signer knew of. No others are taken from then on.
  Admissions and promotions that were taken and are not listed lapse, with all that rests on them.
  A removal that was taken never lapses.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.trust.certificates import Certificate, Forged, Signer, shown
from fedp2p.trust.deeds import Deed, Promotion, Removal, Whereabouts, check, opened, signed, signer_of

MAX_CHAIN = 16  # certificates from the founder's to a member's


@dataclass(frozen=True)
class Entry:
    deed: Deed
    fact: Certificate | Promotion | Removal

    @property
    def signer_id(self) -> str:
        return signer_of(self.fact)


class Register:
    def __init__(self, federation: str, deeds: Iterable[Deed] = ()) -> None:
        """`federation` is the founder's fingerprint."""
        self.federation = federation
        self.certificates: dict[str, Certificate] = {}  # of all who were ever admitted, by id
        self.members: dict[str, Certificate] = {}  # those that are not removed
        self.admins: set[str] = set()  # among the members
        self.entries: dict[bytes, Entry] = {}  # by digest; each comes after those that it rests on
        self.whereabouts: dict[str, tuple[Deed, Whereabouts]] = {}
        self._removals: dict[str, list[Removal]] = {}
        self._ever_admins: set[str] = set()
        self._signed: set[tuple[type, str, str]] = set()
        self._deeds: dict[bytes, Deed] | None = None
        self.merge(deeds)

    @property
    def deeds(self) -> dict[bytes, Deed]:
        """By digest, in an order in which another register can take them."""
        if self._deeds is None:
            self._deeds = {digest: entry.deed for digest, entry in self.entries.items()}
            self._deeds |= {deed.digest: deed for deed, _ in self.whereabouts.values()}
        return self._deeds

    @property
    def removed(self) -> set[str]:
        return self.certificates.keys() - self.members.keys()

    def merge(self, deeds: Iterable[Deed]) -> bool:
        """Whether any was taken."""
        taken = False
        for deed in deeds:
            with suppress(Forged):
                taken |= deed.digest not in self.entries and self._take(deed)
        if taken:
            self._deeds = None
        return taken

    def vouches_for(self, certificate: Certificate) -> bool:
        return self.members.get(certificate.member_id) == certificate

    def addresses_of(self, member_id: str) -> tuple[str, ...]:
        return self.whereabouts[member_id][1].addresses if member_id in self.whereabouts else ()

    def names(self) -> dict[str, str]:
        """Distinct among the members, as two admins may have given out one name."""
        uses = Counter(one.name for one in self.members.values())
        return {
            member_id: f"{one.name}-{member_id[:6]}"
            if member_id in self.members and uses[one.name] > 1
            else one.name
            for member_id, one in self.certificates.items()
        }

    def named(self, word: str) -> list[Certificate]:
        """By fingerprint or name. A member comes before those of its name that were removed."""
        names, everyone = self.names(), self.certificates.values()
        found = [one for one in everyone if shown(one.fingerprint) == word.lower()]
        found = found or [one for one in everyone if word in (one.name, names[one.member_id])]
        return [one for one in found if one.member_id in self.members] or found[-1:]

    def chain(self, member_id: str) -> list[Certificate]:
        """From this member's certificate to the founder's."""
        own = self.certificates[member_id]
        return [own] if own.sponsor_id == member_id else [own, *self.chain(own.sponsor_id)]

    def proof_of_admission(self, member_id: str) -> list[Deed]:
        return self._resting_on({member_id}, (Certificate, Promotion))

    def proof_of_removal(self, member_id: str) -> list[Deed]:
        """It tells of no other members than those that had a hand in it."""
        return self._resting_on({member_id}, (Certificate, Promotion, Removal))

    def why_removed(self, member_id: str) -> str:
        if removals := self._removals.get(member_id):
            by = removals[0].signer_id
            return "left" if by == member_id else f"was removed by {self.certificates[by].name}"
        sponsor = self.certificates[self.certificates[member_id].sponsor_id]
        return f"was removed, as {sponsor.name} had lost the right to invite it"

    def promote(self, member_id: str, signer: Signer) -> bool:
        return self.merge([signed(Promotion(signer.member_id, member_id), signer)])

    def remove(self, member_id: str, signer: Signer) -> bool:
        upheld = tuple(digest for digest, entry in self.entries.items() if entry.signer_id == member_id)
        return self.merge([signed(Removal(signer.member_id, member_id, upheld), signer)])

    def place(self, addresses: tuple[str, ...], signer: Signer) -> bool:
        """Whether the signer's whereabouts have changed."""
        last = self.whereabouts.get(signer.member_id)
        if last and last[1].addresses == addresses:
            return False
        serial = last[1].serial + 1 if last else 0
        return self.merge([signed(Whereabouts(signer.member_id, serial, addresses), signer)])

    def _take(self, deed: Deed) -> bool:
        fact = opened(deed)
        if not self.entries and isinstance(fact, Certificate) and fact.fingerprint == self.federation:
            signer = fact if fact.sponsor_id == fact.member_id else None
        else:
            signer = self.certificates.get(signer_of(fact))
        if isinstance(fact, Whereabouts):
            last = self.whereabouts.get(fact.signer_id)
            # Bytes break a tie, which a restored backup can cause.
            if not signer or (last and (last[1].serial, last[0].content) >= (fact.serial, deed.content)):
                return False
            check(deed, fact, signer)
            self.whereabouts[fact.signer_id] = deed, fact
            return True
        entry = Entry(deed, fact)
        if not signer or (self.entries and not self._is_allowed(entry)):
            return False
        check(deed, fact, signer)
        self._enter(entry)
        return True

    def _is_allowed(self, entry: Entry) -> bool:
        fact, signer_id = entry.fact, entry.signer_id
        leaves = isinstance(fact, Removal) and fact.member_id == signer_id and signer_id in self.members
        if not (leaves or self._stands(entry)) or (type(fact), signer_id, fact.member_id) in self._signed:
            return False
        if not isinstance(fact, Certificate):
            return fact.member_id in self.certificates
        is_new = fact.member_id not in self.certificates and all(
            one.public_key != fact.public_key for one in self.certificates.values()
        )
        return is_new and len(self.certificates) < MAX_MEMBERS and len(self.chain(signer_id)) < MAX_CHAIN

    def _stands(self, entry: Entry) -> bool:
        removals = self._removals.get(entry.signer_id, ())
        return entry.signer_id in self._ever_admins and all(
            entry.deed.digest in one.upheld for one in removals
        )

    def _enter(self, entry: Entry) -> None:
        fact = entry.fact
        self.entries[entry.deed.digest] = entry
        self._signed.add((type(fact), entry.signer_id, fact.member_id))
        if isinstance(fact, Certificate):
            self.certificates[fact.member_id] = self.members[fact.member_id] = fact
        elif isinstance(fact, Removal):
            self._removals.setdefault(fact.member_id, []).append(fact)
        if len(self.entries) == 1 or not isinstance(fact, Certificate):
            self._settle()

    def _settle(self) -> None:
        founder_id = next(iter(self.certificates))
        admitted, self._ever_admins, count = {founder_id}, {founder_id}, 0
        while count < (count := len(admitted) + len(self._ever_admins)):
            for entry in filter(self._stands, self.entries.values()):
                if isinstance(entry.fact, Certificate):
                    admitted.add(entry.fact.member_id)
                elif isinstance(entry.fact, Promotion) and entry.fact.member_id in admitted:
                    self._ever_admins.add(entry.fact.member_id)
        self.members = {
            member_id: one
            for member_id, one in self.certificates.items()
            if member_id in admitted and member_id not in self._removals
        }
        self.admins = self._ever_admins & self.members.keys()

    def _resting_on(self, member_ids: set[str], kinds: tuple[type, ...]) -> list[Deed]:
        """The deeds of these kinds about these members, about those deeds' signers, and so on."""
        found = [
            one
            for one in self.entries.values()
            if type(one.fact) in kinds and one.fact.member_id in member_ids
        ]
        wider = member_ids | {one.signer_id for one in found}
        return [one.deed for one in found] if wider == member_ids else self._resting_on(wider, kinds)
