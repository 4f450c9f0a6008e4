"""Streams of bytes, and the members' own TLS over any of them."""

import asyncio
import ssl
from dataclasses import dataclass
from typing import Protocol

from fedp2p.network.admission.certificates import Certificate, Forged, Signer
from fedp2p.network.admission.register import Register
from fedp2p.network.tls import load_chain

PIECE_BYTES = 2**16


class Closed(Exception):
    """A pipe has ended. Whatever was under way on it may have arrived or not."""


class BadTls(Closed):
    pass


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
    def of(cls, signer: Signer, register: Register) -> "Contexts":
        """They trust the founder's certificate alone. Whether a caller is a member is checked afterwards."""
        chain = [ssl.DER_cert_to_PEM_cert(one.der) for one in register.chain(signer.member_id)]
        contexts = cls(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), visitor_context())
        for context in (contexts.server, contexts.client):
            context.minimum_version = ssl.TLSVersion.TLSv1_3
            context.load_verify_locations(cadata=chain[-1])
            load_chain(context, signer.key, "".join(chain).encode())
        contexts.client.verify_mode = ssl.CERT_REQUIRED
        contexts.server.verify_mode = ssl.CERT_OPTIONAL  # a visitor with an invitation has none yet
        contexts.server.num_tickets = 0  # so that every connection proves its key anew
        return contexts


def visitor_context() -> ssl.SSLContext:
    """It proves that the other side holds the key of its certificate. The caller checks whose that is."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


class TlsPipe:
    def __init__(self, pipe: Pipe, context: ssl.SSLContext) -> None:
        self.reads = 0  # grows whenever anything arrives
        self._pipe = pipe
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        server_side = context.protocol == ssl.PROTOCOL_TLS_SERVER
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side)

    async def handshake(self) -> Certificate | None:
        """The other side's certificate, if it showed one. Raises `Closed`."""
        while True:
            try:
                self._tls.do_handshake()
                await self._flush()
                der = self._tls.getpeercert(binary_form=True)
                return Certificate.parse(der) if der else None
            except ssl.SSLWantReadError:
                await self._flush()
                await self._fill()
            except (ssl.SSLError, Forged) as error:
                raise BadTls("it has no certificate of this federation") from error

    async def read(self) -> bytes:
        records = []
        while True:
            try:
                records.append(self._tls.read(PIECE_BYTES))
            except ssl.SSLWantReadError:
                if records:
                    return b"".join(records)
                await self._fill()
                continue
            except ssl.SSLError as error:
                raise BadTls("its encrypted stream was damaged") from error
            if not records[-1]:
                raise Closed("it hung up")

    async def write(self, data: bytes) -> None:
        try:
            self._tls.write(data)
        except ssl.SSLError as error:
            raise BadTls("its encrypted stream was damaged") from error
        await self._flush()

    async def _fill(self) -> None:
        self._incoming.write(await self._pipe.read())
        self.reads += 1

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
