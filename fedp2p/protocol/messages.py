"""Every request and reply. All requests are safe to repeat."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from fedp2p.config.limits import CHUNK_BYTES, MAX_MEMBERS
from fedp2p.model import Schema
from fedp2p.protocol.records import (
    Announcement,
    Blob,
    Fault,
    Group,
    Headway,
    Lineage,
    Member,
    MemberId,
    Number,
    Outcome,
    Position,
    RowCount,
    Rumour,
    Seconds,
    Sentence,
    Word,
)

MAX_RUMOURS = 16


class _Message(Struct, frozen=True, tag=True):
    pass


class Hello(_Message, frozen=True):
    """Both the greeting and its answer."""

    member: Member
    plan: Annotated[dict[Word, Annotated[str, Meta(max_length=32_000)]], Meta(max_length=100)]
    lineage: Lineage | None = None
    knows_you: bool = False
    others: Annotated[tuple[Member, ...], Meta(max_length=MAX_MEMBERS)] = ()


class Ping(_Message, frozen=True):
    """Both the heartbeat and its answer."""

    member: Member
    digest: Number  # of the sender's live members
    rumours: Annotated[tuple[Rumour, ...], Meta(max_length=MAX_RUMOURS)]
    headway: Headway = Headway()


class AskSchema(_Message, frozen=True):
    """Asks for the schema that an offer has left out."""

    digest: Word


class SchemaReply(_Message, frozen=True):
    schema: Schema


class Nudge(_Message, frozen=True):
    """Says nothing: the position on its envelope is the news. Answered in kind."""


class CatchUp(_Message, frozen=True):
    """Asks for the `Commit` that follows the envelope's position, or else a `Snapshot`."""

    whole: bool = False


class Commit(_Message, frozen=True):
    outcome: Outcome
    payload: Blob
    hash: Word  # that the resulting state must have


class Snapshot(_Message, frozen=True):
    state: Blob


class Fetch(_Message, frozen=True):
    key: Word
    offset: Number


class Chunk(_Message, frozen=True):
    data: Annotated[bytes, Meta(max_length=CHUNK_BYTES)]


class Contribute(_Message, frozen=True):
    """Asks for a `Term`; `Working` means ask again. The last round's result rides along."""

    announcement: Announcement
    commit: Commit | None = None


class Working(_Message, frozen=True):
    ticks: Number


class Term(_Message, frozen=True):
    blob: Blob
    compute_s: Seconds = 0.0


class Gather(_Message, frozen=True):
    """Asks the first group's leader for the sum of these groups; `Working` means ask again."""

    announcement: Announcement
    groups: Annotated[tuple[Group, ...], Meta(min_length=1, max_length=MAX_MEMBERS)]
    patience_s: Seconds  # with a member whose work does not move
    limit_s: Seconds = 0.0  # for a group's terms, if not zero
    commit: Commit | None = None


class Gathered(_Message, frozen=True):
    blob: Blob | None  # None if no group came
    seconds: Annotated[dict[MemberId, Seconds], Meta(max_length=MAX_MEMBERS)]  # that each term in it took
    faults: Annotated[tuple[Fault, ...], Meta(max_length=MAX_MEMBERS)] = ()


class Prepare(_Message, frozen=True):
    """Asks a slow member to compute a term for some later step."""

    rows: RowCount


class Prepared(_Message, frozen=True):
    rows: Number  # of the term that is ready; none means ask again


class Refused(_Message, frozen=True):
    """`kind` is for the program and `reason` for people.

    stranger: not a member here, so greet first.
    stale: outdated or replayed.  repeat: would give one input to two rosters.
    unable: this peer can't do it now.  invalid: breaks the protocol.
    """

    kind: Literal["stranger", "stale", "repeat", "unable", "invalid"]
    reason: Sentence = ""


Message = (
    Hello
    | Ping
    | AskSchema
    | SchemaReply
    | Nudge
    | CatchUp
    | Commit
    | Snapshot
    | Fetch
    | Chunk
    | Contribute
    | Working
    | Term
    | Gather
    | Gathered
    | Prepare
    | Prepared
    | Refused
)


class Envelope(Struct, frozen=True, array_like=True):
    """Every envelope carries its sender's position, so any contact shows who is behind."""

    sender: MemberId
    to: MemberId
    position: Position
    message: Message
