"""One peer's protocol. Its host hands in envelopes and events, and reads `state` and `view`.

The methods under "Queries" change nothing. Every other part of this package is private to the node.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from fedp2p.model import Shape
from fedp2p.privacy.masks import Masker
from fedp2p.protocol.concurrency import Signal, TaskSet
from fedp2p.protocol.environment import Environment
from fedp2p.protocol.membership.chunks import ChunkStore
from fedp2p.protocol.membership.failure_detector import FailureDetector
from fedp2p.protocol.membership.handshake import Handshake
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.membership.schemas import SchemaFetcher
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import (
    AskSchema,
    CatchUp,
    Contribute,
    Envelope,
    Fetch,
    Gather,
    Hello,
    Message,
    Nudge,
    Ping,
    Prepare,
    Refused,
)
from fedp2p.protocol.readiness import Readiness, Verdict, counted
from fedp2p.protocol.records import Headway, Lineage, Member, VersionRequest
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.aggregator import Aggregator, Summation
from fedp2p.protocol.rounds.contributor import Contributor
from fedp2p.protocol.rounds.leader import Leader
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.transitions import Rules
from fedp2p.protocol.sums.source import TermSource, Unable
from fedp2p.protocol.timing import LinkMonitor
from fedp2p.protocol.view import Activity, GossipView, View, activity_of, concerns_of, member_views
from fedp2p.strategies.learner import Holdings, Learner

UPKEEP_S = 0.5
COUNTED_REFUSALS = ("invalid", "stale", "stranger")


@dataclass(frozen=True)
class PeerInfo:
    """How a peer introduces itself."""

    name: str
    has_data: bool
    secret_key: bytes
    boot: int  # how often it has started before
    plan_fields: dict[str, str]
    on_loopback: bool = False


class Node:
    def __init__(
        self,
        info: PeerInfo,
        rules: Rules,
        min_peers: int,
        environment: Environment,
        saved: State | None = None,
        on_finished: Callable[[State], None] = lambda _: None,
        replanned: bool = False,
    ) -> None:
        """`on_finished` gets every finished state, as a later one may replace it before anyone looks.

        `replanned`: `saved` is of an earlier plan.
        """
        masker, random, offload = Masker(info.secret_key), environment.random, environment.offload
        me = Member(
            id=masker.member_id,
            name=info.name,
            on_loopback=info.on_loopback,
            boot=info.boot,
            incarnation=info.boot << 32,
            has_data=info.has_data,
        )
        self._journal, self._refused_messages = environment.journal, 0
        self._changed, self._tasks, self._chunk_store = Signal(), TaskSet(), ChunkStore()
        self._link = LinkMonitor(rules)
        self._membership = membership = Membership(me, self._changed, environment)
        self._rpc: Rpc = Rpc(membership, environment.transport, lambda: self._replica.position, self._answer)
        self._replica: Replica = Replica(
            rules, membership, self._rpc, self._chunk_store, self._tasks, environment, on_finished
        )
        rpc, replica, tasks = self._rpc, self._replica, self._tasks
        self._handshake = Handshake(membership, rpc, info.plan_fields, self._lineage)
        self._failure_detector = FailureDetector(
            membership, rpc, environment.transport, self._handshake, random
        )
        self._schema_fetcher = SchemaFetcher(membership, rpc)
        self._source = source = TermSource(rules, membership, environment)
        self._readiness = readiness = Readiness(rules.task, membership, replica, min_peers)

        self._gossips = rules.plan.mode == "gossip"
        self._contributor = Contributor(
            membership, replica, source, masker, self._chunk_store, self._link, tasks, environment
        )
        new_summation = partial(Summation, replica, rpc, offload, self._count_bad_term)
        self._leader = Leader(membership, replica, self._chunk_store, tasks, new_summation)
        self._aggregator = Aggregator(membership, replica, readiness, rpc, offload, new_summation)
        self._earlier = saved if replanned else None
        if saved and not replanned:
            replica.hold(saved)

    # Queries

    @property
    def state(self) -> State | None:
        return self._replica.state

    @property
    def me(self) -> Member:
        return self._membership.me

    @property
    def live_members(self) -> list[Member]:
        return self._membership.live

    @property
    def epsilon_spent(self) -> float | None:
        return self._source.budget.epsilon_spent if self._source.budget else None

    @property
    def removed_members(self) -> frozenset[str]:
        return frozenset(self._membership.expelled)

    def view(self) -> View:
        membership, contributor, names = self._membership, self._contributor, self._membership.names()
        elected, me = names[self._aggregator.elected], self._me_among_others()
        gossip = GossipView.of(contributor, elected, names) if self._gossips else None
        return View(
            name=names[self.me.id],
            me=me,
            rules=self._replica.rules,
            state=self.state,
            activity=self._activity(me, self._readiness.verdict()),
            members=member_views(membership, self._replica.position),
            aggregator=None if gossip else elected,
            gossip=gossip,
            problems=self._handshake.problems(),
            concerns=concerns_of(membership, self._replica, self._journal.disclosure, self._link),
            refused_messages=self._refused_messages,
        )

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> bool:
        """Whether the condition came true in time. It is checked whenever the state or the members change."""
        return await self._changed.until(condition, timeout_s)

    # Events

    def learner_loaded(self, shape: Shape) -> None:
        self._replica.shape = shape
        if earlier := self._earlier:
            self._earlier = None
            self._replica.hold(self._replica.rules.replanned(earlier, shape))
        self._changed.notify()

    def learner_prepared(self, learner: Learner, holdings: Holdings, shard_id: str) -> None:
        self._source.offer(learner, holdings, shard_id)

    def rows_withdrawn(self) -> None:
        """Until `learner_prepared`. No version starts meanwhile."""
        self._source.withdraw()

    def rows_withheld(self, reason: str) -> None:
        """Until `rows_withdrawn`. Versions wait for this peer meanwhile."""
        self._source.withhold(reason)

    def ask(self, request: VersionRequest) -> None:
        """For a new version. It has no effect once a run has started for it."""
        self._membership.update_me(request=request)

    def erased(self, erasures: int) -> None:
        self._membership.update_me(erasures=erasures)

    def speaks_for(self, member_ids: tuple[str, ...]) -> None:
        """Its word on erasures counts for these too."""
        self._membership.update_me(speaks_for=member_ids)

    def learner_failed(self, reason: str) -> None:
        self._source.fail(reason)

    def heard_of(self, member_id: str, after_s: float = 0.0) -> None:
        """It is admitted, so it is greeted then, and again whenever it is absent."""
        self._handshake.suggest(member_id, after_s)

    def expect(self, members: int) -> None:
        """No first run starts with fewer that have data."""
        self._membership.update_me(expects=members)

    def rename(self, name: str) -> None:
        self._membership.update_me(name=name)

    def advanced(self, headway: Headway) -> None:
        self._failure_detector.headway = headway

    def needs_a_relay(self, relayed: bool) -> None:
        self._membership.update_me(relayed=relayed)

    def removed(self, member_ids: Iterable[str]) -> None:
        """All of them."""
        if (removed := set(member_ids)) != self._membership.expelled:
            self._membership.expel(removed)
            self._changed.notify()  # of an absent one too

    # Work

    async def run(self) -> None:
        """Until cancelled."""
        tasks = self._tasks
        tasks.start(self._handshake.run(tasks))
        tasks.start(self._failure_detector.run(tasks, lambda: self._aggregator.watched))
        tasks.start(self._schema_fetcher.run(tasks))
        tasks.start(self._replica.follow())
        tasks.start(self._source.recover(lambda: self.state))
        tasks.start(self._keep_up())
        tasks.start(self._aggregator.run())
        await tasks.supervise()

    async def handle(self, envelope: Envelope) -> Envelope:
        message, sender = envelope.message, envelope.sender
        reply: Message
        if isinstance(message, Hello) and message.member.id == sender:
            reply = self._handshake.answer(message)
            self._refused_messages += not reply.others and message.plan != reply.plan
        elif sender == self.me.id or not self._membership.is_live(sender):
            reply = Refused("stranger")
        else:
            self._rpc.note(envelope)
            reply = await self._answer(sender, message)
        self._refused_messages += isinstance(reply, Refused) and reply.kind in COUNTED_REFUSALS
        return self._rpc.envelope(sender, reply)

    async def update_stragglers(self) -> bool:
        """Tell members that hold another state of this one. Whether there were any."""
        behind = [
            one.member for one in member_views(self._membership, self._replica.position) if not one.level
        ]
        await self._replica.survey(behind)
        return bool(behind)

    async def leave(self) -> None:
        await self._failure_detector.leave()

    async def _answer(self, sender: str, message: Message) -> Message:
        match message:
            case Ping() if message.member.id == sender:
                return self._failure_detector.answer(message)
            case AskSchema():
                return self._schema_fetcher.answer(message)
            case Nudge():
                self._replica.reach(sender)
                return Nudge()
            case CatchUp():
                return self._replica.answer(self._membership.entries[sender].position, message)
            case Fetch():
                return self._chunk_store.answer(sender, message)
            case Contribute():
                return await self._contributor.answer(sender, message)
            case Gather() if self._gossips:
                return await self._leader.answer(sender, message)
            case Prepare():
                return await self._contributor.prepare(message)
        return Refused("invalid", f"{type(message).__name__} is no request in this mode")

    def _me_among_others(self) -> Member:
        members = counted(self._replica.rules.task, self.state, self._membership.live)
        return next(member for member in members if member.id == self.me.id)

    def _count_bad_term(self) -> None:
        self._refused_messages += 1

    def _activity(self, me: Member, verdict: Verdict) -> Activity:
        return activity_of(me, self._replica, verdict, self._aggregator.pause, self._aggregator.overdue)

    def _lineage(self) -> Lineage | None:
        return self.state.lineage if self.state else None

    async def _keep_up(self) -> None:
        while True:
            if self.state:
                with suppress(Unable):  # it sits out, and says why
                    self._source.squared_ledger(self.state)
            activity = self._activity(self._me_among_others(), self._readiness.review())
            self._membership.update_me(phase=activity.phase)
            self._chunk_store.sweep()
            await asyncio.sleep(UPKEEP_S)
