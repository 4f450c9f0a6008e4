"""What peers say to each other inside their TLS. Each frame is msgpack."""

from enum import IntEnum
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.config.plan import HubCommit
from fedp2p.network.admission.invitation import Applicant
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.admission.ways import Proofs
from fedp2p.network.mesh.pipes import Closed
from fedp2p.protocol.records import Lineage, MemberId, Number, Seconds, Sentence, Word

SignedRecords = Annotated[list[SignedRecord], Meta(max_length=8 * MAX_MEMBERS)]
LinkCause = Literal["pending", "copy", "removed"]
InvitationCause = Literal["used", "expired", "withdrawn", "unconfirmed", "taken", "known", "powerless"]
Digest = Annotated[bytes, Meta(max_length=32)]


class EncoderReason(IntEnum):
    """Why a plan has its encoder. A later reason outranks an earlier one."""

    DEFAULT = 0
    LANGUAGE = 1
    LONG_TEXTS = 2
    NAMED = 3


class Standing(Struct, frozen=True, order=True, array_like=True):
    """A new peer takes the plan of a higher one."""

    asked: Number = 0  # how much its user has asked for, above all where that is no default
    encoder: EncoderReason = EncoderReason.DEFAULT


class _Frame(Struct, frozen=True, tag=True, array_like=True):
    pass


class Introduction(_Frame, frozen=True):
    """All that a stranger is told."""

    name: Word
    proofs: Proofs
    signed_records: SignedRecords = []  # for a member, which may not have heard of the sender's admission


class Assent(_Frame, frozen=True):
    member_id: MemberId
    instance: Number  # tells this process from one that runs from a copy of its state folder
    age_s: Seconds  # of this process
    digest: Digest  # of its register
    replaces: bool = False  # the links between the two, which have fallen silent


class Terms(_Frame, frozen=True):
    """The sender's plan."""

    issuer: Word
    plan: dict[Word, Any]
    model_digest: Word
    reading_digest: Word
    min_peers: Annotated[int, Meta(ge=1, le=2**31)]
    model_commit: HubCommit = ""  # only to fetch the encoder by
    standing: Standing = Standing()
    lineage: Lineage | None = None
    invite_only: bool = False
    name: Word = ""  # that a visitor is invited under
    proofs: Proofs = (b"", b"")  # for a visitor


class News(_Frame, frozen=True):
    signed_records: SignedRecords


class Rejection(_Frame, frozen=True):
    cause: LinkCause | InvitationCause | Literal["unknown", "failed"]
    detail: Sentence = ""
    proof: SignedRecords = []


class Call(_Frame, frozen=True):
    number: Number
    body: bytes


class Reply(_Frame, frozen=True):
    number: Number
    body: bytes  # empty if the call was refused


class Open(_Frame, frozen=True):
    """Begins a channel to this member, which is the receiver or has a link with it."""

    member_id: MemberId
    visit: bool = False  # from someone with an invitation


class JoinRequest(_Frame, frozen=True):
    """A visitor asks for `Terms`, or with `join` for `News` of its admission. Only that needs a secret."""

    secret: Digest = b""
    applicant: Applicant | None = None
    join: bool = False
    proofs: Proofs = (b"", b"")


Frame = Introduction | Assent | Terms | News | Rejection | Call | Reply | Open | JoinRequest
_DECODER = msgspec.msgpack.Decoder(Frame)


def decoded(data: bytes | bytearray) -> Frame:
    try:
        frame: Frame = _DECODER.decode(data)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Closed("it sent a frame that can't be read") from error
    return frame
