"""This peer's view of the members.

A record with a higher incarnation replaces a lower one, and revives its member. Death is each peer's
own verdict: a rumour of one only makes this peer probe. A member that learns that it was given up
refutes that by raising its incarnation. A peer of another federation is a member only once a greeting
has shown that the two may merge.

Each record is signed by its own member, so any member may pass it on.
"""

import heapq
import logging
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from msgspec import structs

from fedp2p.protocol.concurrency import Signal, now
from fedp2p.protocol.environment import Environment
from fedp2p.protocol.messages import MAX_RUMOURS
from fedp2p.protocol.records import Headway, Member, Origin, Position, Rumour

log = logging.getLogger(__name__)

LONGEST_LEAP = 2**52  # a million restarts; a record at the very top could never be refuted


@dataclass
class Entry:
    member: Member
    alive: bool = True
    position: Position = Position()  # noqa: RUF009 (frozen)
    heard_at: float = -math.inf  # its last envelope, asked for or not
    reached_at: float = -math.inf  # its last answer
    headway: Headway = Headway()  # noqa: RUF009 (frozen)
    headway_at: float = -math.inf


class Membership:
    def __init__(self, me: Member, changed: Signal, environment: Environment) -> None:
        self._random, self._sign, self._verify = environment.random, environment.sign, environment.verify
        self.me = structs.replace(me, signature=self._sign(me.signed_part))
        self.expelled: set[str] = set()
        self.entries: dict[str, Entry] = {}
        self.doubted: dict[str, None] = {}  # members to probe next
        self.doubts = Signal()
        self.last_arrival = now()
        self.kin: set[Origin] = set()  # other federations that this one may merge with
        self.changed = changed  # of the members, or of anything else that a node waits on
        self.tellings: dict[str, int] = {}  # how often each piece of news is still to be passed on
        self._live: list[Member] | None = None

    @property
    def live(self) -> list[Member]:
        """The live members, this peer included, in the order of their ids."""
        if self._live is None:
            others = [entry.member for entry in self.entries.values() if entry.alive]
            self._live = sorted([self.me, *others], key=lambda member: member.id)
        return self._live

    @property
    def others(self) -> list[Member]:
        return [member for member in self.live if member is not self.me]

    @property
    def digest(self) -> int:
        return sum(int(member.id[:12], 16) * (member.incarnation + 1) for member in self.live) % 2**61

    @property
    def has_news(self) -> bool:
        return bool(self.tellings)

    def is_live(self, member_id: str | None) -> bool:
        return member_id == self.me.id or (member_id in self.entries and self.entries[member_id].alive)

    def names(self) -> dict[str, str]:
        """A distinct name for each live member, the same on every peer."""
        uses = Counter(member.name for member in self.live)
        return {m.id: m.name if uses[m.name] == 1 else f"{m.name}-{m.id[:6]}" for m in self.live}

    def update_me(self, **changes: Any) -> None:
        if any(getattr(self.me, field) != value for field, value in changes.items()):
            origin, self.me = self.me.origin, structs.replace(self.me, **changes)
            self.refute(self.me.incarnation)
            if origin != self.me.origin:
                # Those that it has just left are kin still, and will follow.
                self.kin = {origin} if origin and self.me.origin and origin.id != self.me.origin.id else set()
                self._bury_strangers()

    def disown(self, member_id: str) -> None:
        if (entry := self.entries.get(member_id)) and entry.member.origin:
            self.kin.discard(entry.member.origin)
        self.bury(member_id)

    def expel(self, member_ids: Iterable[str]) -> None:
        """No record brings them back."""
        self.expelled = set(member_ids)
        for member in self.others:
            if member.id in self.expelled:
                self.bury(member.id)

    def refute(self, incarnation: int) -> None:
        me = structs.replace(self.me, incarnation=max(incarnation, self.me.incarnation) + 1)
        self.me = structs.replace(me, signature=self._sign(me.signed_part))
        self._spread(self.me.id)

    def admit(self, member: Member) -> None:
        """The member itself has just spoken."""
        self.hear(Rumour(member))
        entry = self.entries.get(member.id)
        if entry and not entry.alive and not entry.member.left and self._belongs(entry.member):
            self._revive(entry)

    def hear(self, rumour: Rumour) -> None:
        member = rumour.member
        if member.id == self.me.id:
            wrong = rumour.dead or member.abridged() != self.me.abridged()
            if wrong and 0 <= member.incarnation - self.me.incarnation < LONGEST_LEAP:
                self.refute(member.incarnation)
            return
        entry = self.entries.get(member.id)
        if entry is None:
            if not rumour.dead and not member.left and self._belongs(member) and self._verify(member):
                self.entries[member.id] = entry = Entry(self._whole(member), alive=False)
                self._revive(entry)
            return
        if 0 < member.incarnation - entry.member.incarnation < LONGEST_LEAP and self._verify(member):
            if member.boot != entry.member.boot:
                entry.position = Position()  # it may have lost its last rounds
            entry.member = self._whole(member)
            self._spread(member.id)
            if member.left or not self._belongs(member):
                self.bury(member.id)
            elif not entry.alive and not rumour.dead:
                self._revive(entry)
        if rumour.dead and member.incarnation >= entry.member.incarnation:
            self.doubt(member.id)

    def doubt(self, member_id: str) -> None:
        if member_id != self.me.id and self.is_live(member_id) and member_id not in self.doubted:
            self.doubted[member_id] = None
            self.doubts.notify()

    def bury(self, member_id: str) -> None:
        entry = self.entries.get(member_id)
        if entry and entry.alive:
            entry.alive, entry.position = False, Position()
            fate = "stopped answering" if self._belongs(entry.member) else "is in another federation"
            if member_id not in self.expelled:
                log.info("%s %s", entry.member.name, "left" if entry.member.left else fate)
            self._spread(member_id)

    def rumours(self, disagreeing: bool) -> tuple[Rumour, ...]:
        """The freshest news. Without any, a view that differs gets random records, which mends it in time."""
        chosen = heapq.nlargest(MAX_RUMOURS, self.tellings, key=self.tellings.__getitem__)
        for member_id in chosen:
            self.tellings[member_id] -= 1
            if not self.tellings[member_id]:
                del self.tellings[member_id]
        if disagreeing and not chosen:
            chosen = self._random.sample(list(self.entries), min(MAX_RUMOURS, len(self.entries)))
        entries = [self.entries[member_id] for member_id in chosen if member_id in self.entries]
        return tuple(Rumour(entry.member.abridged(), not entry.alive) for entry in entries)

    def schema_of(self, digest: str) -> tuple[str, ...]:
        """Empty unless this peer holds a record with the whole list."""
        offers = (one.offer for one in (self.me, *(entry.member for entry in self.entries.values())))
        return next((one.schema for one in offers if one and one.schema and one.schema_digest == digest), ())

    def learn_schema(self, digest: str, schema: tuple[str, ...]) -> None:
        for entry in self.entries.values():
            if entry.member.offer and entry.member.offer.schema_digest == digest:
                entry.member = entry.member.with_schema(schema)
        self._live = None
        self.changed.notify()

    def _whole(self, member: Member) -> Member:
        """With the schema that it left out, if that is known. A digest beside a schema is not trusted."""
        if member.offer is None:
            return member
        if member.offer.lacks_schema:
            return member.with_schema(self.schema_of(member.offer.schema_digest))
        return structs.replace(member, offer=member.offer.with_digest())

    def _belongs(self, member: Member) -> bool:
        if member.id in self.expelled:
            return False
        ours, theirs = self.me.origin, member.origin
        return ours is None or theirs is None or ours.id == theirs.id or theirs in self.kin

    def _bury_strangers(self) -> None:
        for member in self.others:
            if not self._belongs(member):
                self.bury(member.id)

    def _revive(self, entry: Entry) -> None:
        entry.alive = True
        self.last_arrival = now()
        log.info("%s is here", entry.member.name)
        self._spread(entry.member.id)

    def _spread(self, member_id: str) -> None:
        self.tellings[member_id] = 2 * math.ceil(math.log2(len(self.entries) + 2))
        self._live = None
        self.changed.notify()
