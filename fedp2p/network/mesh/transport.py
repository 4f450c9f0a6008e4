"""The protocol's envelopes over links. Each must be from the member whose key its link has proved."""

import asyncio
import logging
from contextlib import suppress

from fedp2p.network import wire
from fedp2p.network.admission.certificates import Forged, Signer
from fedp2p.network.mesh.link import Link
from fedp2p.network.mesh.mesh import Mesh
from fedp2p.network.mesh.pathfinder import NobodyListens, Pathfinder
from fedp2p.network.mesh.pipes import Closed
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import abandon, now
from fedp2p.protocol.environment import Gone, Handler, Invalid, Unreachable
from fedp2p.protocol.messages import Envelope
from fedp2p.protocol.records import Member

log = logging.getLogger(__name__)


class MeshTransport:
    def __init__(self, signer: Signer, mesh: Mesh, pathfinder: Pathfinder, meter: Meter) -> None:
        self.sign, self.heard_at, self.seek = signer.key.sign, mesh.links.heard_at, pathfinder.seek
        self._register, self._pathfinder, self._meter = mesh.register, pathfinder, meter

    def verify(self, record: Member) -> bool:
        member = self._register.members.get(record.id)
        with suppress(Forged):
            if member and (record.name in (member.name, member.long_name) or not self._register.invite_only):
                member.check_signature(record.signature, record.signed_part)
                return True
        return False

    async def call(self, member_id: str, envelope: Envelope, timeout_s: float) -> Envelope:
        try:
            async with asyncio.timeout(timeout_s):
                link = await self._pathfinder.find(member_id)
            answer = await self._carry(link, wire.encode(envelope), timeout_s)
            self._meter.received_bytes += len(answer)
            if (reply := wire.decode(answer)).sender != member_id:
                raise Invalid("it answered in another's name")
        except TimeoutError as error:
            raise Unreachable("timed out") from error
        except (Closed, Invalid) as error:
            raise (Gone if isinstance(error, NobodyListens) else Unreachable)(str(error)) from error
        return reply

    async def answer(self, handler: Handler, caller_id: str, body: bytes) -> bytes:
        self._meter.received_bytes += len(body)
        try:
            if (envelope := wire.decode(body)).sender != caller_id:
                raise Invalid("it spoke in another's name")
        except Invalid:
            self._meter.refused_messages += 1
            return b""
        try:
            reply = wire.encode(await handler(envelope))
        except Exception:  # one message must not end the peer
            log.exception(
                "a message from %s could not be answered", self._register.certificates[caller_id].name
            )
            return b""
        self._meter.sent_bytes += len(reply)
        return reply

    async def _carry(self, link: Link, body: bytes, timeout_s: float) -> bytes:
        self._meter.sent_bytes += len(body)
        call, began_at = asyncio.create_task(link.call(body)), now()
        try:
            while (left_s := max(began_at, link.channels.moved_at) + timeout_s - now()) > 1e-6:
                if (await asyncio.wait([call], timeout=left_s))[0]:
                    return call.result()
            if link.channels.heard_at <= began_at:
                self.seek(link.member_id)
            raise TimeoutError
        finally:
            abandon(call)
