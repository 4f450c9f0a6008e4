"""Simulated peers, each running a real `Node`."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Sequence
from random import Random
from typing import Any, Protocol, TypeVar

from fedp2p.config.plan import Plan, settle, shared_fields
from fedp2p.experiment.simulation.network import SimulatedNetwork
from fedp2p.model import Shape
from fedp2p.privacy.disclosure import Allowance, Claims, Disclosure, WholeSum
from fedp2p.privacy.masks import Masker
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.environment import Environment
from fedp2p.protocol.messages import Envelope
from fedp2p.protocol.node import Node, PeerInfo
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.task import Task
from fedp2p.protocol.state.transitions import Rules
from fedp2p.status.wording import Situation, describe
from fedp2p.strategies.choice import built_in_strategy
from fedp2p.strategies.learner import Holdings, Learner
from fedp2p.strategies.strategy import Strategy
from fedp2p.tasks.choice import built_in_task

T = TypeVar("T")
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
        """A simulation keeps no audit record."""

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


class SimulatedPeer:
    """It is its own node's transport."""

    def __init__(self, world: "Simulation", name: str, learner: PreparedLearner | None) -> None:
        self.world, self.name, self.learner = world, name, learner
        self.address = f"{name}:1"
        self.plan = world.plan
        self.journal = MemoryJournal()
        self.secret_key = world.random.randbytes(32)
        self.id = Masker(self.secret_key).member_id
        world.by_id[self.id] = self

    @property
    def up(self) -> bool:
        return self.address in self.world.network.nodes

    @property
    def node(self) -> Node:
        return self.world.network.nodes[self.address]

    @property
    def situation(self) -> Situation:
        return describe(self.node.view())

    @property
    def state(self) -> State | None:
        return self.node.state

    @property
    def shard_id(self) -> str:
        return f"{self.name} {self.learner.holdings.training_rows}" if self.learner else ""

    @property
    def round(self) -> int:
        return self.state.progress.round if self.state else 0

    def start(self) -> None:
        node = Node(self._info(boot=0), self._rules(), self.world.min_peers, self._environment())
        for other in self.world.running:
            node.heard_of(other.id)
        self.world.network.nodes[self.address] = node
        self.world.spawn(node.run())
        node.learner_loaded(self.world.shape)
        self._offer(node)

    async def call(self, member_id: str, envelope: Envelope, timeout_s: float) -> Envelope:
        address = self.world.by_id[member_id].address
        return await self.world.network.call(self.address, address, envelope, timeout_s)

    def heard_at(self, member_id: str) -> float:
        return -math.inf  # an envelope arrives whole here

    def seek(self, member_id: str) -> None:
        """There is one path."""

    def _info(self, boot: int) -> PeerInfo:
        return PeerInfo(self.name, bool(self.learner), self.secret_key, boot, shared_fields(self.plan, "toy"))

    def _rules(self) -> Rules:
        return Rules.of(self.world.task_for(self.plan), self.world.strategy_for)

    def _environment(self) -> Environment:
        random = Random(self.world.random.random())
        return Environment(self, self.journal, self.world.offload, random, random)

    def _offer(self, node: Node) -> None:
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
        self.hosts: list[SimulatedPeer] = []
        self.by_id: dict[str, SimulatedPeer] = {}
        self.errors: list[BaseException] = []
        self._lives: set[asyncio.Task[None]] = set()

    @property
    def running(self) -> list[SimulatedPeer]:
        return [host for host in self.hosts if host.up]

    @property
    def settled(self) -> bool:
        return are_settled(self.running)

    def add_host(self, learner: PreparedLearner | None) -> SimulatedPeer:
        self.hosts.append(SimulatedPeer(self, f"h{len(self.hosts) + 1}", learner))
        return self.hosts[-1]

    def spawn(self, life: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """`until` raises its error."""
        self._lives.add(task := asyncio.create_task(life))
        task.add_done_callback(self._note_ending)
        return task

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
        await asyncio.sleep(0)
        return work()

    def _note_ending(self, life: asyncio.Task[None]) -> None:
        self._lives.discard(life)
        if not life.cancelled() and (error := life.exception()):
            self.errors.append(error)


def are_settled(hosts: Sequence[SimulatedPeer]) -> bool:
    """Each knows all the others, is done, and holds the same model."""
    hashes = {host.state.model_hash if host.state and host.state.done else None for host in hosts}
    return (
        len(hashes) == 1
        and all(host.situation.phase in ("done", "failed") for host in hosts)
        and all(len(host.node.view().members) == len(hosts) for host in hosts)
    )
