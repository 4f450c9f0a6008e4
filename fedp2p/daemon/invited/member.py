"""A member's mesh, joined to its node. It touches no socket or file, so the simulator runs it too."""

from collections.abc import Awaitable, Callable, Sequence
from random import Random

from fedp2p.network.admission.certificates import Signer
from fedp2p.network.admission.register import Register
from fedp2p.network.mesh.calls import MeshTransport, handle_of
from fedp2p.network.mesh.mesh import Mesh, Services
from fedp2p.network.mesh.pathfinder import Dial, Pathfinder
from fedp2p.network.mesh.pipes import Pipe
from fedp2p.network.mesh.table import LinkTable
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import TaskSet, now
from fedp2p.protocol.node import Node

LASTING_S = 3.0  # an aggregator keeps its office if it needs a relay only until a direct link is up


class MeshMember:
    def __init__(
        self,
        signer: Signer,
        register: Register,
        dial: Dial,
        receive_visitor: Callable[[Pipe], Awaitable[None]],
        meter: Meter,
        random: Random,
        extra_addresses: Sequence[str] = (),
    ) -> None:
        self.register, self.links = register, LinkTable()
        self.handle = handle_of(signer.certificate)
        self.transport = MeshTransport(register, self.links, meter)
        self.mesh = Mesh(signer, register, self.links, Services(self.transport.answer, receive_visitor))
        self.pathfinder = Pathfinder(self.mesh, dial, random, extra_addresses)

    def start(self, node: Node, tasks: TaskSet) -> None:
        self.transport.handler = node.handle
        node.removed(self._removed_others)
        for work in (self.mesh.run(), self.pathfinder.run(), self._inform(node)):
            tasks.start(work)

    @property
    def _removed_others(self) -> set[str]:
        return self.register.removed - {self.mesh.own_id}

    async def _inform(self, node: Node) -> None:
        linked: dict[str, str] = {}
        relayed_since: float | None = None
        while True:
            node.removed(self._removed_others)
            relayed_since = (relayed_since or now()) if self.links.needs_a_relay else None
            is_lasting = relayed_since is not None and now() - relayed_since > LASTING_S
            node.needs_a_relay(self.links.needs_a_relay and (is_lasting or node.me.relayed or not node.state))
            before, linked = linked, {one.member.member_id: handle_of(one.member) for one in self.links.all}
            for member_id, handle in linked.items():
                if member_id not in before:
                    node.heard_of(handle)
            await self.links.changed.wait(LASTING_S if relayed_since else None)
