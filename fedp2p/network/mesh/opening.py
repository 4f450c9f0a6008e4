"""How a connection becomes a link. Both sides take the same steps at once.

1. TLS has proved that each holds its key. Each introduces itself.
2. Each assents if the other is a member, or is welcome as one. If not, that is all.
3. Each gives its terms. Strangers admit each other only if they can train together.
4. Each sends its register, so a removal is known before any model is asked for.
"""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn, TypeVar

from fedp2p.network.admission.certificates import fingerprint_of, is_name, shown
from fedp2p.network.admission.strangers import Stranger
from fedp2p.network.admission.ways import YES
from fedp2p.network.mesh.channels import MAX_UNREAD_BYTES, Channels
from fedp2p.network.mesh.frames import Assent, Frame, Introduction, News, Rejection, Terms
from fedp2p.network.mesh.link import Link, LinkPath
from fedp2p.network.mesh.pipes import Closed
from fedp2p.protocol.concurrency import now

if TYPE_CHECKING:
    from fedp2p.network.mesh.mesh import Mesh

FrameT = TypeVar("FrameT", bound=Frame)

STRANGER_S = 30.0  # to get as far as an assent, and for a whole visit
OPENING_S = 120.0  # for a large register on a slow link
LINGER_S = 2.0  # hanging up on unread bytes could reset a rejection away
KNOWN_ID = "its id is known here under another key: start it with --fresh"


class Unadmitted(Closed):
    """A peer answered, and is no member."""

    def __init__(self, reason: str, fingerprint: str) -> None:
        super().__init__(reason)
        self.fingerprint = fingerprint


class LinkOpening:
    def __init__(self, mesh: "Mesh", channels: Channels, route: LinkPath) -> None:
        self._mesh, self._register, self._links = mesh, mesh.register, mesh.links
        self._channels, self._route, self._say = channels, route, channels.urgent.post
        self._key, self._fingerprint = channels.their_key, shown(fingerprint_of(channels.their_key))

    async def run(self, limit: asyncio.Timeout) -> Link:
        """Raises `Closed`. A link with this member's own key is not to be used."""
        mesh, register, route = self._mesh, self._register, self._route
        stranger, way = await self._meet()
        self._channels.limit, told = MAX_UNREAD_BYTES, set(register.signed_records)
        age_s = now() - mesh.started_at
        self._say(own := Assent(mesh.own_id, mesh.instance, age_s, register.digest, bool(route.sought_at)))
        assent = await self._expect(Assent)
        limit.reschedule(now() + OPENING_S)
        holder = register.holder_of(self._key)
        link = Link(self._channels, holder.member_id if holder else assent.member_id, assent.instance, route)
        if holder and holder.member_id == mesh.own_id:
            mesh.is_copy |= assent.instance != own.instance and own.age_s < assent.age_s
            await self._linger(Rejection("failed"))
            return link
        silent = await self._earlier_links(link)
        self._say(terms := mesh.services.terms())
        objection = mesh.services.weigh(terms, await self._expect(Terms), way in ("", YES))
        if way:
            await self._admit(replace(stranger, problem=objection), link.member_id, way)
        mesh.objections[link.member_id] = objection
        link.told = told if assent.digest == own.digest else set()
        self._say(News(mesh.untold(link)))
        mesh.hear(link, await self._expect(News))
        for old in silent if own.replaces or assent.replaces else ():
            self._links.discard(old).end()
        return link

    async def _meet(self) -> tuple[Stranger, str]:
        """The other side, and the way in which it is to be admitted, which is none for a member."""
        mesh, register, route = self._mesh, self._register, self._route
        holder = register.holder_of(self._key)
        fellow = holder and register.members.get(holder.member_id)
        proof = register.proof_of_admission(mesh.own_id, fellow.member_id) if fellow else []
        self._say(
            Introduction(register.certificates[mesh.own_id].name, mesh.proofs_for(self._key, route), proof)
        )
        met = await self._expect(Introduction)
        if not is_name(met.name):
            raise Closed("it has no usable name")
        if holder and register.is_barred(holder.member_id):
            await self._reject(Rejection("removed", proof=register.proof_of_removal(holder.member_id)))
        mesh.learn(met.signed_records)
        stranger = Stranger(
            met.name, route.host, route.address or route.host, self._fingerprint, route.dialled
        )
        if (holder := register.holder_of(self._key)) and holder.member_id in register.members:
            return stranger, ""
        if register.invite_only:
            await self._reject(
                Rejection("unknown", proof=register.proof_of_removal(holder.member_id) if holder else [])
            )
        stranger.is_welcome = bool(way := mesh.way_in(self._key, met.proofs, route))
        self._note(stranger)
        if not way:
            await self._reject(Rejection("pending"))
        return stranger, way

    async def _earlier_links(self, link: Link) -> list[Link]:
        """Those that have fallen silent, as one from before a restart has. One that answers is a copy's."""
        for rival in [one for one in self._links.of(link.member_id) if one.instance != link.instance]:
            try:
                await asyncio.wait_for(rival.call(b""), LINGER_S)
            except (Closed, TimeoutError):
                self._links.discard(rival).end()
            else:
                await self._reject(Rejection("copy"))
        earlier, since = self._links.of(link.member_id), self._route.sought_at or self._channels.began_at
        silent = [old for old in earlier if old.channels.heard_at <= since]
        if self._route.sought_at and silent != earlier:
            raise Closed("it was only slow")
        return silent

    async def _admit(self, stranger: Stranger, member_id: str, way: str) -> None:
        admit = self._register.admit
        if stranger.problem or not admit(stranger.name, member_id, self._key, way, self._mesh.signer):
            self._note(replace(stranger, problem=stranger.problem or KNOWN_ID))
            await self._reject(Rejection("failed"))
        self._mesh.register_changed()

    def _note(self, stranger: Stranger) -> None:
        if stranger.host:
            self._mesh.strangers.note(self._key, stranger)
            self._links.changed.notify()

    async def _expect(self, kind: type[FrameT]) -> FrameT:
        if not isinstance(frame := await self._channels.urgent.receive(), kind):
            raise Unadmitted(self._mesh.objection_in(frame, self._key), self._fingerprint)
        return frame

    async def _reject(self, rejection: Rejection) -> NoReturn:
        await self._linger(rejection)
        raise Unadmitted(f"this peer turned it away ({rejection.cause})", self._fingerprint)

    async def _linger(self, last_word: Rejection) -> None:
        """Until the other side has read it, and hangs up or says its own."""
        self._say(last_word)
        with suppress(Closed, TimeoutError):
            async with asyncio.timeout(LINGER_S):
                while not isinstance(answer := await self._channels.urgent.receive(), Rejection):
                    pass
                self._mesh.learn(answer.proof)
