"""The protocol's envelopes over links. Each must be from the member that its link's certificate names."""

import asyncio
import logging
import re

from fedp2p.network import wire
from fedp2p.network.admission.certificates import Certificate
from fedp2p.network.admission.register import Register
from fedp2p.network.mesh.pipes import Closed
from fedp2p.network.mesh.table import LinkTable
from fedp2p.network.wire import Meter
from fedp2p.protocol.environment import Gone, Handler, Invalid, Unreachable
from fedp2p.protocol.messages import Envelope, Hello, Ping

log = logging.getLogger(__name__)


def handle_of(member: Certificate) -> str:
    """What the protocol takes for the member's address. It stays the same by whatever path."""
    readable = re.sub(r"[^\w-]+", "_", member.name, flags=re.ASCII)
    return f"{readable}.{member.fingerprint[:16]}:0"


def is_from(member: Certificate, envelope: Envelope) -> bool:
    if envelope.sender != member.member_id or envelope.relay:
        return False
    if not isinstance(envelope.message, Hello | Ping):
        return True
    record = envelope.message.member
    return (record.id, record.name, record.addresses) == (member.member_id, member.name, (handle_of(member),))


class MeshTransport:
    def __init__(self, register: Register, links: LinkTable, meter: Meter) -> None:
        self.handler: Handler | None = None
        self._register, self._links, self._meter = register, links, meter
        self._ids: dict[str, str] = {}  # by handle

    async def call(self, address: str, envelope: Envelope, timeout_s: float) -> Envelope:
        """It waits for a link, so a change of path costs no more than the time to find one."""
        member_id, links = self._id_at(address), self._links
        try:
            async with asyncio.timeout(timeout_s):
                while (link := links.best(member_id)) is None:
                    if member_id in links.gone or member_id not in self._register.members:
                        raise Gone("it has stopped, or is no member")
                    await links.changed.wait()
                body = wire.encode(envelope)
                self._meter.sent_bytes += len(body)
                answer = await link.call(body)
            self._meter.received_bytes += len(answer)
            if not is_from(link.member, reply := wire.decode(answer)):
                raise Invalid("it answered in another's name")
        except TimeoutError as error:
            raise Unreachable("timed out") from error
        except (Closed, Invalid) as error:
            raise Unreachable(str(error)) from error
        return reply

    async def answer(self, caller: Certificate, body: bytes) -> bytes:
        self._meter.received_bytes += len(body)
        try:
            if not is_from(caller, envelope := wire.decode(body)):
                raise Invalid("it spoke in another's name")
        except Invalid:
            self._meter.refused_messages += 1
            return b""
        try:
            reply = wire.encode(await self.handler(envelope, None)) if self.handler else b""
        except Exception:  # as over HTTP, one message must not end the peer
            log.exception("a message from %s could not be answered", caller.name)
            return b""
        self._meter.sent_bytes += len(reply)
        return reply

    def _id_at(self, handle: str) -> str:
        if handle not in self._ids:
            self._ids = {handle_of(one): member_id for member_id, one in self._register.certificates.items()}
        return self._ids.get(handle, "")
