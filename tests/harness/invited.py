"""A simulated federation on the real mesh: members that can't be dialled, relays that die, and removals."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from random import Random

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedp2p.daemon.membership.member import MeshMember
from fedp2p.experiment.simulation.world import PreparedLearner
from fedp2p.network.admission.certificates import Signer, shown
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.admission.ways import Ways
from fedp2p.network.endpoints import host_of
from fedp2p.network.mesh.dialling import TIMEOUT_S
from fedp2p.network.mesh.frames import Rejection, Terms
from fedp2p.network.mesh.link import LinkPath
from fedp2p.network.mesh.pathfinder import NobodyListens
from fedp2p.network.mesh.pipes import Closed, Pipe
from fedp2p.network.mesh.terms import objection
from fedp2p.network.wire import Meter
from fedp2p.protocol.environment import Environment
from fedp2p.protocol.messages import Envelope
from tests.harness.referee import Violation
from tests.harness.toy import ToyLearner
from tests.harness.wires import End, Wire
from tests.harness.world import Host, World

WAYS = {"invitation": Ways(), "yes": Ways(), "key": Ways(key=bytes(32)), "open": Ways(open=True)}
FAULTS = DIALS_OUT, RELAY_DIES, MOVE, REMOVAL = "dials out only", "relay dies", "new address", "removal"
CUT_OFF_S = 120.0  # for a removal to reach everyone, through whatever other faults there are


class InvitedHost(Host):
    """By invitation, the first is the founder, who has invited the others. Its register outlives a crash."""

    world: "InvitedWorld"
    member: MeshMember
    signer: Signer
    register: Register

    def __init__(self, world: "InvitedWorld", name: str, learner: PreparedLearner | None) -> None:
        super().__init__(world, name, learner)
        self.dialable, self.ways = True, WAYS[world.way]
        key = Ed25519PrivateKey.from_private_bytes(world.random.randbytes(32))
        self.signer, founder = Signer.founder(name, self.id, key), next(iter(world.invited), None)
        own = self.signer.certificate
        self.fingerprint = shown(own.fingerprint)
        if founder and world.way == "invitation":
            founder.register.admit(name, self.id, own.public_key, "invitation", founder.signer)
            self.register = Register(founder.register.root, founder.register.signed_records.values())
            founder.tell()
        else:
            self.register = Register(own.fingerprint, [SignedRecord(own.der)], world.way == "invitation")
        self.register.place((self.address,), self.signer)
        if founder and world.way == "yes":
            founder.accept(self)
            self.accept(founder)

    @property
    def refusals(self) -> str:
        return "; ".join([super().refusals, *(one.problem for one in self.member.mesh.strangers.all)])

    def start(self, join: Sequence[Host] | None = None) -> None:
        """With no `join`, it knows the first host's address."""
        self.member = self.new_member()
        super().start(join=[])
        node, taps = self.node, self.world.network.taps
        self.member.start(node, node._tasks)
        for other in self.world.invited[:1] if join is None else join:
            self.member.pathfinder.introduce(other.address, lasting=True)

        async def handle(envelope: Envelope) -> Envelope:
            if envelope.sender not in self.register.members:
                self.world.errors.append(
                    Violation(f"{self.name} listened to a peer that it knew was no member")
                )
            reply = await node.handle(envelope)
            for tap in taps if self.up and self.node is node else ():
                tap(self.address, envelope, reply)
            return reply

        self.member.handler = handle

    def new_member(self) -> MeshMember:
        return MeshMember(
            self.signer,
            self.register,
            self.ways,
            self._dial,
            Meter(),
            terms=self._terms,
            weigh=lambda own, theirs, _: objection(own, theirs),
            answer_visitor=lambda *_: asyncio.sleep(0, Rejection("unknown")),
        )

    async def call(self, member_id: str, envelope: Envelope, timeout_s: float) -> Envelope:
        return await self.member.transport.call(member_id, envelope, timeout_s)

    def tell(self) -> None:
        """Of a change to its register."""
        if self.up:
            self.member.mesh.register_changed()

    def accept(self, other: "InvitedHost") -> None:
        self.register.consent(other.fingerprint, other.name, 0, self.signer)
        self.tell()

    def lose_connections(self) -> None:
        """Without a word to the other sides."""
        for wire in self.world.wires:
            wire.forgotten |= self.address in (wire.caller, wire.called)

    def remove(self, other: "InvitedHost") -> None:
        assert self.register.remove(other.id, self.signer)
        self.tell()

    def path_to(self, other: "InvitedHost") -> str | None:
        """ "direct", or the name of the relay."""
        link = self.member.links.best(other.id)
        relay_id = link and link.route.relay_id
        return self.register.names()[relay_id] if relay_id else "direct" if link else None

    def _environment(self) -> Environment:
        transport = self.member.transport
        return replace(
            super()._environment(), transport=transport, sign=transport.sign, verify=transport.verify
        )

    def _terms(self) -> Terms:
        lineage = self.state.lineage if self.up and self.state else None
        return Terms(self.name, msgspec.to_builtins(self.plan), "toy", "", 1, lineage=lineage)

    @asynccontextmanager
    async def _dial(self, address: str) -> AsyncIterator[Pipe]:
        target = next(host for host in self.world.invited if host.address == address)
        wire = Wire(self.world.network, self.address, target.address)
        await asyncio.sleep(self.world.network.conditions.delay_s)
        try:
            async with asyncio.timeout(TIMEOUT_S):
                await (wire.passable() if target.dialable else asyncio.Event().wait())
        except TimeoutError as error:
            raise Closed("no answer came") from error
        if not target.up:
            raise NobodyListens("the connection was refused")
        self.world.wires[wire] = None
        target.node._tasks.start(target._accept(wire.far, host_of(self.address))).add_done_callback(
            lambda _: wire.far.close()
        )
        try:
            yield wire.near
        finally:
            wire.near.close()
            del self.world.wires[wire]

    async def _accept(self, end: End, caller: str) -> None:
        with suppress(Closed):
            await self.member.mesh.hold(end, LinkPath(dialled=False, host=caller))


class InvitedWorld(World):
    def __init__(self, like: World, way: str = "") -> None:
        """It takes the place of a world whose hosts have not started. With no `way`, it draws one."""
        vars(self).update(vars(like))
        self.hosts, self.way = [], way or like.random.choice(list(WAYS))
        self.invited: list[InvitedHost] = []  # removed ones too
        self.wires: dict[Wire, None] = {}
        for host in like.hosts:
            self.add_host(host.learner)

    def add_host(self, learner: PreparedLearner | None) -> InvitedHost:
        self.invited.append(host := InvitedHost(self, f"h{len(self.invited) + 1}", learner))
        self.hosts.append(host)
        return host

    async def mishaps(self, random: Random, first_s: float, last_s: float) -> None:
        """Before any host starts, this decides which can be dialled. The founder always can."""
        for host in self.invited[1:]:
            host.dialable = random.random() < 0.35
            self.network.faults[DIALS_OUT] += not host.dialable
        chosen = random.sample([self._relay_dies, self._move, self._removal], random.randint(1, 3))
        await asyncio.gather(
            *(one(Random(random.random()), random.uniform(first_s, last_s)) for one in chosen)
        )

    async def _relay_dies(self, random: Random, after_s: float) -> None:
        await asyncio.sleep(after_s)
        running = [host for host in self.invited if host.up and host in self.hosts]
        in_use = {one.path_to(other) for one in running for other in running}
        for relay in [host for host in running if host.name in in_use][:1]:
            if random.random() < 0.5:
                relay.lose_connections()
            relay.crash()
            self.network.faults[RELAY_DIES] += 1
            await asyncio.sleep(random.choice([1, 3, 10]))
            relay.start()

    async def _move(self, random: Random, after_s: float) -> None:
        await asyncio.sleep(after_s)
        if (host := random.choice(self.invited)).up:
            host.lose_connections()
            self.network.faults[MOVE] += 1

    async def _removal(self, random: Random, after_s: float) -> None:
        """Of one more member than the others need. It keeps trying to take part."""
        founder = self.invited[0]
        model = founder.learner
        assert isinstance(model, ToyLearner)
        learner = ToyLearner(model.holdings.schema, 20, len(self.hosts) + 1, 0.2, self.shape.body)
        learner.sharpening, learner.head_gain = model.sharpening, model.head_gain
        victim = self.add_host(learner)
        victim.dialable = random.random() < 0.5
        victim.start()
        await asyncio.sleep(after_s)
        await self.until(lambda: len(founder.register.members) == len(self.invited), CUT_OFF_S)
        founder.remove(victim)
        self.network.faults[REMOVAL] += 1
        await self.until(lambda: all(victim.id in host.register.removed for host in self.invited), CUT_OFF_S)
        await self.until(lambda: victim.up, CUT_OFF_S)  # another fault may be about to start it again
        victim.crash()
        self.hosts.remove(victim)
