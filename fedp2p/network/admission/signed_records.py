"""What members sign. Each statement proves itself, so it may travel through any member."""

import hashlib
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from fedp2p.config.limits import MAX_ADDRESSES, MAX_MEMBERS
from fedp2p.network.admission.certificates import Certificate, Forged, Signer
from fedp2p.network.endpoints import Address
from fedp2p.protocol.records import MemberId, Number, Word

CONTEXT = b"fedp2p statement 1 "  # so that no signature on a statement passes for one in TLS or X.509
MAX_STATEMENT_BYTES = 2**16


class SignedRecord(Struct, frozen=True, array_like=True):
    """A statement with its signature, or a certificate, which holds its own."""

    content: Annotated[bytes, Meta(max_length=MAX_STATEMENT_BYTES)]
    signature: Annotated[bytes, Meta(max_length=64)] = b""

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(self.content).digest()[:16]


class _Statement(Struct, frozen=True, tag=True):
    signer_id: MemberId


class Promotion(_Statement, frozen=True):
    """The member may invite, promote and remove."""

    member_id: MemberId


class Removal(_Statement, frozen=True):
    member_id: MemberId
    # Digests of the member's signed records.
    upheld: Annotated[tuple[bytes, ...], Meta(max_length=3 * MAX_MEMBERS)]


class Consent(_Statement, frozen=True):
    """The signer's user has said yes to a peer, so any member may admit it."""

    fingerprint: Word  # as it is shown
    name: Word
    at_ms: Number  # so that a yes can be given again after its withdrawal


class Withdrawal(_Statement, frozen=True):
    """The signer's invitation or consent admits nobody from then on."""

    secret_digest: Annotated[bytes, Meta(min_length=32, max_length=32)]
    at_ms: Annotated[int, Meta(ge=0, le=2**62)]  # by the signer's clock
    used: bool = False  # for a certificate of format 1, which does not name its invitation


class Whereabouts(_Statement, frozen=True):
    """Where the signer may be dialled. A higher serial replaces a lower one."""

    serial: Annotated[int, Meta(ge=0, le=2**62)]
    addresses: Annotated[tuple[Address, ...], Meta(max_length=MAX_ADDRESSES)]
    name: Word = ""  # that it goes by now, unless it was invited under one


Statement = Promotion | Removal | Consent | Withdrawal | Whereabouts
_DECODER = msgspec.msgpack.Decoder(Statement)


def signed(statement: Statement, signer: Signer) -> SignedRecord:
    content = msgspec.msgpack.encode(statement)
    return SignedRecord(content, signer.key.sign(CONTEXT + content))


def opened(signed_record: SignedRecord) -> Certificate | Statement:
    """Raises `Forged`. The signature is not checked."""
    if not signed_record.signature:
        return Certificate.parse(signed_record.content)
    try:
        statement: Statement = _DECODER.decode(signed_record.content)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise Forged("it is no statement") from error
    return statement


def signer_of(fact: Certificate | Statement) -> str:
    return fact.sponsor_id if isinstance(fact, Certificate) else fact.signer_id


def check(signed_record: SignedRecord, fact: Certificate | Statement, signer: Certificate) -> None:
    if isinstance(fact, Certificate):
        fact.check_issued_by(signer)
    else:
        signer.check_signature(signed_record.signature, CONTEXT + signed_record.content)
