"""Streams of bytes, and the members' own TLS over any of them.

TLS proves only that each side holds its key. The register says whose that is. OpenSSL insists that a client's
certificate has an issuer that it trusts, so all are issued by a key that everybody knows.
"""

import asyncio
import ssl
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fedp2p.network.admission.certificates import certificate_builder

PIECE_BYTES = 2**15
ANYBODY = Ed25519PrivateKey.from_private_bytes(bytes(32))
ISSUER, SUBJECT = ({x509.NameOID.COMMON_NAME: name} for name in ("anybody", "fedp2p"))


class Closed(Exception):
    """A pipe has ended. Whatever was under way on it may have arrived or not."""


class Pipe(Protocol):
    async def read(self) -> bytes:
        """Raises `Closed`."""

    async def write(self, data: bytes) -> None:
        """Raises `Closed`. Only one task may write at a time."""


@dataclass(frozen=True)
class Contexts:
    server: ssl.SSLContext
    client: ssl.SSLContext

    @classmethod
    def of(cls, key: Ed25519PrivateKey) -> "Contexts":
        issuer = certificate_builder(ISSUER, ISSUER, ANYBODY.public_key())
        trusted = issuer.add_extension(x509.BasicConstraints(True, 0), critical=True).sign(ANYBODY, None)
        own = certificate_builder(SUBJECT, ISSUER, key.public_key()).sign(ANYBODY, None)
        contexts = cls(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        for context in (contexts.server, contexts.client):
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
            context.load_verify_locations(cadata=trusted.public_bytes(Encoding.DER))
            _load(context, key, own)
        contexts.server.num_tickets = 0  # so that every connection proves its key anew
        return contexts


def wrapper_context() -> ssl.SSLContext:
    """For a port that looks like any HTTPS server's. It proves nothing: the members' own TLS runs inside."""
    key, context = ec.generate_private_key(ec.SECP256R1()), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _load(context, key, certificate_builder(SUBJECT, SUBJECT, key.public_key()).sign(key, SHA256()))
    return context


class TlsPipe:
    def __init__(self, pipe: Pipe, context: ssl.SSLContext) -> None:
        self._pipe = pipe
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        server_side = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side)

    async def handshake(self) -> bytes:
        """The other side's public key. Raises `Closed`."""
        while True:
            try:
                self._tls.do_handshake()
                await self._flush()
                key = x509.load_der_x509_certificate(self._tls.getpeercert(True) or b"").public_key()
                if not isinstance(key, Ed25519PublicKey):
                    raise ValueError(key)
                return key.public_bytes_raw()
            except ssl.SSLWantReadError:
                await self._flush()
                self._incoming.write(await self._pipe.read())
            except (ssl.SSLError, ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
                raise Closed("it showed no key of a fedp2p peer") from error

    async def read(self) -> bytes:
        records = []
        while True:
            try:
                records.append(self._tls.read(PIECE_BYTES))
            except ssl.SSLWantReadError:
                if records:
                    return b"".join(records)
                self._incoming.write(await self._pipe.read())
                continue
            except ssl.SSLError as error:
                raise Closed("its encrypted stream was damaged") from error
            if not records[-1]:
                raise Closed("it hung up")

    async def write(self, data: bytes) -> None:
        try:
            self._tls.write(data)
        except ssl.SSLError as error:
            raise Closed("its encrypted stream was damaged") from error
        await self._flush()

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._pipe.write(self._outgoing.read())


async def splice(one: Pipe, other: Pipe) -> None:
    """Copies bytes both ways, until either pipe ends."""

    async def copy(source: Pipe, target: Pipe) -> None:
        while True:
            await target.write(await source.read())

    try:
        async with asyncio.TaskGroup() as copies:
            copies.create_task(copy(one, other))
            copies.create_task(copy(other, one))
    except* Closed:
        pass


def _load(
    context: ssl.SSLContext, key: Ed25519PrivateKey | ec.EllipticCurvePrivateKey, own: x509.Certificate
) -> None:
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    with tempfile.TemporaryDirectory() as folder:  # owner-only; ssl loads a key from nothing but a file
        (path := Path(folder) / "peer.pem").write_bytes(secret + own.public_bytes(Encoding.PEM))
        context.load_cert_chain(path)
