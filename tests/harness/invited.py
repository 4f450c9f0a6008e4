"""A simulated invite-only federation: members that can't be dialled, relays that die, and removals."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from random import Random

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedp2p.daemon.membership.member import MeshMember
from fedp2p.experiment.simulation.world import PreparedLearner
from fedp2p.network.admission.certificates import Signer
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.mesh.calls import handle_of
from fedp2p.network.mesh.dialling import TIMEOUT_S
from fedp2p.network.mesh.link import LinkPath
from fedp2p.network.mesh.pathfinder import NobodyListens
from fedp2p.network.mesh.pipes import Closed, Pipe
from fedp2p.network.wire import Meter
from fedp2p.privacy.masks import Masker
from fedp2p.protocol.messages import Envelope
from tests.harness.referee import Violation
from tests.harness.toy import ToyLearner
from tests.harness.wires import End, Wire
from tests.harness.world import Host, World

FAULTS = DIALS_OUT, RELAY_DIES, MOVE, REMOVAL = "dials out only", "relay dies", "new address", "removal"
CUT_OFF_S = 120.0  # for a removal to reach everyone, through whatever other faults there are


class InvitedHost(Host):
    """The first is the founder, who has invited the others. Its register outlives a crash."""

    world: "InvitedWorld"
    member: MeshMember
    signer: Signer
    register: Register

    def __init__(self, world: "InvitedWorld", name: str, learner: PreparedLearner | None) -> None:
        super().__init__(world, name, learner)
        self.dialable = True
        self.id = Masker(self.secret_key).member_id
        key = Ed25519PrivateKey.from_private_bytes(world.random.randbytes(32))
        if founder := next(iter(world.invited), None):
            self.signer = Signer(
                founder.signer.certify(name, self.id, key.public_key().public_bytes_raw()), key
            )
            founder.register.merge([SignedRecord(self.signer.certificate.der)])
            self.register = Register(founder.register.federation, founder.register.signed_records.values())
            if founder.up:
                founder.member.mesh.register_changed()
        else:
            self.signer = Signer.founder(name, self.id, key)
            self.register = Register(
                self.signer.certificate.fingerprint, [SignedRecord(self.signer.certificate.der)]
            )
        self.register.place((f"{name}:1",), self.signer)
        self.address = handle_of(self.signer.certificate)

    def start(self, join: Sequence[Host] | None = None) -> None:
        random = Random(self.world.random.random())
        self.member = MeshMember(self.signer, self.register, self._dial, _no_visitors, Meter(), random)
        super().start(join=[])
        node, taps = self.node, self.world.network.taps
        self.membership.certified = True
        self.member.start(node, node._tasks)

        async def handle(envelope: Envelope, host: str | None) -> Envelope:
            if envelope.sender in self.register.removed:
                self.world.errors.append(
                    Violation(f"{self.name} listened to a member that it knew was removed")
                )
            reply = await node.handle(envelope, host)
            for tap in taps if self.up and self.node is node else ():
                tap(self.address, envelope, reply)
            return reply

        self.member.transport.handler = handle

    async def call(self, address: str, envelope: Envelope, timeout_s: float) -> Envelope:
        return await self.member.transport.call(address, envelope, timeout_s)

    def lose_connections(self) -> None:
        """Without a word to the other sides."""
        for wire in self.world.wires:
            wire.forgotten |= self.address in (wire.caller, wire.called)

    def remove(self, other: "InvitedHost") -> None:
        if self.register.remove(other.id, self.signer) and self.up:
            self.member.mesh.register_changed()

    def path_to(self, other: "InvitedHost") -> str | None:
        """ "direct", or the name of the relay."""
        link = self.member.links.best(other.id)
        relay_id = link and link.route.relay_id
        return self.register.names()[relay_id] if relay_id else "direct" if link else None

    @asynccontextmanager
    async def _dial(self, address: str) -> AsyncIterator[Pipe]:
        target = next(host for host in self.world.invited if f"{host.name}:1" == address)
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
        target.node._tasks.start(target._accept(wire.far, self.name)).add_done_callback(
            lambda _: wire.far.close()
        )
        try:
            yield wire.near
        finally:
            wire.near.close()
            del self.world.wires[wire]

    async def _accept(self, end: End, caller: str) -> None:
        with suppress(Closed):
            await self.member.mesh.hold(end, LinkPath(dialled=False, address=caller))


class InvitedWorld(World):
    def __init__(self, like: World) -> None:
        """It takes the place of a world whose hosts have not started."""
        vars(self).update(vars(like))
        self.hosts = []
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
        founder.remove(victim)
        self.network.faults[REMOVAL] += 1
        await self.until(lambda: all(victim.id in host.register.removed for host in self.invited), CUT_OFF_S)
        await self.until(lambda: victim.up, CUT_OFF_S)  # another fault may be about to start it again
        victim.crash()
        self.hosts.remove(victim)


async def _no_visitors(visitor: Pipe) -> None:
    raise Closed("members are admitted without an invitation here")
