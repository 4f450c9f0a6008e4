"""What members say to each other inside their TLS. Each frame is msgpack, behind its length.

A long frame goes in pieces, so that heartbeats can pass between them.
"""

import struct
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from fedp2p.config.limits import MAX_MEMBERS, MAX_MESSAGE_BYTES
from fedp2p.network.admission.invitation import Applicant
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.mesh.pipes import PIECE_BYTES, Closed, Pipe
from fedp2p.protocol.messages import HubCommit
from fedp2p.protocol.records import MemberId, Number, Sentence, Word

MAX_FRAME_BYTES = MAX_MESSAGE_BYTES + 64
MAX_OPENING_BYTES = 2**18  # from a caller that is not yet known to be a member
HEADER = struct.Struct("!BI")
WHOLE, PART, LAST_PART = range(3)
SLACK_BYTES = 64  # for what a frame holds beside a piece of data

SignedRecords = Annotated[list[SignedRecord], Meta(max_length=8 * MAX_MEMBERS)]


class _Frame(Struct, frozen=True, tag=True, array_like=True):
    pass


class LinkOpening(_Frame, frozen=True):
    instance: Number  # tells this process from one that runs from a copy of its state folder
    proof: SignedRecords  # of the sender's admission, which the other side may not have heard of


class Farewell(_Frame, frozen=True):
    cause: Literal["removed", "unknown", "copy"]
    proof: SignedRecords = []


class News(_Frame, frozen=True):
    signed_records: SignedRecords
    neighbours: Annotated[frozenset[MemberId], Meta(max_length=MAX_MEMBERS)]  # that the sender can relay to


class Beat(_Frame, frozen=True):
    pass


class Call(_Frame, frozen=True):
    number: Number
    body: bytes


class Reply(_Frame, frozen=True):
    number: Number
    body: bytes  # empty if the call was refused


class Open(_Frame, frozen=True):
    """Asks for a channel to this member, which is the receiver or one of its neighbours."""

    channel: Number
    member_id: MemberId
    visit: bool = False  # from someone with an invitation


class Data(_Frame, frozen=True):
    channel: Number
    data: Annotated[bytes, Meta(min_length=1, max_length=PIECE_BYTES)]


class Credit(_Frame, frozen=True):
    channel: Number
    size: Number


class Close(_Frame, frozen=True):
    channel: Number


class JoinRequest(_Frame, frozen=True):
    """A visitor asks for `Terms`, or with `join` for a `Welcome`. A member needs no secret for `Terms`."""

    secret: Annotated[bytes, Meta(max_length=32)] = b""
    applicant: Applicant | None = None
    join: bool = False


class Terms(_Frame, frozen=True):
    name: Word  # that the visitor will have
    issuer: Word
    plan: dict[Word, Any]
    model_digest: Word
    reading_digest: Word
    min_peers: Annotated[int, Meta(ge=1, le=2**31)]
    model_commit: HubCommit = ""


class Welcome(_Frame, frozen=True):
    signed_records: SignedRecords


class Rejection(_Frame, frozen=True):
    cause: Literal[
        "unknown",
        "used",
        "expired",
        "withdrawn",
        "unconfirmed",
        "taken",
        "known",
        "powerless",
        "removed",
        "failed",
    ]
    detail: Sentence = ""


LinkFrame = LinkOpening | Farewell | News | Beat | Call | Reply | Open | Data | Credit | Close
Frame = LinkFrame | JoinRequest | Terms | Welcome | Rejection
_DECODER = msgspec.msgpack.Decoder(Frame)


def pieces(frame: Frame) -> list[bytes]:
    packed = memoryview(msgspec.msgpack.encode(frame))
    if len(packed) <= PIECE_BYTES + SLACK_BYTES:
        return [HEADER.pack(WHOLE, len(packed)) + packed]
    parts = [packed[at : at + PIECE_BYTES] for at in range(0, len(packed), PIECE_BYTES)]
    return [HEADER.pack(LAST_PART if part is parts[-1] else PART, len(part)) + part for part in parts]


class FrameStream:
    def __init__(self, pipe: Pipe, limit: int = MAX_OPENING_BYTES) -> None:
        self.limit = limit
        self._pipe = pipe
        self._unread, self._parts = bytearray(), bytearray()

    async def send(self, frame: Frame) -> None:
        for piece in pieces(frame):
            await self._pipe.write(piece)

    async def receive(self) -> Frame:
        """Raises `Closed`."""
        while True:
            kind, size = HEADER.unpack(await self._take(HEADER.size))
            whole_size = size if kind == WHOLE else size + len(self._parts)
            if kind > LAST_PART or size > PIECE_BYTES + SLACK_BYTES or whole_size > self.limit:
                raise Closed("it sent a frame that is too long")
            data = await self._take(size)
            if kind != WHOLE:
                self._parts += data
                if kind == PART:
                    continue
                data, self._parts = self._parts, bytearray()
            try:
                frame: Frame = _DECODER.decode(data)
            except (ValueError, msgspec.DecodeError, RecursionError) as error:
                raise Closed("it sent a frame that can't be read") from error
            return frame

    async def _take(self, size: int) -> bytearray:
        while len(self._unread) < size:
            self._unread += await self._pipe.read()
        data = self._unread[:size]
        del self._unread[:size]
        return data
