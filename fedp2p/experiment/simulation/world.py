"""Simulated hosts, each running a real `Node`, that can crash and restart."""

import asyncio
from collections.abc import Callable, Sequence
from random import Random
from typing import Protocol, TypeVar

from fedp2p.config.plan import Plan, settle, shared_fields
from fedp2p.experiment.simulation.network import SimulatedNetwork
from fedp2p.model import Shape
from fedp2p.privacy.disclosure import Allowance, Claims, Disclosure, WholeSum
from fedp2p.privacy.masks import Masker
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.environment import Environment
from fedp2p.protocol.membership.handshake import Handshake
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Envelope
from fedp2p.protocol.node import Node, PeerInfo
from fedp2p.protocol.records import Request
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.contributor import Contributor
from fedp2p.protocol.rounds.office import Office
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.task import Task
from fedp2p.protocol.state.transitions import Rules
from fedp2p.protocol.sums.source import TermSource
from fedp2p.protocol.view import Situation
from fedp2p.strategies.choice import built_in_strategy
from fedp2p.strategies.learner import Holdings, Learner
from fedp2p.strategies.strategy import Strategy
from fedp2p.tasks.choice import built_in_task

T = TypeVar("T")
SAVE_EVERY_S = 2.0
POLL_S = 0.25


class PreparedLearner(Learner, Protocol):
    holdings: Holdings


class MemoryJournal:
    def __init__(self) -> None:
        self.disclosure = Disclosure()
        self.allowance = Allowance()
        self._claims = Claims()
        self._counts: dict[str, int] = {}
        self._costs: dict[str, float] = {}
        self._reached: dict[str, tuple[int, int]] = {}

    def record(self, disclosure: Disclosure) -> None:
        self.disclosure = disclosure

    def note_term(self, version: int, kind: str, masked: bool, covered: bool) -> None:
        """The referee sees every term for itself."""

    def claim(self, inputs: Sequence[str], wanted: WholeSum, new_features: bool = False) -> bool:
        self._claims, free = self._claims.after(inputs, wanted, new_features)
        return free

    def allow(self, allowance: Allowance) -> None:
        self.allowance = allowance

    def check_writable(self) -> None:
        """Memory always is."""

    def released_count(self, shard_id: str) -> int | None:
        return self._counts.get(shard_id)

    def release_count(self, shard_id: str, count: int) -> None:
        self._counts[shard_id] = count

    def spent(self, account: str) -> float:
        return self._costs.get(account, 0.0)

    def spend(self, account: str, cost: float) -> None:
        self._costs[account] = self.spent(account) + cost

    def reached(self, federation: str) -> tuple[int, int]:
        return self._reached.get(federation, (0, 0))

    def reach(self, federation: str, place: tuple[int, int]) -> None:
        self._reached[federation] = place


class Host:
    """Its key, journal and checkpoint outlive a crash. It is its own node's transport."""

    def __init__(self, world: "Simulation", name: str, learner: PreparedLearner | None) -> None:
        self.world, self.name, self.learner = world, name, learner
        self.address = f"{name}:1"
        self.plan = world.plan
        self.prepare_s = 1.0
        self.journal = MemoryJournal()
        self.checkpoint: State | None = None
        self.replanned = False  # its checkpoint is of an earlier plan
        self.request: Request | None = None
        self.edition = 0  # of its rows
        self.on_finished: Callable[[State], None] = lambda _: None
        self.boots = 0
        self.started_at = 0.0
        self.secret_key = world.random.randbytes(32)
        self._life: asyncio.Task[None] | None = None

    @property
    def up(self) -> bool:
        return self.address in self.world.network.nodes

    @property
    def node(self) -> Node:
        return self.world.network.nodes[self.address]

    @property
    def situation(self) -> Situation:
        return self.node._situation()

    # The referee and the tests look inside a node, which its own host never does.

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
    def office(self) -> Office:
        return self.node._office

    @property
    def contributor(self) -> Contributor:
        return self.node._contributor

    @property
    def state(self) -> State | None:
        return self.node.state

    @property
    def origin(self) -> str | None:
        return self.state.origin.id if self.state else None

    @property
    def shard_id(self) -> str:
        return (
            f"{self.name} {self.learner.holdings.training_rows}{'+' * self.edition}" if self.learner else ""
        )

    @property
    def round(self) -> int:
        return self.state.progress.round if self.state else 0

    def start(self, join: Sequence["Host"] | None = None) -> None:
        """With no `join`, it hears of every host, as by mDNS."""
        world = self.world
        fields = shared_fields(self.plan, "toy")
        info = PeerInfo(
            self.name,
            (self.address,),
            bool(self.learner),
            self.secret_key,
            self.boots,
            fields,
            "toy",
            world.hosts.index(self),
        )
        random = Random(world.random.random())
        rules = Rules.of(world.task_for(self.plan), world.strategy_for)
        environment = Environment(self, self.journal, world.offload, random, random)
        node = Node(
            info,
            rules,
            world.min_peers,
            environment,
            self.checkpoint,
            self.on_finished,
            replanned=self.replanned,
        )
        if self.request:
            node.ask(self.request)
        for other in world.hosts if join is None else join:
            if other.boots and other is not self:
                node.heard_of(other.address)
        self.boots, self.started_at = self.boots + 1, now()
        world.network.nodes[self.address] = node
        for watch in world.on_start:
            watch(self)
        self._life = asyncio.create_task(self._live(node))
        self._life.add_done_callback(world.note_ending)

    def take_rows(self, learner: PreparedLearner) -> None:
        """Without a restart."""
        self.learner, self.edition = learner, self.edition + 1
        self.read_again()

    def read_again(self) -> None:
        self.node.rows_withdrawn()
        self.node._tasks.start(self._prepare(self.node))

    def retrain(self, erase: bool = False, without: Sequence["Host"] = ()) -> None:
        ids = tuple(Masker(host.secret_key).member_id for host in without)
        self.request = Request(f"{self.name} {now()}", erase, ids, self.replica.position.run)
        self.node.ask(self.request)

    def crash(self) -> None:
        if self._life and self.up:
            del self.world.network.nodes[self.address]
            self._life.cancel()
            self.world.network.faults["crash"] += 1

    async def call(self, address: str, envelope: Envelope, timeout_s: float) -> Envelope:
        return await self.world.network.call(self.address, address, envelope, timeout_s)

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
        if self.learner:
            node.learner_prepared(self.learner, self.learner.holdings, self.shard_id)


class Simulation:
    def __init__(self, plan: Plan, seed: int = 0, min_peers: int = 2) -> None:
        self.plan = settle(plan)
        self.min_peers = min_peers
        self.shape = Shape(0, 1)
        self.strategy_for: Callable[[Plan], Strategy] = built_in_strategy
        self.task_for: Callable[[Plan], Task] = built_in_task
        self.random = Random(seed)
        self.network = SimulatedNetwork(Random(self.random.random()))
        self.longest_offload_s = 0.0
        self.foreign_origins: set[str] = set()
        self.hosts: list[Host] = []
        self.on_start: list[Callable[[Host], None]] = []
        self.errors: list[BaseException] = []

    @property
    def running(self) -> list[Host]:
        return [host for host in self.hosts if host.up]

    @property
    def settled(self) -> bool:
        """Every running peer knows all the others, is done, and holds the same model."""
        return _agree(self.running)

    @property
    def settled_apart(self) -> bool:
        """Likewise within each federation. Peers that finish a model before they meet stay apart."""
        origins = {host.origin for host in self.running}
        return all(_agree([host for host in self.running if host.origin == origin]) for origin in origins)

    def add_host(self, learner: PreparedLearner | None) -> Host:
        self.hosts.append(Host(self, f"h{len(self.hosts) + 1}", learner))
        return self.hosts[-1]

    async def until(
        self, condition: Callable[[], object], timeout_s: float = 300, poll_s: float = POLL_S
    ) -> float:
        """The seconds that it took. Raises `TimeoutError`, or the first error of any peer."""
        began = now()
        while True:
            if self.errors:
                raise self.errors[0]
            if condition():
                return now() - began
            if now() - began > timeout_s:
                details = [f"{host.name}: {host.situation.detail}" for host in self.running]
                raise TimeoutError(f"not after {timeout_s} s; {details}")
            await asyncio.sleep(poll_s)

    async def offload(self, work: Callable[[], T], /) -> T:
        """Other things happen meanwhile, as they do beside a thread."""
        await asyncio.sleep(self.longest_offload_s and self.random.uniform(0, self.longest_offload_s))
        return work()

    def note_ending(self, life: asyncio.Task[None]) -> None:
        if not life.cancelled() and (error := life.exception()):
            self.errors.append(error)


def _agree(hosts: list[Host]) -> bool:
    hashes = {host.state.model_hash if host.state and host.state.done else None for host in hosts}
    return (
        len(hashes) == 1
        and all(host.situation.phase in ("done", "failed") for host in hosts)
        and all(len(host.membership.live) == len(hosts) for host in hosts)
    )
