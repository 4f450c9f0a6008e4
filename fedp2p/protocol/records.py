"""The facts that messages are made of."""

import hashlib
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, msgpack, structs

from fedp2p.config.limits import CHUNK_BYTES, MAX_MEMBERS, MAX_ROWS
from fedp2p.data.spelling import as_spelt_in
from fedp2p.model import MAX_SCHEMA_NAMES, Schema

# A member's id is its X25519 public key, so nobody can swap the key that belongs to an id.
MemberId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Word = Annotated[str, Meta(max_length=100)]
MAX_SENTENCE_CHARS = 1000
Sentence = Annotated[str, Meta(max_length=MAX_SENTENCE_CHARS)]
ShardIds = Annotated[tuple[Word, ...], Meta(max_length=MAX_MEMBERS)]
Number = Annotated[int, Meta(ge=0, le=2**62)]
RowCount = Annotated[int, Meta(ge=1, le=MAX_ROWS)]
Noise = Annotated[float, Meta(ge=0, le=1e6)]
Epsilon = Annotated[float, Meta(ge=0, le=1e6)]
Seconds = Annotated[float, Meta(ge=0, le=1e9)]
Phase = Literal["preparing", "waiting", "training", "done", "failed"]
LinkKind = Literal["start", "sum", "skip", "finish", "fail"]
Group = Annotated[tuple[MemberId, ...], Meta(max_length=MAX_MEMBERS)]  # its leader comes first
MAX_OTHER_IDS = 32
OtherIds = Annotated[tuple[MemberId, ...], Meta(max_length=MAX_OTHER_IDS)]
MOST_MISSED = 12  # steps that a member can make up for at once
Missed = Annotated[int, Meta(ge=0, le=MOST_MISSED)]
LEAST_EFFORT = 0.25  # of a turn; fewer rows would make an update too noisy for its weight
MAX_CARRIED_SCHEMA_BYTES = 512  # in a member's record, which rides on every heartbeat


def digest_if_long(schema: tuple[str, ...]) -> str:
    packed = msgpack.encode(schema)
    return hashlib.sha256(packed).hexdigest()[:32] if len(packed) > MAX_CARRIED_SCHEMA_BYTES else ""


class Position(Struct, frozen=True, order=True, array_like=True):
    """Where a state stands. Of two states, every member prefers the greater: that is the fork rule.

    Only a majority can extend a run, so the longer chain is the majority's.
    """

    run: Number = 0
    height: Number = 0
    hash: Word = ""


class Origin(Struct, frozen=True, array_like=True):
    """Which federation a state belongs to."""

    id: Word
    finished: bool = False  # it has finished a model
    provisional: bool = False  # it began before there were ids, so each member made up its own


class Lineage(Struct, frozen=True):
    """Enough of a state to tell whether two federations may merge."""

    origin: Origin
    schema: Schema
    shard_ids: ShardIds  # of rows that it has trained on


class Offer(Struct, frozen=True, array_like=True):
    """What a prepared member brings."""

    shard_id: Word  # changes when its rows change, and says nothing about them
    rows: RowCount
    schema: Schema
    validation_rows: Number = 0
    noise: Noise = 0.0  # the least that its privacy budget needs on each sum
    epsilon: Epsilon = 0.0  # the most that it will have spent
    schema_digest: Word = ""  # of a long list, which is left out when the offer travels

    @property
    def lacks_schema(self) -> bool:
        return bool(self.schema_digest) and not self.schema

    def with_digest(self) -> "Offer":
        return structs.replace(self, schema_digest=digest_if_long(self.schema))


class VersionRequest(Struct, frozen=True):
    """A user's wish for a new version. It stays in its member's record, so no fork or crash can lose it."""

    id: Word
    erase: bool = False  # older versions are to be dropped
    without: Annotated[tuple[MemberId, ...], Meta(max_length=MAX_MEMBERS)] = ()  # not to be waited for
    run: Number = 0  # of the state that it was made in


class Participant(Struct, frozen=True):
    """A member whose rows are in a run."""

    id: MemberId
    name: Word
    shard_id: Word
    rows: Number  # none if they were never counted
    epsilon: Epsilon = 0.0  # the most that it will have spent
    lacks: Annotated[bytes, Meta(max_length=MAX_SCHEMA_NAMES // 8 + 1)] = b""  # a bit for each name

    @classmethod
    def of(cls, member: "Member", schema: Sequence[str]) -> "Participant":
        assert member.offer is not None
        held = set(as_spelt_in(schema, member.schema).values())
        bits = sum(1 << place for place, name in enumerate(schema) if name not in held)
        lacks = bits.to_bytes(-(-bits.bit_length() // 8), "little")
        return cls(member.id, member.name, member.shard_id, member.rows, member.offer.epsilon, lacks)

    def names_among(self, schema: Sequence[str]) -> list[str]:
        """Those of its run's schema that it holds."""
        bits = int.from_bytes(self.lacks, "little")
        return [name for place, name in enumerate(schema) if not bits >> place & 1]


ParticipantList = Annotated[tuple[Participant, ...], Meta(max_length=MAX_MEMBERS)]


class Spending(Struct, frozen=True, array_like=True):
    """A member's last noisy term. A ledger that doesn't know of it comes from a backup."""

    shard_id: Word
    run: Number
    height: Number  # of the state that the term was for
    epsilon: Epsilon  # the most that its member can have spent


class Member(Struct, frozen=True, kw_only=True, array_like=True):
    """A peer as it describes itself. Only that peer raises `incarnation`, which outdates older copies."""

    id: MemberId
    name: Word
    boot: Annotated[int, Meta(ge=0, le=2**28)]
    incarnation: Number
    has_data: bool
    phase: Phase = "preparing"
    offer: Offer | None = None
    origin: Origin | None = None  # of the state that it holds
    excuse: Literal["faulty", "spent", "unconfirmed"] | None = None  # why it sits out
    trouble: Sentence = ""  # the same, for people
    relayed: bool = False  # it reaches some member only through a relay
    on_loopback: bool = False  # it listens nowhere else
    expects: Number = 0  # members with data, before a first run starts
    left: bool = False
    request: VersionRequest | None = None  # its user's latest
    erasures: Number = 0  # of its federation, that none of its versions is older than
    speaks_for: OtherIds = ()  # former members of its user's, who hold no version that it doesn't
    needs_budget: bool = False  # too little of its privacy budget is left for another run
    signature: Annotated[bytes, Meta(max_length=64)] = b""

    @property
    def signed_part(self) -> bytes:
        return b"fedp2p member 1 " + msgpack.encode(structs.replace(self.abridged(), signature=b""))

    @property
    def has_offered(self) -> bool:
        """And its schema is known here."""
        return self.offer is not None and not self.offer.lacks_schema

    @property
    def ready(self) -> bool:
        return self.has_offered and self.excuse is None

    @property
    def preparing(self) -> bool:
        return self.has_data and not self.has_offered and self.excuse is None

    @property
    def rows(self) -> int:
        return self.offer.rows if self.offer else 0

    @property
    def schema(self) -> tuple[str, ...]:
        return self.offer.schema if self.offer else ()

    @property
    def shard_id(self) -> str:
        return self.offer.shard_id if self.offer else ""

    def with_schema(self, schema: tuple[str, ...]) -> "Member":
        assert self.offer is not None
        return structs.replace(self, offer=structs.replace(self.offer, schema=schema))

    def abridged(self) -> "Member":
        """As it is sent."""
        return self.with_schema(()) if self.offer and self.offer.schema_digest else self


class Headway(Struct, frozen=True, array_like=True):
    """How far a member has come. It changes too often for its record, so only its own heartbeats tell."""

    round: Number = 0
    progress: Annotated[float, Meta(ge=0, le=1)] | None = None  # of preparing, or of the run
    model_hash: Word | None = None


class Rumour(Struct, frozen=True, array_like=True):
    member: Member
    dead: bool = False


class Seat(Struct, frozen=True, array_like=True):
    """A member's place on a roster."""

    id: MemberId
    boot: Number
    shard_id: Word
    rows: RowCount  # that it holds
    turn: Number  # the rows that it works through in this round
    weight: Number  # in a mean; its turn may be longer to give cover, or shorter to save time
    held_back: Number = 0  # rows that it leaves out, so that no two sums differ by one member alone
    noise: Noise = 0.0
    prepared: bool = False  # it has computed its term beforehand


class Announcement(Struct, frozen=True):
    """One attempt at one sum. `attempt` never repeats for an aggregator, even across restarts."""

    aggregator: MemberId
    parent: Position
    attempt: Number
    stage: Word  # that the sum is for
    roster: Annotated[tuple[Seat, ...], Meta(min_length=1, max_length=MAX_MEMBERS)]
    rescoring: bool = False  # the served model is scored too
    # Of a whole step in groups, whose roster is cut down to the groups that its receiver deals with.
    step_seats: Annotated[int, Meta(ge=0, le=MAX_MEMBERS)] = 0
    step_weight: Number = 0

    @property
    def in_groups(self) -> bool:
        return self.step_seats > 0

    @property
    def contributors(self) -> int:
        return max(self.step_seats, len(self.roster))

    @property
    def partial(self) -> bool:
        return any(seat.held_back for seat in self.roster)

    @property
    def shard_ids(self) -> tuple[str, ...]:
        return tuple(sorted(seat.shard_id for seat in self.roster))

    def share_of(self, seat: Seat) -> float:
        return seat.weight / max(1, self.step_weight, sum(other.weight for other in self.roster))


class Fault(Struct, frozen=True, array_like=True):
    """Why a term did not come. A garbled sum names one of its members, as nobody knows whose term it was."""

    id: MemberId
    kind: Literal["failed", "repeat", "hung", "late", "garbled"]
    reason: Sentence


class StepWeights(Struct, frozen=True, array_like=True):
    """Of a step in groups."""

    dealt: Annotated[int, Meta(ge=1, le=2**62)]  # to its seats
    summed: Annotated[int, Meta(ge=1, le=2**62)]  # of the groups that came
    due: Annotated[int, Meta(ge=1, le=2**62)]  # to all members, for one step


class Participants(Struct, frozen=True):
    """The members that had their say in a link."""

    rows: Number  # that they hold
    shard_ids: ShardIds
    epsilon: Epsilon = 0.0  # the weakest guarantee among them
    hiding: Number = 0  # the rows beside those of the largest, or all of a lone member's
    newcomers: ParticipantList = ()  # those that the run has not counted before
    weights: StepWeights | None = None
    made_up: Annotated[dict[Word, Missed], Meta(max_length=MAX_MEMBERS)] = {}  # earlier steps, by shard id
    all_but: ShardIds | None = None  # if set, the run's other known members belong to `shard_ids` too

    @classmethod
    def of(
        cls, members: Iterable[Member], known: Container[str] | None = None, schema: Sequence[str] = ()
    ) -> "Participants":
        """If this link can add members to the run, `known` has the shard ids that it has counted."""
        offering = [(member, member.offer) for member in members if member.offer]
        offers = [offer for _, offer in offering]
        shard_ids = tuple(sorted(offer.shard_id for offer in offers))
        rows = sorted(offer.rows for offer in offers)
        newcomers = tuple(
            Participant.of(member, schema)
            for member, offer in offering
            if known is not None and offer.shard_id not in known
        )
        epsilon = max((one.epsilon for one in offers), default=0.0)
        return cls(sum(rows), shard_ids, epsilon, sum(rows[:-1] or rows), newcomers)

    def abridged(self, known: Collection[str]) -> "Participants":
        """Its size then follows who is missing, and not how many there are."""
        absent, new = set(known).difference(self.shard_ids), set(self.shard_ids).difference(known)
        if len(absent) + len(new) >= len(self.shard_ids):
            return self
        return structs.replace(self, shard_ids=tuple(sorted(new)), all_but=tuple(sorted(absent)))

    def spelt_out(self, known: Collection[str]) -> "Participants":
        if self.all_but is None:
            return self
        shard_ids = set(known).difference(self.all_but).union(self.shard_ids)
        return structs.replace(self, shard_ids=tuple(sorted(shard_ids)), all_but=None)


class Opening(Struct, frozen=True):
    """What a run starts with, beside its members."""

    schema: Schema
    requests: Annotated[dict[MemberId, VersionRequest], Meta(max_length=MAX_MEMBERS)] = {}  # that it answers


class Timing(Struct, frozen=True, array_like=True):
    """Where a round's time went."""

    compute_s: Seconds
    link_s: Seconds


class Lag(Struct, frozen=True, array_like=True):
    slow_steps: Number = 0  # in a row
    missed: Missed = 0  # steps since its last term
    prepared: Number = 0  # the rows of a term that it has ready
    effort: Annotated[float, Meta(ge=LEAST_EFFORT, le=1)] = 1.0  # the part of its turn that it does


class Pace(Struct, frozen=True):
    """How long steps take, and who lags. Each aggregator leaves it for the next."""

    step_s: Seconds = 0.0  # that a step usually takes...
    accumulation: Number = 1  # ...at this accumulation
    patience_s: Seconds = 0.0
    lags: Annotated[dict[MemberId, Lag], Meta(max_length=MAX_MEMBERS)] = {}
    timing: Timing | None = None  # of the last whole step
    timings: Annotated[tuple[Timing, ...], Meta(max_length=16)] = ()  # for the next accumulation

    def lag_of(self, member_id: str) -> Lag:
        return self.lags.get(member_id, Lag())


class Outcome(Struct, frozen=True, kw_only=True):
    """With its payload, all that a member needs to take the parent state one link further."""

    parent: Position
    link: LinkKind
    aggregator: MemberId | None  # for the next link
    participants: Participants
    opening: Opening | None = None  # of a run that starts
    contributors: Annotated[int, Meta(ge=0, le=MAX_MEMBERS)] = 0  # to a sum
    rescoring: bool = False
    partial: bool = False
    accumulation: Number = 1  # that the aggregator would like from now on
    pace: Pace | None = None
    cause: Sentence = ""  # of a run that fails
    tried_by: ShardIds = ()


class Blob(Struct, frozen=True, array_like=True):
    """The first chunk of some bytes, and the key under which their holder keeps the rest."""

    key: Word
    size: Number
    first: Annotated[bytes, Meta(max_length=CHUNK_BYTES)]
