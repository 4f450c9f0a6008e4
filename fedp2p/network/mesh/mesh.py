"""Turns pipes into links with members, keeps the register level over them, and relays between them."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from fedp2p.network.admission.certificates import Signer, fingerprint_of, shown
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.admission.strangers import Strangers
from fedp2p.network.admission.ways import HOME, YES, Proofs, Ways
from fedp2p.network.endpoints import is_local
from fedp2p.network.mesh.channels import Channel, secured
from fedp2p.network.mesh.frames import Frame, JoinRequest, News, Open, Rejection, Terms
from fedp2p.network.mesh.link import Link, LinkPath
from fedp2p.network.mesh.opening import LINGER_S, STRANGER_S, LinkOpening
from fedp2p.network.mesh.pipes import Closed, Contexts, Pipe, splice
from fedp2p.network.mesh.table import LinkTable
from fedp2p.protocol.concurrency import now

LAST_NEWS_S = 1.0  # for a removal to pass through the relay that it removes
MAX_VISITS = 16
REJECTIONS = {
    "pending": "its user has not accepted this peer",
    "removed": "it holds that this member was removed",
    "unknown": "its federation is invite-only, and does not know this peer",
    "failed": "it can't train with this peer, and its status says why",
    "copy": "it is connected to another copy of this member: stop one, and have it join under its own name",
}


@dataclass(frozen=True)
class Services:
    answer: Callable[[str, bytes], Awaitable[bytes]]  # a member's call
    answer_visitor: Callable[[bytes, JoinRequest, LinkPath], Awaitable[Frame]]  # given its public key
    terms: Callable[[], Terms]
    # Why two can't train together, given this peer's terms, the other's, and whether a user chose the other.
    weigh: Callable[[Terms, Terms, bool], str]


class Mesh:
    def __init__(self, signer: Signer, register: Register, ways: Ways, services: Services) -> None:
        self.register, self.links, self.strangers = register, LinkTable(), Strangers(register)
        self.own_id, self.contexts = signer.member_id, Contexts.of(signer.key)
        self.problems: dict[str, str] = {}  # why the last link with a member ended, or never began
        self.objections: dict[str, str] = {}  # to a member's terms
        self.is_copy = False  # another process runs as this member, and was first
        self.signer, self.services, self._ways = signer, services, ways
        self.instance, self.started_at = random.SystemRandom().getrandbits(60), now()
        self._visits = asyncio.Semaphore(MAX_VISITS)

    @property
    def is_removed(self) -> bool:
        return self.own_id not in self.register.members

    def register_changed(self) -> None:
        """Cuts removed members off at once. Their links stay a moment longer, to tell them why."""
        loop, register = asyncio.get_running_loop(), self.register
        for link in self.links.all:
            if link.member_id not in register.members:
                self.links.discard(link).cut()
                farewell = Rejection("removed", proof=register.proof_of_removal(link.member_id))
                loop.call_later(LAST_NEWS_S, link.channels.urgent.post, farewell)
            else:
                self._tell(link)
            if link.is_cut or self.is_removed:
                loop.call_later(LAST_NEWS_S + LINGER_S / 2, self.links.discard(link).end)
        self.links.changed.notify()

    def proofs_for(self, their_key: bytes, route: LinkPath) -> Proofs:
        return self._ways.proofs(self.signer.certificate.public_key, their_key, self._is_at_home(route))

    def way_in(self, their_key: bytes, proofs: Proofs, route: LinkPath) -> str:
        """In which this stranger is welcome, if any."""
        if self.register.invite_only:
            return ""
        if shown(fingerprint_of(their_key)) in self.register.consents:
            return YES
        own_key = self.signer.certificate.public_key
        return self._ways.admitting(proofs, own_key, their_key, self._is_at_home(route))

    async def hold(
        self, pipe: Pipe, route: LinkPath, on_open: Callable[[str], None] = lambda _: None
    ) -> None:
        """Makes a link of the pipe, tells `on_open` its member, and runs it. Raises `Closed` if it broke."""
        context = self.contexts.client if route.dialled else self.contexts.server
        try:
            async with (
                asyncio.timeout(STRANGER_S) as limit,
                secured(pipe, context, route.dialled) as channels,
            ):
                if self.is_removed:
                    raise Closed("this member was removed")
                with self.links.opening_with(self.register.holder_of(channels.their_key), channels):
                    link = await LinkOpening(self, channels, route).run(limit)
                limit.reschedule(None)
                on_open(link.member_id)
                if link.member_id != self.own_id:
                    await self._run(link)
        except TimeoutError as error:
            raise Closed("it did not answer in time") from error

    def host_of_visit(self, fingerprint: str, password: str) -> str | None:
        """The member that a visitor asks for, if it is this one, or an admin with a direct link."""
        for member_id, certificate in self.register.members.items():
            if certificate.fingerprint == fingerprint and self.register.password(member_id) == password:
                is_near = member_id in self.register.admins and self.links.direct(member_id)
                return member_id if member_id == self.own_id or is_near else None
        return None

    async def show_in(self, visitor: Pipe, member_id: str, route: LinkPath) -> None:
        """One question to a visit. It ends when the visitor hangs up."""
        with suppress(Closed, TimeoutError):
            async with asyncio.timeout(STRANGER_S), self._visits:
                if member_id == self.own_id:
                    async with secured(visitor, self.contexts.server, dialled=False) as channels:
                        if isinstance(request := await channels.urgent.receive(), JoinRequest):
                            channels.urgent.post(
                                await self.services.answer_visitor(channels.their_key, request, route)
                            )
                            await channels.urgent.receive()
                elif link := self.links.direct(member_id):
                    async with link.open_channel(member_id, visit=True) as channel:
                        await splice(visitor, channel)

    async def _run(self, link: Link) -> None:
        member_id = link.member_id
        if self.is_removed or member_id not in self.register.members:
            raise Closed("it was removed")
        self.problems.pop(member_id, None)
        self.links.add(link)
        self._tell(link)
        try:
            await link.run(
                lambda body: self.services.answer(member_id, body),
                lambda request, channel: self._attend(link, request, channel),
                lambda frame: self.hear(link, frame),
            )
        except Closed as error:
            self.problems[member_id] = str(error)
            raise
        finally:
            self.links.discard(link)

    def hear(self, link: Link, frame: Frame) -> None:
        if not isinstance(frame, News):
            raise Closed(self.objection_in(frame, link.channels.their_key))
        link.told |= {signed_record.digest for signed_record in frame.signed_records}
        if link.member_id in self.register.members:
            self.learn(frame.signed_records)

    def objection_in(self, frame: Frame, their_key: bytes) -> str:
        if not isinstance(frame, Rejection):
            return "it sent a frame that is out of place"
        self.learn(frame.proof)
        problem, holder = REJECTIONS.get(frame.cause, frame.cause), self.register.holder_of(their_key)
        if holder and holder.member_id in self.register.members:
            self.problems[holder.member_id] = problem
            self.is_copy |= frame.cause == "copy"
        return problem

    def learn(self, signed_records: list[SignedRecord]) -> None:
        if self.register.merge(signed_records):
            self.register_changed()

    def _tell(self, link: Link) -> None:
        if untold := self.untold(link):
            link.channels.urgent.post(News(untold))

    def untold(self, link: Link) -> list[SignedRecord]:
        """They count as told from now on."""
        signed_records, told = self.register.signed_records, link.told
        link.told = set(signed_records)
        return [one for digest, one in signed_records.items() if digest not in told]

    def _is_at_home(self, route: LinkPath) -> bool:
        return bool(self._ways.home and route.host) and self.register.ways <= {HOME} and is_local(route.host)

    async def _attend(self, link: Link, request: Open, channel: Channel) -> None:
        route = LinkPath(dialled=False, relay_id=link.member_id)
        if request.member_id == self.own_id:
            await (self.show_in(channel, self.own_id, route) if request.visit else self.hold(channel, route))
        elif onward := self.links.direct(request.member_id):
            async with onward.open_channel(request.member_id) as other:
                await splice(channel, other)
