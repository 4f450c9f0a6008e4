"""The network of a running peer, kept in step with its state folder."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

import msgspec

from fedp2p.daemon.membership import discovery
from fedp2p.daemon.membership.admission import AdmissionService
from fedp2p.daemon.membership.member import MeshMember
from fedp2p.daemon.membership.overview import overview
from fedp2p.daemon.membership.reception import Reception
from fedp2p.daemon.planning.adoption import Adoption
from fedp2p.daemon.planning.completion import TRAINED
from fedp2p.daemon.startup import Resources
from fedp2p.errors import BadInput, Failure
from fedp2p.network.admission.ways import Ways
from fedp2p.network.mesh.dialling import Dialler
from fedp2p.network.mesh.frames import Terms
from fedp2p.network.mesh.mesh import LAST_NEWS_S
from fedp2p.network.mesh.port import PeerPort
from fedp2p.network.mesh.terms import objection
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import TaskSet, now
from fedp2p.protocol.node import Node
from fedp2p.status.report import MembershipStatus
from fedp2p.storage.files import stamp
from fedp2p.storage.membership import MembershipFiles
from fedp2p.storage.table import REGISTER

log = logging.getLogger(__name__)

LOOK_S = 0.5  # at the register's file, which commands change
ALONE_S = 10.0  # with no link, before that is worth a warning
SETTLED_S = 5.0  # a relay is often used for a moment, until a direct link is up
REMEMBERED_ADDRESSES = 16


class CopiedIdentity(Exception):
    """Two processes run from copies of one state folder, and this one must become another member."""


class Network:
    _node: Node  # from `run` on

    def __init__(
        self, resources: Resources, meter: Meter, adoption: Adoption, restart: Callable[[], None]
    ) -> None:
        """`restart` is called once `adoption` has a plan to take."""
        self._settings, self._socket = resources.settings, resources.peer_socket
        self._choice, self._meter, self._adoption, self._restart = resources.choice, meter, adoption, restart
        self._files, self._enrolment = MembershipFiles(resources.folder.path), resources.enrolment
        self._register = self._enrolment.register
        self._signer = self._enrolment.keys.signer(self._register)
        checkpoint = resources.folder.checkpoint
        self._saved_lineage = checkpoint.state.lineage if checkpoint else None
        self.member = self._new_member()
        self._admission = AdmissionService(self._files, self._enrolment, self.member.mesh, self._terms)
        self.reception = Reception(self.member, self._signer, self._settings)
        self._tasks = TaskSet()
        self._running: asyncio.Task[None] | None = None
        self._saved: object = None  # what the file was last made to agree with
        self._saving_problem = ""
        self._linked_at = now()
        self._sole_relay: tuple[str | None, float] = None, now()  # and since when

    @property
    def status(self) -> MembershipStatus:
        live = {one.id for one in self._node.live_members}
        return overview(self._register, self._signer.member_id, self.member, live)

    @property
    def warnings(self) -> list[str]:
        register = self._register
        if self.member.mesh.is_removed:
            return [f"{self._enrolment.removal()}. It keeps its models, and gets no more"]
        found = [self._saving_problem, self._settings.other_membership if len(register.members) == 1 else ""]
        if (relay_id := self._sole_relay[0]) and now() - self._sole_relay[1] > SETTLED_S:
            found.append(
                f"{register.names()[relay_id]} is the only relay between some members, who lose each other "
                "if it stops; a second member that can be dialled would take over"
            )
        if (others := self.member.pathfinder.ranked) and now() - self._linked_at > ALONE_S:
            problem = self.member.pathfinder.problem_with(others[0])
            found.append(
                f"no other member is connected ({register.names()[others[0]]}: {problem}); "
                f"`{self.reception.command('check')}` tries each"
            )
        return found

    def start(self, node: Node, tasks: TaskSet, asks_in_terminal: bool) -> None:
        """The links stay up until `close`, so that the node can say goodbye."""
        self._node, settings, pathfinder = node, self._settings, self.member.pathfinder
        log.info("%s", self.reception.introduction)
        self._place()
        self._save()
        for address in self._enrolment.saved.dialled:
            pathfinder.introduce(address, lasting=len(self._register.members) == 1)  # a yes may take days
        for endpoint in settings.join:
            pathfinder.introduce(str(endpoint), lasting=True)
        self.member.start(node, self._tasks)
        if not settings.dial_out_only:
            self._tasks.start(PeerPort(self.member.mesh, self._meter).serve(self._socket.dup()))
        if settings.mdns:
            self._tasks.start(discovery.announce(self._socket, pathfinder.introduce))
        self._tasks.start(self._keep_in_step())
        self._running = asyncio.create_task(self._tasks.supervise())
        self._running.add_done_callback(lambda _: tasks.finish())
        tasks.start(self.reception.run(node, asks_in_terminal))

    async def close(self) -> None:
        """Raises the error that ended it, if one did."""
        self._tasks.finish()
        if self._running:
            try:
                await self._running
            finally:
                self._save()

    def _new_member(self) -> MeshMember:
        register, settings = self._register, self._settings
        # A removed member must not slip back in by its key when a service restarts it.
        needs_a_yes = self._enrolment.saved.was_removed and len(register.members) == 1
        return MeshMember(
            self._signer,
            register,
            Ways() if needs_a_yes or settings.needs_a_yes else settings.ways,
            (Dialler(register.root) if register.invite_only else Dialler(tries_without_proxy=True)).dial,
            self._meter,
            terms=self._terms,
            weigh=self._weigh,
            answer_visitor=lambda *visit: self._admission.answer(*visit),
        )

    def _terms(self) -> Terms:
        choice, state = self._choice, self._node.state
        plan, lineage = msgspec.to_builtins(choice.plan), state.lineage if state else self._saved_lineage
        if Path(choice.plan.model).is_absolute():
            del plan["model"]  # the path means nothing elsewhere
        return Terms(
            self._settings.name,
            plan,
            choice.model_digest,
            choice.reading_digest,
            self._settings.min_peers,
            choice.provenance.model_commit,
            TRAINED if lineage else choice.standing,
            lineage,
            self._register.invite_only,
        )

    def _weigh(self, own: Terms, theirs: Terms, was_chosen: bool) -> str:
        try:
            problem = objection(own, theirs)
        except BadInput as error:
            return str(error)
        outline, is_same_file = self._choice.outline, own.plan.get("task") == theirs.plan.get("task")
        if outline and is_same_file and own.model_digest != theirs.model_digest:
            return outline.differs_from(f"at {theirs.issuer}")
        if not problem or own.lineage or own.invite_only or self._node.state:
            return problem
        remark = self._adoption.consider(self._choice, theirs, was_chosen)
        if self._adoption.pending:
            self._restart()  # now, or it might begin a run of its own during the download
        return f"{remark} ({problem})" if remark else problem

    def _place(self) -> None:
        """A laptop's address changes as it moves between networks."""
        addresses = discovery.published_addresses(self._settings, self._socket)
        if self._register.place(addresses, self._signer, self._settings.name):
            self.member.mesh.register_changed()

    async def _keep_in_step(self) -> None:
        register, mesh, own_id = self._register, self.member.mesh, self._signer.member_id
        told, placed_at = register.removed, now()
        while True:
            if now() - placed_at > discovery.CHECK_S:
                placed_at = now()
                self._place()
            self._save()
            for member_id in register.removed - told - {own_id}:
                log.info("%s %s", register.certificates[member_id].name, register.why_removed(member_id))
            told = register.removed
            if mesh.is_copy and not register.invite_only:
                raise CopiedIdentity
            if mesh.is_removed and not (self._node.state and self._node.state.origin.finished):
                await asyncio.sleep(LAST_NEWS_S)
                raise self._enrolment.removal()
            if (relay_id := mesh.links.sole_relay(own_id)) != self._sole_relay[0]:
                self._sole_relay = relay_id, now()
            is_met = len(self._node.live_members) > 1 or any(mesh.objections.values())
            if is_met or len(register.members) == 1:
                self._linked_at = now()
            await mesh.links.changed.wait(LOOK_S)

    def _save(self) -> None:
        """Takes what commands have written, and writes what members have told."""
        pathfinder = self.member.pathfinder
        answered = (pathfinder.answered_at.get(member_id) for member_id in pathfinder.ranked)
        dialled = tuple(filter(None, answered))[:REMEMBERED_ADDRESSES]
        signed_records, revision = self._register.signed_records, stamp(self._files.folder / REGISTER.name)
        if self._saved == (revision, signed_records, dialled):
            return
        try:
            if not self._files.exist:  # the disk was full at the start
                self._files.create(self._enrolment.keys, self._register, self._enrolment.saved)
            with self._files.changing(self._register) as saved:
                saved.dialled, saved.federation_name = dialled or saved.dialled, self._choice.plan.federation
            self._saved, self._saving_problem = (revision, self._register.signed_records, dialled), ""
        except Failure as failure:
            self._saving_problem = f"changes of the members are not saved: {failure}"
        if self._register.signed_records is not signed_records:
            self.member.mesh.register_changed()
