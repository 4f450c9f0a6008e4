"""Mutual TLS from one federation key.

The key yields a certificate authority, the same on every machine. Each peer signs a random
certificate of its own with it, and trusts nothing else.
"""

import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fedp2p.network.admission.certificates import VALID_FROM, VALID_UNTIL, key_usage

AUTHORITY = "fedp2p federation"

KEY_NEEDED_STATUS = 426  # a closed peer's whole answer to a caller without TLS
INVITE_ONLY_STATUS = 428
OTHER_KEY = "it has another federation key, or its federation is invite-only: give every machine one key file"
INVITE_ONLY = "its federation is invite-only"
NO_KEY_THERE = "this peer has a federation key and that one has none: import the key there"
NO_KEY_HERE = "it has a federation key and this peer has none: copy the key here, for `fedp2p key import`"


@dataclass(frozen=True)
class Tls:
    server: ssl.SSLContext
    client: ssl.SSLContext


def tls_from(federation_key: bytes) -> Tls:
    seed = HKDF(SHA256(), length=32, salt=None, info=b"fedp2p authority 1").derive(federation_key)
    authority, own = Ed25519PrivateKey.from_private_bytes(seed), Ed25519PrivateKey.generate()
    trusted = _certificate(AUTHORITY, authority, authority, serial=1).decode()
    tls = Tls(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    chain = _certificate("fedp2p peer", own, authority, x509.random_serial_number())
    for context in (tls.server, tls.client):
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=trusted)
        load_chain(context, own, chain)
    return tls


def wrapper_context() -> ssl.SSLContext:
    """For a port that looks like any HTTPS server's. It proves nothing: members' own TLS runs inside."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("fedp2p")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), x509.random_serial_number(), VALID_FROM, VALID_UNTIL
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_chain(context, key, builder.sign(key, SHA256()).public_bytes(Encoding.PEM))
    return context


def load_chain(
    context: ssl.SSLContext, key: Ed25519PrivateKey | ec.EllipticCurvePrivateKey, certificates: bytes
) -> None:
    with tempfile.TemporaryDirectory() as folder:  # owner-only; ssl loads a key from nothing but a file
        path = Path(folder) / "peer.pem"
        path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + certificates)
        context.load_cert_chain(path)


def _certificate(name: str, subject: Ed25519PrivateKey, authority: Ed25519PrivateKey, serial: int) -> bytes:
    signs = subject is authority
    builder = (
        x509.CertificateBuilder(
            _name(AUTHORITY), _name(name), subject.public_key(), serial, VALID_FROM, VALID_UNTIL
        )
        .add_extension(x509.BasicConstraints(ca=signs, path_length=0 if signs else None), critical=True)
        .add_extension(key_usage(signs), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(subject.public_key()), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()), critical=False
        )
    )
    return builder.sign(authority, None).public_bytes(Encoding.PEM)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
