"""A member's X.509 certificate binds its name and its id, which is the key of its masks, to its signing key.

The founder signs its own, and an admin signs each other one. Any certificate can sign another, since a
member may become an admin later. So a chain proves little, and the register says which ones count.
"""

import hashlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding

# Fixed and far apart, so that a machine with a wrong clock still connects.
VALID_FROM = datetime(1970, 1, 2, tzinfo=UTC)
VALID_UNTIL = datetime(9999, 1, 1, tzinfo=UTC)
MAX_NAME_CHARS = 80
MAX_CERTIFICATE_BYTES = 2048
ID, NAME, ADMISSION = x509.NameOID.SERIAL_NUMBER, x509.NameOID.PSEUDONYM, x509.NameOID.DN_QUALIFIER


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

    @classmethod
    def parse(cls, der: bytes) -> "Certificate":
        """Raises `Forged`. The signature is not checked."""
        try:
            parsed = x509.load_der_x509_certificate(der)
            key, name = parsed.public_key(), _attribute(parsed.subject, NAME)
            ids = _attribute(parsed.subject, ID), _attribute(parsed.issuer, ID)
            uses = parsed.subject.get_attributes_for_oid(ADMISSION)
            admission = Admission.parse(_attribute(parsed.subject, ADMISSION)) if uses else None
        except (ValueError, TypeError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
            raise Forged("it is no member's certificate") from error
        well_formed = is_name(name) and all(re.fullmatch("[0-9a-f]{64}", one) for one in ids)
        # The signature's count of unused bits is not signed, and another count would give another digest.
        well_formed = well_formed and der.endswith(b"\0" + parsed.signature)
        if not (well_formed and isinstance(key, Ed25519PublicKey) and len(der) <= MAX_CERTIFICATE_BYTES):
            raise Forged("it is no member's certificate")
        return cls(der, name, *ids, key.public_bytes_raw(), admission)

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self.public_key)

    def check_issued_by(self, sponsor: "Certificate") -> None:
        own, theirs = (x509.load_der_x509_certificate(one.der) for one in (self, sponsor))
        try:
            own.verify_directly_issued_by(theirs)
        except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm) as error:
            raise Forged("its sponsor did not sign it") from error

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
        subject = _subject(name, member_id)
        return cls(_issued(subject, key.public_key(), subject, key), key)

    @property
    def member_id(self) -> str:
        return self.certificate.member_id

    def certify(
        self, name: str, member_id: str, public_key: bytes, admission: Admission | None = None
    ) -> Certificate:
        issuer = x509.load_der_x509_certificate(self.certificate.der).subject
        subject = _subject(name, member_id, admission)
        return _issued(subject, Ed25519PublicKey.from_public_bytes(public_key), issuer, self.key)


def is_name(name: str) -> bool:
    return 1 <= len(name) <= MAX_NAME_CHARS and name.isprintable() and name == name.strip()


def fingerprint_of(public_key: bytes) -> str:
    return hashlib.sha256(b"fedp2p member " + public_key).hexdigest()[:32]


def shown(fingerprint: str) -> str:
    """Its first half, to read out. The whole of the founder's opens a federation's ports to a visitor."""
    return "-".join(fingerprint[at : at + 4] for at in range(0, 16, 4))


def key_usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs_certificates,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )


def _issued(
    subject: x509.Name, public_key: Ed25519PublicKey, issuer: x509.Name, key: Ed25519PrivateKey
) -> Certificate:
    # Subjects never repeat, so the key can number it.
    serial = int(fingerprint_of(public_key.public_bytes_raw()), 16) + 1
    builder = (
        x509.CertificateBuilder(issuer, subject, public_key, serial, VALID_FROM, VALID_UNTIL)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(key_usage(signs_certificates=True), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key()), critical=False)
    )
    return Certificate.parse(builder.sign(key, None).public_bytes(Encoding.DER))


def _subject(name: str, member_id: str, admission: Admission | None = None) -> x509.Name:
    values = {NAME: name, ID: member_id} | ({ADMISSION: admission.text} if admission else {})
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in values.items()])


def _attribute(name: x509.Name, oid: x509.ObjectIdentifier) -> str:
    (attribute,) = name.get_attributes_for_oid(oid)
    return str(attribute.value)
