"""A member's mesh, joined to its node. It touches no socket or file, so the simulator runs it too."""

from collections.abc import Awaitable, Callable

from fedp2p.network.admission.certificates import Signer
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.ways import Ways
from fedp2p.network.mesh.frames import Frame, JoinRequest, Terms
from fedp2p.network.mesh.link import LinkPath
from fedp2p.network.mesh.mesh import Mesh, Services
from fedp2p.network.mesh.pathfinder import Dial, Pathfinder
from fedp2p.network.mesh.transport import MeshTransport
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import TaskSet, now
from fedp2p.protocol.environment import Handler
from fedp2p.protocol.node import Node

LASTING_S = 3.0  # an aggregator keeps its office if it needs a relay only until a direct link is up
FEW, RUMOUR_S = 8, 5.0  # among more members, a rumour spares most of them a link to each newcomer


class MeshMember:
    handler: Handler  # of other members' calls, from `start` on

    def __init__(
        self,
        signer: Signer,
        register: Register,
        ways: Ways,
        dial: Dial,
        meter: Meter,
        *,
        terms: Callable[[], Terms],
        weigh: Callable[[Terms, Terms, bool], str],
        answer_visitor: Callable[[bytes, JoinRequest, LinkPath], Awaitable[Frame]],
    ) -> None:
        self.mesh = Mesh(signer, register, ways, Services(self._answer, answer_visitor, terms, weigh))
        self.register, self.links = register, self.mesh.links
        self.pathfinder = Pathfinder(self.mesh, dial)
        self.transport = MeshTransport(signer, self.mesh, self.pathfinder, meter)

    def start(self, node: Node, tasks: TaskSet) -> None:
        self.handler = node.handle
        node.removed(self.register.removed - {self.mesh.own_id})
        tasks.start(self.pathfinder.run())
        tasks.start(self._inform(node))

    async def _answer(self, caller_id: str, body: bytes) -> bytes:
        return await self.transport.answer(self.handler, caller_id, body)

    async def _inform(self, node: Node) -> None:
        members: list[str] = []
        linked, own = set[str](), self.register.certificates[node.me.id]
        relayed_since: float | None = None
        while True:
            if members is not (ranked := self.pathfinder.ranked):
                node.removed(self.register.removed - {self.mesh.own_id})
                known, members = set(members), ranked
                for member_id in (one for one in ranked if one not in known):
                    node.heard_of(member_id, RUMOUR_S * (len(ranked) > FEW))
            before, linked = linked, {link.member_id for link in self.links.all}
            for member_id in sorted(linked - before):
                node.heard_of(member_id)
            others = linked.union(one.id for one in node.live_members) - {own.member_id}
            if own.name in (self.register.certificates[one].name for one in others):
                node.rename(own.long_name)  # so that logs, versions and --without tell the two apart
            routes = (self.links.routes.get(one.id) for one in node.live_members)
            is_relayed = any(route and route.relay_id for route in routes)
            relayed_since = (relayed_since or now()) if is_relayed else None
            is_lasting = relayed_since is not None and now() - relayed_since > LASTING_S
            node.needs_a_relay(is_relayed and (is_lasting or node.me.relayed or not node.state))
            await self.links.changed.wait(1.0)
