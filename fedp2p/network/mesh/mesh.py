"""Turns pipes into links with members, keeps the register level over them, and relays between them.

A link opens in steps, which both sides take at once:

1. TLS proves that each holds its key, and each introduces itself.
2. Each assents if the other is a member, or is welcome as one. If not, that is all.
3. Each gives its terms. Strangers admit each other only if they can train together.
4. Each sends its register, so a removal is known before any model is asked for.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NoReturn, TypeVar

from fedp2p.network.admission.certificates import Signer, fingerprint_of, is_name, shown
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.admission.strangers import Stranger, Strangers
from fedp2p.network.admission.ways import HOME, YES, Proofs, Ways
from fedp2p.network.endpoints import is_local
from fedp2p.network.mesh.channels import MAX_UNREAD_BYTES, Channel, Channels, secured
from fedp2p.network.mesh.frames import Assent, Frame, Introduction, JoinRequest, News, Open, Rejection, Terms
from fedp2p.network.mesh.link import Link, LinkPath
from fedp2p.network.mesh.pipes import Closed, Contexts, Pipe, splice
from fedp2p.network.mesh.table import LinkTable
from fedp2p.protocol.concurrency import now

FrameT = TypeVar("FrameT", bound=Frame)

STRANGER_S = 15.0  # to get as far as an assent, and for a whole visit
OPENING_S = 120.0  # for a large register on a slow link
LAST_NEWS_S = 1.0  # for a removal to pass through the relay that it removes
LINGER_S = 2.0  # hanging up on unread bytes could reset a rejection away
MAX_VISITS = 16
REJECTIONS = {
    "pending": "its user has not accepted this peer",
    "removed": "it holds that this member was removed",
    "unknown": "its federation is invite-only, and does not know this peer",
    "failed": "it can't train with this peer, and its status says why",
    "copy": "it is connected to another copy of this member: stop one, and have it join under its own name",
}


class Unadmitted(Closed):
    """A peer answered, and is no member."""

    def __init__(self, reason: str, fingerprint: str) -> None:
        super().__init__(reason)
        self.fingerprint = fingerprint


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
        self._signer, self._ways, self._services = signer, ways, services
        self._instance, self._started_at = random.SystemRandom().getrandbits(60), now()
        self._visits = 0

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
            elif untold := self._untold(link):
                link.channels.urgent.post(News(untold))
            if link.is_cut or self.is_removed:
                loop.call_later(LAST_NEWS_S + LINGER_S / 2, self.links.discard(link).end)
        self.links.changed.notify()

    def proofs_for(self, their_key: bytes, route: LinkPath) -> Proofs:
        return self._ways.proofs(self._signer.certificate.public_key, their_key, self._is_at_home(route))

    def way_in(self, their_key: bytes, proofs: Proofs, route: LinkPath) -> str:
        """In which this stranger is welcome, if any."""
        if self.register.invite_only:
            return ""
        if shown(fingerprint_of(their_key)) in self.register.consents:
            return YES
        own_key = self._signer.certificate.public_key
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
                if holder := self.register.holder_of(channels.their_key):
                    self.links.opening[channels] = holder.member_id
                try:
                    link = await self._open(channels, route, limit)
                finally:
                    self.links.opening.pop(channels, None)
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
        self._visits += 1
        with suppress(Closed, TimeoutError):
            try:
                async with asyncio.timeout(STRANGER_S if self._visits <= MAX_VISITS else 0):
                    if member_id == self.own_id:
                        async with secured(visitor, self.contexts.server, dialled=False) as channels:
                            request = await self._expect(channels, JoinRequest)
                            answer = await self._services.answer_visitor(channels.their_key, request, route)
                            channels.urgent.post(answer)
                            await channels.urgent.receive()
                    elif link := self.links.direct(member_id):
                        async with link.open_channel(member_id, visit=True) as channel:
                            await splice(visitor, channel)
            finally:
                self._visits -= 1

    async def _open(self, channels: Channels, route: LinkPath, limit: asyncio.Timeout) -> Link:
        stranger, way = await self._meet(channels, route)
        register, age_s, key = self.register, now() - self._started_at, channels.their_key
        channels.limit, terms = MAX_UNREAD_BYTES, self._services.terms()
        known = register.signed_records, register.digest
        channels.urgent.post(
            Assent(self.own_id, self._instance, age_s, known[1], route.sought_at is not None)
        )
        try:
            assent = await self._expect(channels, Assent)
        except Closed as error:
            raise Unadmitted(str(error), stranger.fingerprint) from error
        limit.reschedule(now() + OPENING_S)
        holder = register.holder_of(key)
        link = Link(channels, holder.member_id if holder else assent.member_id, assent.instance, route)
        if key == self._signer.certificate.public_key:
            self.is_copy |= assent.instance != self._instance and age_s < assent.age_s
            self.links.changed.notify()
            await self._linger(channels)
            return link
        await self._turn_copy_away(link)
        earlier, since = self.links.of(link.member_id), route.sought_at or channels.began_at
        silent = [old for old in earlier if old.channels.heard_at <= since]
        if route.sought_at and silent != earlier:
            raise Closed("it was only slow")
        channels.urgent.post(terms)
        objection = self._services.weigh(terms, await self._expect(channels, Terms), way in ("", YES))
        if way and not objection:
            admitted = register.admit(stranger.name, link.member_id, key, way, self._signer)
            objection = "" if admitted else "its id is known here under another key: start it with --fresh"
            self.register_changed()
        if way and objection:
            self.strangers.note(key, replace(stranger, problem=objection))
            self.links.changed.notify()
            await self._linger(channels)
            raise Unadmitted(objection, stranger.fingerprint)
        self.objections[link.member_id] = objection
        link.told = set(known[0]) if assent.digest == known[1] else set()
        channels.urgent.post(News(self._untold(link)))
        self._hear(link, await self._expect(channels, News))
        for old in silent if assent.replaces or route.sought_at else ():
            self.links.discard(old).end()
        return link

    async def _meet(self, channels: Channels, route: LinkPath) -> tuple[Stranger, str]:
        """The other side, and the way in which it is to be admitted, which is none for a member."""
        register, key = self.register, channels.their_key
        if self.is_removed:
            raise Closed("this member was removed")
        holder, name = register.holder_of(key), register.certificates[self.own_id].name
        is_member = holder and holder.member_id in register.members
        proof = register.proof_of_admission(self.own_id, holder.member_id) if holder and is_member else []
        channels.urgent.post(Introduction(name, self.proofs_for(key, route), proof))
        met = await self._expect(channels, Introduction)
        if not is_name(met.name):
            raise Closed("it has no usable name")
        if not (holder and register.is_barred(holder.member_id)):
            self._learn(met.signed_records)
        address = route.address or route.host
        stranger = Stranger(met.name, route.host, address, shown(fingerprint_of(key)), bool(route.address))
        if (holder := register.holder_of(key)) and holder.member_id in register.members:
            return stranger, ""
        if holder and register.is_barred(holder.member_id):
            removal = Rejection("removed", proof=register.proof_of_removal(holder.member_id))
            await self._reject(channels, removal, "it was removed")
        if register.invite_only:
            await self._reject(channels, Rejection("unknown"), "it is no member")
        stranger.is_welcome = bool(way := self.way_in(key, met.proofs, route))
        if route.host:
            self.strangers.note(key, stranger)
            self.links.changed.notify()
        if not way:
            await self._reject(channels, Rejection("pending"), "it has not been accepted here")
        return stranger, way

    async def _turn_copy_away(self, link: Link) -> None:
        """A link from before a restart is silent. One that still answers belongs to a copy."""
        for rival in [one for one in self.links.of(link.member_id) if one.instance != link.instance]:
            try:
                await asyncio.wait_for(rival.call(b""), LINGER_S)
            except (Closed, TimeoutError):
                self.links.discard(rival).end()
            else:
                await self._reject(link.channels, Rejection("copy"), "it runs twice")

    async def _expect(self, channels: Channels, kind: type[FrameT]) -> FrameT:
        if isinstance(frame := await channels.urgent.receive(), kind):
            return frame
        raise self._objection_in(frame, channels.their_key)

    def _objection_in(self, frame: Frame, their_key: bytes) -> Closed:
        if not isinstance(frame, Rejection):
            return Closed("it sent a frame that is out of place")
        self._learn(frame.proof)
        problem, holder = REJECTIONS.get(frame.cause, frame.cause), self.register.holder_of(their_key)
        if holder and holder.member_id in self.register.members:
            self.problems[holder.member_id] = problem
            self.is_copy |= frame.cause == "copy"
            self.links.changed.notify()
        return Closed(problem)

    async def _reject(self, channels: Channels, rejection: Rejection, reason: str) -> NoReturn:
        channels.urgent.post(rejection)
        await self._linger(channels)
        raise Unadmitted(reason, shown(fingerprint_of(channels.their_key)))

    async def _linger(self, channels: Channels) -> None:
        """Until the other side has read all. It then hangs up, or sends a rejection of its own."""
        channels.urgent.post(Rejection("failed"))
        with suppress(Closed, TimeoutError):
            async with asyncio.timeout(LINGER_S):
                while not isinstance(answer := await channels.urgent.receive(), Rejection):
                    pass
                self._learn(answer.proof)

    async def _run(self, link: Link) -> None:
        member_id = link.member_id
        if self.is_removed or member_id not in self.register.members:
            raise Closed("it was removed")
        self.problems.pop(member_id, None)
        self.links.add(link)
        if untold := self._untold(link):
            link.channels.urgent.post(News(untold))
        try:
            await link.run(
                lambda body: self._services.answer(member_id, body),
                lambda request, channel: self._attend(link, request, channel),
                lambda frame: self._hear(link, frame),
            )
        except Closed as error:
            self.problems[member_id] = str(error)
            raise
        finally:
            self.links.discard(link)

    def _hear(self, link: Link, frame: Frame) -> None:
        if not isinstance(frame, News):
            raise self._objection_in(frame, link.channels.their_key)
        link.told |= {signed_record.digest for signed_record in frame.signed_records}
        if link.member_id in self.register.members:
            self._learn(frame.signed_records)

    def _learn(self, signed_records: list[SignedRecord]) -> None:
        if self.register.merge(signed_records):
            self.register_changed()

    def _untold(self, link: Link) -> list[SignedRecord]:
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
