"""A member's X.509 certificate binds its name and its id, which is the key of its masks, to its signing key.

A peer signs its own first one, and whoever admits it signs another. Anybody can sign one, so the register
says which count.
"""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding

# Fixed and far apart, so that a machine with a wrong clock still connects.
VALID_FROM = datetime(1970, 1, 2, tzinfo=UTC)
VALID_UNTIL = datetime(9999, 1, 1, tzinfo=UTC)
MAX_NAME_CHARS = 80
MAX_CERTIFICATE_BYTES = 2048
ED25519_SIGNATURE = bytes.fromhex("300506032b6570034100")  # in DER: the algorithm, and 64 whole bytes
ID, NAME = x509.NameOID.SERIAL_NUMBER, x509.NameOID.PSEUDONYM
ADMISSION, WAY = x509.NameOID.DN_QUALIFIER, x509.NameOID.TITLE

Attributes = dict[x509.ObjectIdentifier, str]


class Forged(Exception):
    """Not well formed, or not signed by whom it names."""


@dataclass(frozen=True)
class Admission:
    """The use of an invitation. It is part of the certificate, so that its user can't leave it out."""

    secret_digest: bytes
    at_ms: int  # by the sponsor's clock

    @property
    def text(self) -> str:
        return f"{self.secret_digest.hex()} {self.at_ms}"

    @classmethod
    def parse(cls, text: str) -> "Admission":
        digest, at_ms = text.split()
        return cls(bytes.fromhex(digest), int(at_ms))


@dataclass(frozen=True)
class Certificate:
    der: bytes
    name: str
    member_id: str
    sponsor_id: str  # of the member that signed it
    public_key: bytes
    admission: Admission | None  # the founder has none, nor has a member that joined under format 1
    way: str  # how its sponsor came to admit it

    @classmethod
    def parse(cls, der: bytes) -> "Certificate":
        """Raises `Forged`. The signature is not checked."""
        try:
            parsed = x509.load_der_x509_certificate(der)
            key, name = parsed.public_key(), _attribute(parsed.subject, NAME)
            ids = _attribute(parsed.subject, ID), _attribute(parsed.issuer, ID)
            uses = parsed.subject.get_attributes_for_oid(ADMISSION)
            admission = Admission.parse(_attribute(parsed.subject, ADMISSION)) if uses else None
            way = next((str(one.value) for one in parsed.subject.get_attributes_for_oid(WAY)), "invitation")
        except (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
            raise Forged("it is no member's certificate") from error
        well_formed = is_name(name) and all(re.fullmatch("[0-9a-f]{64}", one) for one in ids)
        # What precedes the signature is not signed, and another form of it would give another digest.
        well_formed = well_formed and der.endswith(ED25519_SIGNATURE + parsed.signature)
        if not (well_formed and isinstance(key, Ed25519PublicKey) and len(der) <= MAX_CERTIFICATE_BYTES):
            raise Forged("it is no member's certificate")
        return cls(der, name, *ids, key.public_bytes_raw(), admission, way)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.public_key)

    @property
    def long_name(self) -> str:
        """For a member whose name another has too."""
        return f"{self.name}-{self.fingerprint:.4}"

    def check_issued_by(self, sponsor: "Certificate") -> None:
        parsed = x509.load_der_x509_certificate(self.der)
        sponsor.check_signature(parsed.signature, parsed.tbs_certificate_bytes)

    def check_signature(self, signature: bytes, data: bytes) -> None:
        try:
            Ed25519PublicKey.from_public_bytes(self.public_key).verify(signature, data)
        except InvalidSignature as error:
            raise Forged(f"{self.name} did not sign it") from error


@dataclass(frozen=True)
class Signer:
    """This member, with its private key."""

    certificate: Certificate
    key: Ed25519PrivateKey

    @classmethod
    def founder(cls, name: str, member_id: str, key: Ed25519PrivateKey) -> "Signer":
        return cls(_member_certificate({NAME: name, ID: member_id}, key.public_key(), member_id, key), key)

    @property
    def member_id(self) -> str:
        return self.certificate.member_id

    def certify(self, name: str, member_id: str, public_key: bytes, how: Admission | str) -> Certificate:
        """By an invitation, or in another way."""
        subject = {NAME: name, ID: member_id} | (
            {WAY: how} if isinstance(how, str) else {ADMISSION: how.text}
        )
        return _member_certificate(
            subject, Ed25519PublicKey.from_public_bytes(public_key), self.member_id, self.key
        )


def is_name(name: str) -> bool:
    return 1 <= len(name) <= MAX_NAME_CHARS and name.isprintable() and name == name.strip()


def fingerprint_of(public_key: bytes) -> str:
    return hashlib.sha256(b"fedp2p member " + public_key).hexdigest()[:32]


def shown(fingerprint: str) -> str:
    """Its first half, to read out. The whole of its founder's opens an invite-only federation's ports."""
    return "-".join(fingerprint[at : at + 4] for at in range(0, 16, 4))


def certificate_builder(
    subject: Attributes, issuer: Attributes, public_key: CertificatePublicKeyTypes
) -> x509.CertificateBuilder:
    to, by = (x509.Name([x509.NameAttribute(*pair) for pair in one.items()]) for one in (subject, issuer))
    return x509.CertificateBuilder(by, to, public_key, 1, VALID_FROM, VALID_UNTIL)


def _member_certificate(
    subject: Attributes, public_key: Ed25519PublicKey, sponsor_id: str, key: Ed25519PrivateKey
) -> Certificate:
    signed = certificate_builder(subject, {ID: sponsor_id}, public_key).sign(key, None)
    return Certificate.parse(signed.public_bytes(Encoding.DER))


def _attribute(name: x509.Name, oid: x509.ObjectIdentifier) -> str:
    (attribute,) = name.get_attributes_for_oid(oid)
    return str(attribute.value)
