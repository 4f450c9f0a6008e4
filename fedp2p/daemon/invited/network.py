"""The network of a running invite-only peer, kept in step with its state folder."""

import asyncio
import logging
import socket
from functools import partial
from random import Random

from fedp2p.daemon.discovery import published_addresses
from fedp2p.daemon.invited.admission import AdmissionService
from fedp2p.daemon.invited.member import MeshMember
from fedp2p.daemon.invited.overview import overview
from fedp2p.daemon.planning.completion import Choice
from fedp2p.daemon.settings import Settings
from fedp2p.errors import BadInput, Failure
from fedp2p.network.admission.certificates import shown
from fedp2p.network.endpoints import Endpoint
from fedp2p.network.mesh import visits
from fedp2p.network.mesh.dialling import dial
from fedp2p.network.mesh.mesh import LAST_NEWS_S
from fedp2p.network.mesh.pipes import Pipe
from fedp2p.network.mesh.port import MeshPort
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import Signal, TaskSet, now
from fedp2p.protocol.node import Node
from fedp2p.status.membership import MembershipStatus
from fedp2p.storage.membership import MembershipFiles

log = logging.getLogger(__name__)

RETRY_S = 1.0  # of a write
ADDRESSES_EVERY_S = 2.0
ALONE_S = 10.0  # with no link, before that is worth a warning
SETTLED_S = 5.0  # a relay is often used for a moment, until a direct link is up


class InvitedNetwork:
    closed = certified = True

    def __init__(
        self, settings: Settings, sock: socket.socket, choice: Choice, meter: Meter, changed: Signal
    ) -> None:
        self._settings, self._socket, self._meter, self._changed = settings, sock, meter, changed
        self._files = MembershipFiles(settings.state_dir)
        keys, self._register = self._files.member()
        self._signer = keys.signer(self._register)
        published = {one for _, place in self._register.whereabouts.values() for one in place.addresses}
        self._member = member = MeshMember(
            self._signer,
            self._register,
            partial(dial, federation=self._register.federation),
            self._receive_visitor,
            meter,
            Random(),
            [*map(str, settings.join), *(one for one in self._files.saved().dialled if one not in published)],
        )
        self._admission = AdmissionService(self._files, member.mesh, self._signer, choice, settings.min_peers)
        self.transport, self.addresses = member.transport, (member.handle,)
        self.secret_key = keys.mask_key
        self._listens = not (settings.invite_only and settings.invite_only.dials_out_only)
        self.reach = f"listens on {Endpoint(*sock.getsockname()[:2])}" if self._listens else "only dials out"
        self._tasks = TaskSet()
        self._running: asyncio.Task[None] | None = None
        self._saved: object = None  # what the file was last made to agree with
        self._saving_problem = ""
        self._linked_at = now()
        self._sole_relay: tuple[str | None, float] = None, now()  # and since when

    @property
    def status(self) -> MembershipStatus:
        return overview(self._register, self._signer.member_id, self._member)

    @property
    def warnings(self) -> list[str]:
        register, own_id, links = self._register, self._signer.member_id, self._member.links
        if self._member.mesh.is_removed:
            return [f"this member {register.why_removed(own_id)}; it keeps its models, and gets no more"]
        found = [self._saving_problem] if self._saving_problem else []
        if (relay_id := self._sole_relay[0]) and now() - self._sole_relay[1] > SETTLED_S:
            found.append(
                f"{register.names()[relay_id]} is the only relay between some members, who lose each other "
                "if it stops; a second member that can be dialled would take over"
            )
        others = [member_id for member_id in register.members if member_id != own_id]
        if others and not links.all and now() - self._linked_at > ALONE_S:
            problem = self._member.pathfinder.problem_with(others[0])
            found.append(
                f"no other member is connected ({register.names()[others[0]]}: {problem}); "
                "`fedp2p check` tries each"
            )
        return found

    async def run(self, node: Node) -> None:
        """Until cancelled. The links stay up until `close`, so that the node can say goodbye."""
        own = self._signer.certificate
        log.info(
            "this federation is invite-only; its fingerprint is %s, and that of %s is %s",
            *(shown(self._register.federation), own.name, shown(own.fingerprint)),
        )
        if self._listens:
            self._tasks.start(MeshPort(self._member.mesh, self._meter).serve(self._socket.dup()))
        self._tasks.start(self._keep_addresses_current())
        self._member.start(node, self._tasks)
        self._tasks.start(self._keep_in_step(node))
        self._tasks.start(self._take_commands())
        self._running = asyncio.create_task(self._tasks.supervise())
        await asyncio.shield(self._running)

    async def close(self) -> None:
        self._tasks.finish()
        if self._running:
            await asyncio.gather(self._running, return_exceptions=True)
            self._save()

    async def _receive_visitor(self, pipe: Pipe) -> None:
        await visits.receive(pipe, self._member.mesh.contexts.server, self._admission.answer)

    async def _keep_addresses_current(self) -> None:
        while True:
            if self._register.place(published_addresses(self._settings, self._socket), self._signer):
                self._member.mesh.register_changed()
            await asyncio.sleep(ADDRESSES_EVERY_S)

    async def _take_commands(self) -> None:
        while True:
            self._save()
            await self._changed.wait()

    async def _keep_in_step(self, node: Node) -> None:
        register, told = self._register, self._register.removed
        while True:
            self._save()
            for member_id in register.removed - told - {self._signer.member_id}:
                log.info("%s %s", register.certificates[member_id].name, register.why_removed(member_id))
            told = register.removed
            if self._member.mesh.is_removed and not (node.state and node.state.origin.finished):
                await asyncio.sleep(LAST_NEWS_S)
                raise BadInput(f"this member {register.why_removed(self._signer.member_id)}")
            if (relay_id := self._member.links.sole_relay(self._signer.member_id)) != self._sole_relay[0]:
                self._sole_relay = relay_id, now()
            is_linked = bool(self._member.links.all)
            await self._member.links.changed.wait(RETRY_S if self._saving_problem else None)
            self._linked_at = now() if is_linked else self._linked_at

    def _save(self) -> None:
        """Takes what commands have written, and writes what members have told."""
        routes = [link.route for link in self._member.links.all]
        dialled = tuple(sorted({route.address for route in routes if route.dialled and route.address}))
        signed_records, revision = self._register.signed_records, self._files.revision
        if self._saved == (revision, signed_records, dialled):
            return
        try:
            with self._files.changing(self._register) as saved:
                saved.dialled = dialled or saved.dialled
            self._saved, self._saving_problem = (revision, self._register.signed_records, dialled), ""
        except Failure as failure:
            self._saving_problem = f"changes of the members are not saved: {failure}"
        if self._register.signed_records is not signed_records:
            self._member.mesh.register_changed()
