"""Turns pipes into links with members, keeps the register level over them, and relays between them.

A link opens in three steps. TLS proves that each side holds the key of a certificate. Each then shows the
signed records that admitted it. If the register vouches for the other side, each sends its news.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from fedp2p.network.admission.certificates import Certificate, Signer
from fedp2p.network.admission.register import Register
from fedp2p.network.mesh.channel import Channel
from fedp2p.network.mesh.frames import MAX_FRAME_BYTES, Farewell, Frame, FrameStream, LinkOpening, News, Open
from fedp2p.network.mesh.link import Link, LinkPath
from fedp2p.network.mesh.pipes import Closed, Contexts, Pipe, TlsPipe, splice
from fedp2p.network.mesh.table import LinkTable
from fedp2p.protocol.concurrency import now

OPENING_TIMEOUT_S = 10.0
LAST_NEWS_S = 1.0  # for a removal to pass through the relay that it removes
LINGER_S = 2.0  # hanging up on unread bytes could reset a farewell away
MAX_RELAYED = 1024  # connections at once
MAX_VISITS = 16
VISIT_S = 15.0
FAREWELLS = {
    "removed": "it holds that this member was removed",
    "unknown": "it does not accept this member's certificate",
    "copy": "it is connected to another copy of this member: stop one, and invite it under a name of its own",
}


@dataclass(frozen=True)
class Services:
    answer: Callable[[Certificate, bytes], Awaitable[bytes]]
    receive_visitor: Callable[[Pipe], Awaitable[None]]


class Mesh:
    def __init__(self, signer: Signer, register: Register, links: LinkTable, services: Services) -> None:
        self.register, self.links = register, links
        self.own_id = signer.member_id
        self.contexts = Contexts.of(signer, register)
        self.problems: dict[str, str] = {}  # why the last link with a member ended, or never began
        self._services = services
        self._instance = random.SystemRandom().getrandbits(60)
        self._relayed = self._visits = 0

    @property
    def is_removed(self) -> bool:
        return self.own_id not in self.register.members

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            self._tell(self.links.all)
            await self.links.changed.wait()

    def register_changed(self) -> None:
        """Cuts removed members off at once. Their links stay a moment longer, to tell them why."""
        ending = [
            one for one in self.links.all if self.is_removed or not self.register.vouches_for(one.member)
        ]
        self._tell([link for link in self.links.all if self.register.vouches_for(link.member)])
        loop = asyncio.get_running_loop()
        for link in ending:
            self.links.discard(link)
            if not self.is_removed:
                link.cut()
                proof = self.register.proof_of_removal(link.member.member_id)
                loop.call_later(LAST_NEWS_S, link.post, Farewell("removed", proof))
            loop.call_later(LAST_NEWS_S + LINGER_S / 2, link.end)
        self.links.changed.notify()

    async def hold(
        self, pipe: Pipe, route: LinkPath, on_open: Callable[[Link], None] = lambda _: None
    ) -> None:
        """Makes a link of the pipe, and runs it. Raises `Closed`, unless this peer ends it."""
        try:
            async with asyncio.timeout(OPENING_TIMEOUT_S):
                link = await self._open(pipe, route)
        except TimeoutError as error:
            raise Closed("it did not answer in time") from error
        member = link.member
        if self.is_removed or not self.register.vouches_for(member):
            raise Closed("it was removed")
        on_open(link)
        self.problems.pop(member.member_id, None)
        self.links.add(link)
        try:
            await link.run(
                lambda body: self._services.answer(member, body),
                lambda request, channel: self._attend(link, request, channel),
                lambda frame: self._hear(link, frame),
            )
        except Closed as error:
            self.problems[member.member_id] = str(error)
            raise
        finally:
            self.links.discard(link)

    def can_show_in(self, fingerprint: str) -> str | None:
        """The member that a visitor asks for, if it is this one, or an admin with a direct link."""
        for member_id, certificate in self.register.members.items():
            if certificate.fingerprint == fingerprint and not self.is_removed:
                is_near = member_id in self.register.admins and self.links.direct(member_id)
                return member_id if member_id == self.own_id or is_near else None
        return None

    async def show_in(self, visitor: Pipe, member_id: str) -> None:
        if self._visits >= MAX_VISITS:
            return
        self._visits += 1
        try:
            with suppress(Closed, TimeoutError):
                async with asyncio.timeout(VISIT_S):
                    if member_id == self.own_id:
                        await self._services.receive_visitor(visitor)
                    elif link := self.links.direct(member_id):
                        with link.open_channel(member_id, visit=True) as channel:
                            await splice(visitor, channel)
        finally:
            self._visits -= 1

    async def _open(self, pipe: Pipe, route: LinkPath) -> Link:
        tls = TlsPipe(pipe, self.contexts.client if route.dialled else self.contexts.server)
        member, stream = await tls.handshake(), FrameStream(tls)
        if member is None or member.member_id == self.own_id or self.is_removed:
            raise Closed("it is no other member")
        if route.dialled and any(
            one.route.dialled and one.is_direct for one in self.links.of(member.member_id)
        ):
            raise Closed("it is connected already")
        await stream.send(LinkOpening(self._instance, self.register.proof_of_admission(self.own_id)))
        opening = await stream.receive()
        if not isinstance(opening, LinkOpening):
            raise Closed("it did not introduce itself")
        if member.member_id not in self.register.certificates and self.register.merge(opening.proof):
            self.register_changed()
        if farewell := await self._objection(member, opening.instance):
            await stream.send(farewell)
            with suppress(Closed, TimeoutError):
                async with asyncio.timeout(LINGER_S):
                    while not isinstance(answer := await stream.receive(), Farewell):
                        pass
                    self._take_proof(answer)
            raise Closed("it runs twice" if farewell.cause == "copy" else "it is no member")
        link = Link(tls, stream, member, opening.instance, route)
        stream.limit = MAX_FRAME_BYTES
        await stream.send(self._news_for(link))
        try:
            self._hear(link, await stream.receive())
        except Closed as error:
            self.problems[member.member_id] = str(error)
            raise
        return link

    async def _objection(self, member: Certificate, instance: int) -> Farewell | None:
        def rivals() -> list[Link]:
            return [link for link in self.links.of(member.member_id) if link.instance != instance]

        if self.register.certificates.get(member.member_id) != member:
            return Farewell("unknown", self.register.proof_of_removal(member.sponsor_id))
        # A link from before a restart falls silent. One that still speaks belongs to a copy.
        asked_at = now()
        while rivals() and not any(link.heard_at > asked_at for link in rivals()):
            await self.links.changed.wait(0.1)
        if not self.register.vouches_for(member):
            return Farewell("removed", self.register.proof_of_removal(member.member_id))
        return Farewell("copy") if rivals() else None

    def _hear(self, link: Link, frame: Frame) -> None:
        if isinstance(frame, Farewell):
            self._take_proof(frame)
            raise Closed(FAREWELLS[frame.cause])
        if not isinstance(frame, News):
            raise Closed("it sent a frame that is out of place")
        link.neighbours = frame.neighbours
        link.told |= {signed_record.digest for signed_record in frame.signed_records}
        if self.register.vouches_for(link.member) and self.register.merge(frame.signed_records):
            self.register_changed()
        self.links.changed.notify()

    def _take_proof(self, farewell: Farewell) -> None:
        if self.register.merge(farewell.proof):
            self.register_changed()

    def _tell(self, links: list[Link]) -> None:
        for link in links:
            told = link.told_neighbours
            if (news := self._news_for(link)).signed_records or news.neighbours != told:
                link.post(news)

    def _news_for(self, link: Link) -> News:
        signed_records = self.register.signed_records
        untold = [
            signed_record for digest, signed_record in signed_records.items() if digest not in link.told
        ]
        link.told = set(signed_records)
        link.told_neighbours = self.links.neighbours if link.is_direct else frozenset()
        return News(untold, link.told_neighbours)

    async def _attend(self, link: Link, request: Open, channel: Channel) -> None:
        if request.member_id == self.own_id and request.visit:
            await self.show_in(channel, self.own_id)
        elif request.member_id == self.own_id:
            await self.hold(channel, LinkPath(dialled=False, relay_id=link.member.member_id))
        elif (onward := self.links.direct(request.member_id)) and self._relayed < MAX_RELAYED:
            self._relayed += 1
            try:
                with onward.open_channel(request.member_id) as other:
                    await splice(channel, other)
            finally:
                self._relayed -= 1
