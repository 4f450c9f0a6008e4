"""An invitation as one word to paste, and what its issuer keeps of it."""

import base64
import hashlib
import re
from typing import Annotated

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Meta, Struct

from fedp2p.errors import BadInput
from fedp2p.network.endpoints import Address
from fedp2p.protocol.records import MemberId

FORMAT = 1
PREFIX = "fedp2p-invitation-"
SECRET_BYTES = 16
CHECKSUM_BYTES = 4
MAX_ADDRESSES = 8
MISTYPED = "the invitation is mistyped or cut short: copy the whole of it again, as plain text"

Bytes16 = Annotated[bytes, Meta(min_length=16, max_length=16)]


class Invitation(Struct, frozen=True, array_like=True):
    federation: Bytes16  # the register's `password` for the issuer
    issuer: Bytes16  # its fingerprint
    secret: Bytes16
    federation_name: Annotated[str, Meta(min_length=1, max_length=60)]
    addresses: Annotated[tuple[Address, ...], Meta(min_length=1, max_length=MAX_ADDRESSES)]

    @property
    def code(self) -> str:
        packed = msgspec.msgpack.encode(self)
        return f"{PREFIX}{FORMAT}-{_spelt(packed + _checksum(packed))}"

    @classmethod
    def parse(cls, text: str) -> "Invitation":
        line = "".join(text.split()).lower()  # mail programs wrap long lines
        match = re.fullmatch(f"{PREFIX}([0-9]{{1,6}})-([a-z2-7]+)", line)
        if not match:
            raise BadInput(MISTYPED)
        if int(match[1]) > FORMAT:
            raise BadInput("the invitation is from a newer fedp2p: upgrade this one")
        try:
            data = base64.b32decode(match[2] + "=" * (-len(match[2]) % 8), casefold=True)
            packed = data[:-CHECKSUM_BYTES]
            if _spelt(packed + _checksum(packed)) != match[2]:
                raise BadInput(MISTYPED)
            return msgspec.msgpack.decode(packed, type=cls)
        except (ValueError, msgspec.DecodeError) as error:
            raise BadInput(MISTYPED) from error


class Issued(Struct, frozen=True, kw_only=True):
    """It holds no secret, so a copy of the issuer's folder gives no invitation away."""

    secret_digest: bytes
    name: str
    admin: bool
    expires_at: float  # by the issuer's clock
    may_be_unnamed: bool = False  # by the certificate that was given for it
    used_by: bytes | None = None  # a public key, if it is so


class Applicant(Struct, frozen=True, array_like=True):
    """The public halves of a new member's keys. Its signature ties them to one invitation."""

    member_id: MemberId
    public_key: Annotated[bytes, Meta(min_length=32, max_length=32)]
    signature: Annotated[bytes, Meta(max_length=64)]

    @classmethod
    def of(cls, member_id: str, key: Ed25519PrivateKey, secret: bytes) -> "Applicant":
        return cls(member_id, key.public_key().public_bytes_raw(), key.sign(_application(member_id, secret)))

    def applies_with(self, secret: bytes) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(self.public_key)
            key.verify(self.signature, _application(self.member_id, secret))
        except (InvalidSignature, ValueError):
            return False
        return True


def secret_digest(secret: bytes) -> bytes:
    return hashlib.sha256(b"fedp2p invitation " + secret).digest()


def _application(member_id: str, secret: bytes) -> bytes:
    return b"fedp2p application 1 " + member_id.encode() + secret


def _checksum(packed: bytes) -> bytes:
    return hashlib.sha256(packed).digest()[:CHECKSUM_BYTES]


def _spelt(data: bytes) -> str:
    return base64.b32encode(data).decode().rstrip("=").lower()
