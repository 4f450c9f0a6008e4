"""A simulation of peers with toy learners, that can crash, restart and be looked into."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from fedp2p.config.plan import Plan
from fedp2p.experiment.simulation.world import PreparedLearner, SimulatedPeer, Simulation, are_settled
from fedp2p.model import Shape
from fedp2p.privacy.masks import Masker
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.environment import Gone
from fedp2p.protocol.events import Adopted, NodeEvent
from fedp2p.protocol.membership.handshake import Handshake
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Envelope
from fedp2p.protocol.node import Node
from fedp2p.protocol.records import Position, VersionRequest
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.aggregator import Aggregator
from fedp2p.protocol.rounds.contributor import Contributor
from fedp2p.protocol.state.state import State
from fedp2p.protocol.sums.source import TermSource
from tests.harness.network import FaultyNetwork
from tests.harness.toy import WIDTH, ToyLearner

T = TypeVar("T")
SAVE_EVERY_S = 2.0


class Host(SimulatedPeer):
    """Its key, journal and checkpoint outlive a crash."""

    world: "World"

    def __init__(self, world: "World", name: str, learner: PreparedLearner | None) -> None:
        super().__init__(world, name, learner)
        self.prepare_s = 1.0
        self.checkpoint: State | None = None
        self.replanned = False  # its checkpoint is of an earlier plan
        self.request: VersionRequest | None = None
        self.edition = 0  # of its rows
        self.on_finished: Callable[[State], None] = lambda _: None
        self.boots = 0
        self.started_at = 0.0
        self.adoptions = 0  # states that it has taken whole from a member
        self._life: asyncio.Task[None] | None = None

    @property
    def origin(self) -> str | None:
        return self.state.origin.id if self.state else None

    @property
    def position(self) -> Position:
        return self.state.position if self.state else Position()

    @property
    def shard_id(self) -> str:
        return super().shard_id + "+" * self.edition if self.learner else ""

    @property
    def refusals(self) -> str:
        return "; ".join(self.node.view().problems.values())

    # Tests look inside a node, which its own host never does.

    @property
    def membership(self) -> Membership:
        return self.node._membership

    @property
    def replica(self) -> Replica:
        return self.node._replica

    @property
    def source(self) -> TermSource:
        return self.node._source

    @property
    def rpc(self) -> Rpc:
        return self.node._rpc

    @property
    def handshake(self) -> Handshake:
        return self.node._handshake

    @property
    def aggregator(self) -> Aggregator:
        return self.node._aggregator

    @property
    def contributor(self) -> Contributor:
        return self.node._contributor

    def start(self, join: Sequence["Host"] | None = None) -> None:
        """With no `join`, it hears of every host, as by mDNS."""
        world, self.id = self.world, Masker(self.secret_key).member_id  # a test may have changed its key
        world.by_id[self.id] = self
        node = Node(
            self._info(self.boots),
            self._rules(),
            world.min_peers,
            replace(self._environment(), observer=lambda event: self._observe(node, event)),
            self.checkpoint,
            self.on_finished,
            replanned=self.replanned,
        )
        if self.request:
            node.ask(self.request)
        for other in world.hosts if join is None else join:
            if other.boots and other is not self:
                node.heard_of(other.id)
        self.boots, self.started_at = self.boots + 1, now()
        world.network.nodes[self.address] = node
        for watch in world.on_start:
            watch(self)
        self._life = world.spawn(self._live(node))

    async def call(self, member_id: str, envelope: Envelope, timeout_s: float) -> Envelope:
        if self.world.by_id[member_id].id != member_id:
            raise Gone("another peer has its address")
        return await super().call(member_id, envelope, timeout_s)

    def take_rows(self, learner: PreparedLearner) -> None:
        """Without a restart."""
        self.learner, self.edition = learner, self.edition + 1
        self.read_again()

    def read_again(self) -> None:
        self.node.rows_withdrawn()
        self.node._tasks.start(self._prepare(self.node))

    def retrain(self, erase: bool = False, without: Sequence["Host"] = ()) -> None:
        ids = tuple(host.id for host in without)
        self.request = VersionRequest(f"{self.name} {now()}", erase, ids, self.position.run)
        self.node.ask(self.request)

    def crash(self) -> None:
        if self._life and self.up:
            del self.world.network.nodes[self.address]
            self._life.cancel()
            self.world.network.faults["crash"] += 1

    def _observe(self, node: Node, event: NodeEvent) -> None:
        if self.up and self.node is node:  # a node's tasks outlive its crash by a moment
            self.adoptions += isinstance(event, Adopted)
            for observer in self.world.observers:
                observer(self, event)

    async def _live(self, node: Node) -> None:
        node._tasks.start(self._prepare_and_save(node))
        await node.run()

    async def _prepare_and_save(self, node: Node) -> None:
        await asyncio.sleep(self.prepare_s / 2)
        node.learner_loaded(self.world.shape)
        await self._prepare(node)
        while True:
            await asyncio.sleep(SAVE_EVERY_S)
            if node.state and not node.state.progress.replanned:
                self.checkpoint, self.replanned = node.state, False

    async def _prepare(self, node: Node) -> None:
        await asyncio.sleep(self.prepare_s / 2)
        self._offer(node)


class World(Simulation):
    hosts: list[Host]
    running: list[Host]
    network: FaultyNetwork

    def __init__(self, plan: Plan, seed: int = 0, min_peers: int = 2, body: int = 1) -> None:
        super().__init__(plan, seed, min_peers)
        self.shape = Shape(body, WIDTH)
        self.network = FaultyNetwork(self.network.random)
        self.longest_offload_s = 0.0
        self.foreign_origins: set[str] = set()
        self.on_start: list[Callable[[Host], None]] = []
        self.observers: list[Callable[[Host, NodeEvent], None]] = []

    @property
    def settled_apart(self) -> bool:
        """Within each federation. Peers that finish a model before they meet stay apart."""
        origins = {host.origin for host in self.running}
        return all(are_settled([one for one in self.running if one.origin == origin]) for origin in origins)

    async def offload(self, work: Callable[[], T], /) -> T:
        """Other things happen meanwhile, as they do beside a thread."""
        await asyncio.sleep(self.longest_offload_s and self.random.uniform(0, self.longest_offload_s))
        return work()

    def add_host(self, learner: PreparedLearner | None) -> Host:
        self.hosts.append(Host(self, f"h{len(self.hosts) + 1}", learner))
        return self.hosts[-1]

    def add(
        self, labels: Sequence[str] = "ab", rows: int = 40, call_s: float = 0.3, validation_rows: int = 0
    ) -> Host:
        """With no labels, a peer that has no data."""
        number = len(self.hosts) + 1
        if not labels:
            return self.add_host(None)
        body, tagged = self.shape.body, self.plan.multi_label
        return self.add_host(ToyLearner(labels, rows, number, call_s, body, validation_rows, tagged))

    def separate(self, side: Sequence[Host]) -> None:
        for one in side:
            for other in self.hosts:
                if other not in side:
                    self.network.cuts |= {(one.address, other.address), (other.address, one.address)}
