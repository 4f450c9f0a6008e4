"""Holds this peer's state, and keeps it level with the best that any live member has."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from fedp2p.model import Shape
from fedp2p.privacy.fixed_point import Bytes
from fedp2p.protocol.concurrency import TaskSet, now
from fedp2p.protocol.environment import Environment, Invalid
from fedp2p.protocol.events import Adopted, Linked
from fedp2p.protocol.membership.chunks import ChunkStore, chunks
from fedp2p.protocol.membership.identity import are_strangers
from fedp2p.protocol.membership.rpc import CALL_ERRORS, Rpc
from fedp2p.protocol.membership.table import Entry, Membership
from fedp2p.protocol.messages import CatchUp, Commit, Nudge, Refused, Snapshot
from fedp2p.protocol.records import Blob, Member, Origin, Outcome, Position
from fedp2p.protocol.state import snapshot
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.state.transitions import Rules, charged, failed
from fedp2p.protocol.sums.kinds import kinds_for, sum_for

log = logging.getLogger(__name__)

LOG_LINKS = 16
LOG_BYTES = 8 * 2**20  # the newest link is kept whatever its size
GRACE_S = 2.0  # for a result that is probably on its way with the next announcement
DISTRUST_S = 5.0


@dataclass(frozen=True, eq=False)
class _Logged:
    outcome: Outcome
    payload: Bytes
    hash: str


def outranks(theirs: Position, ours: Position) -> bool:
    """The fork rule."""
    return theirs > ours


def next_state(rules: Rules, parent: State | None, outcome: Outcome, payload: Bytes, shape: Shape) -> State:
    """The same bits on every member. Raises `Invalid` if the outcome doesn't fit its parent."""
    participants = outcome.participants.spelt_out(parent.attendance.turns if parent else ())
    if outcome.link == "start":
        if outcome.opening is None or not participants.rows or not _is_fit(rules, outcome.opening.schema):
            raise Invalid("a run can't start with that")
        state = rules.started(parent, shape, outcome.opening, participants)
    elif parent is None or parent.done or not participants.rows:
        raise Invalid("no run is under way")
    elif outcome.link == "sum":
        kind = sum_for(rules, parent, partial=outcome.partial, shard_ids=participants.shard_ids)
        state = rules.paced(
            kind.applied(structs.replace(outcome, participants=participants), payload), outcome.accumulation
        )
        state = charged(state, participants) if rules.plan.private else state
    elif outcome.link == "skip":
        state = sum_for(rules, parent).skipped(participants)
    elif outcome.link == "finish":
        state = rules.cut_short(parent, outcome.tried_by)
    else:
        state = failed(parent, outcome.cause or "no cause was given", outcome.tried_by)
    position = Position(state.position.run, outcome.parent.height + 1, short_hash(outcome, state.model_hash))
    pace = outcome.pace or state.progress.pace
    progress = replace(state.progress, position=position, aggregator=outcome.aggregator, pace=pace)
    return replace(state, progress=progress)


def _is_fit(rules: Rules, schema: tuple[str, ...]) -> bool:
    return len(set(schema)) == len(schema) and not rules.task.objection(schema, (), ())


class Replica:
    def __init__(
        self,
        rules: Rules,
        membership: Membership,
        rpc: Rpc,
        chunk_store: ChunkStore,
        tasks: TaskSet,
        environment: Environment,
        on_finished: Callable[[State], None],
    ) -> None:
        self.state: State | None = None
        self.shape: Shape | None = None  # known once the learner has loaded, or from a checkpoint
        self._fetching_since: float | None = None
        self.moved_at = now()
        self.has_grown = False  # by a link, since this peer started
        self._on_finished = on_finished
        self._nudging: set[str] = set()
        self.rules = rules
        self._membership = membership
        self._rpc = rpc
        self._chunk_store = chunk_store
        self._changed = membership.changed
        self._tasks = tasks
        self._offload = environment.offload
        self._observer = environment.observer
        self._log: dict[Position, _Logged] = {}  # by parent
        self._delivered: tuple[str, Commit] | None = None
        self._wanted = Position()
        self._distrusted: dict[str, float] = {}
        self._revision = 0

    @property
    def ticks(self) -> int:
        """It grows while a state is on its way, however slowly. A transfer that stalls ends by itself."""
        return 0 if self._fetching_since is None else int(now() - self._fetching_since)

    @property
    def position(self) -> Position:
        return self.state.position if self.state else Position()

    def hold(self, state: State) -> None:
        self.state, self.shape = state, state.shape
        self._revision, self.moved_at = self._revision + 1, now()
        self._membership.update_me(origin=state.origin)
        if state.is_version:
            self._on_finished(state)
        self._changed.notify()

    def ahead(self) -> Entry | None:
        """The live member with the best state, if that is better than this peer's."""
        better = [
            entry
            for member_id, entry in self._membership.entries.items()
            if entry.alive
            and self._is_better(entry.member.origin, entry.position)
            and self._distrusted.get(member_id, 0) <= now()
        ]
        return max(better, key=lambda entry: entry.position, default=None)

    async def extend(self, outcome: Outcome, payload: Bytes, expected_hash: str | None = None) -> None:
        """Add a link, unless the state has moved on meanwhile. Raises `Invalid`."""
        parent, shape = self.state, self.shape
        if outcome.parent != self.position or shape is None:
            return
        state = await self._offload(lambda: next_state(self.rules, parent, outcome, payload, shape))
        if expected_hash not in (None, state.position.hash):
            raise Invalid("its result has another hash than the one computed here")
        if self.state is parent:
            self._log[outcome.parent] = _Logged(outcome, payload, state.position.hash)
            while len(self._log) > 1 and (
                len(self._log) > LOG_LINKS
                or sum(link.payload.size for link in self._log.values()) > LOG_BYTES
            ):
                del self._log[next(iter(self._log))]
            self.has_grown = True
            self._observer(Linked(outcome, payload, state))
            self.hold(state)

    def commit_after(self, position: Position) -> Commit | None:
        link = self._log.get(position)
        return (
            Commit(link.outcome, self._chunk_store.put(link.hash, [link.payload]), link.hash)
            if link
            else None
        )

    def commit_for(self, member_id: str) -> Commit | None:
        """The last link, unless that member is known to have it."""
        entry = self._membership.entries.get(member_id)
        behind = entry and entry.position != self.position
        return self.commit_after(next(reversed(self._log))) if behind and self._log else None

    def reach(self, sender: str, commit: Commit | None = None) -> None:
        """A member wants this peer where that member is, and may have sent the link that leads there."""
        if commit and commit.outcome.parent == self.position:
            self._delivered = sender, commit
        elif entry := self._membership.entries.get(sender):
            self._wanted = entry.position
        self._changed.notify()

    def answer(self, position: Position, request: CatchUp) -> Commit | Snapshot | Refused:
        if self.state is None:
            return Refused("unable", "this peer has no state yet")
        commit = None if request.whole else self.commit_after(position)
        key = f"state {self._membership.me.boot} {self._revision}"
        return commit or Snapshot(self._chunk_store.put(key, snapshot.encode(self.state)))

    def nudge(self, members: Iterable[Member]) -> None:
        """Tell members, in the background, that there is a newer state to fetch."""
        for member in members:
            if member.id not in self._nudging and member.id != self._membership.me.id:
                self._nudging.add(member.id)
                self._tasks.start(self._nudge_until_current(member.id))

    async def survey(self, members: Iterable[Member]) -> None:
        """Learn where these members stand, or that they are gone."""
        await asyncio.gather(*(self._ask_position(member.id) for member in members))

    async def follow(self) -> None:
        while True:
            await self._changed.until(lambda: self.shape and (self._delivered or self.ahead()), DISTRUST_S)
            if self._result_is_on_its_way():
                await self._changed.until(
                    lambda: self._delivered or not self._result_is_on_its_way(), GRACE_S
                )
            delivered, self._delivered = self._delivered, None
            entry = self.ahead()
            source = delivered[0] if delivered else entry.member.id if entry else None
            if source is None or self.shape is None:
                continue
            self._fetching_since = now()
            try:
                await self._catch_up(source, delivered[1] if delivered else None)
            except CALL_ERRORS as error:
                log.warning("could not take the newer state of a member: %s", error)
                self._distrusted = {key: until for key, until in self._distrusted.items() if until > now()}
                self._distrusted[source] = now() + DISTRUST_S
                self._changed.notify()
            self._fetching_since = None
            await asyncio.sleep(0)

    async def _nudge_until_current(self, member_id: str) -> None:
        try:
            told = None
            while told != self.position.hash:
                told = self.position.hash
                await self._ask_position(member_id)
        finally:
            self._nudging.discard(member_id)

    async def _ask_position(self, member_id: str) -> None:
        try:
            await self._rpc.ask(member_id, Nudge(), Nudge)
        except CALL_ERRORS:
            self._membership.doubt(member_id)

    def _is_better(self, origin: Origin | None, position: Position) -> bool:
        """Of two federations that merge, one with a finished model is never the one to give way."""
        ours = self._membership.me.origin
        if ours and origin and ours.id != origin.id and ours.finished != origin.finished:
            return origin.finished and position != Position()
        return outranks(position, self.position)

    def _result_is_on_its_way(self) -> bool:
        entry = self.ahead()
        aggregator = self.state.progress.aggregator if self.state else None
        if entry is None or aggregator == self._membership.me.id or not self._membership.is_live(aggregator):
            return False
        return entry.position.height == self.position.height + 1 and self._wanted <= self.position

    async def _catch_up(self, source: str, commit: Commit | None) -> None:
        asked_at = self.position
        reply = commit or await self._rpc.ask(source, CatchUp(), Commit, Snapshot)
        if isinstance(reply, Commit):
            if reply.outcome.parent != self.position:
                if commit is None and self.position == asked_at:
                    raise Invalid("its result follows no state that was asked about")
                return None
            try:
                return await self.extend(
                    reply.outcome, await self._receive(source, reply.payload), reply.hash
                )
            except Invalid as error:
                log.warning("fetching the whole state, as %s", error)
                reply = await self._rpc.ask(source, CatchUp(whole=True), Snapshot)
        assert isinstance(reply, Snapshot)
        data = await self._receive(source, reply.state)
        state = await self._offload(lambda: snapshot.decode(data, self.rules.task))
        if state.shape != self.shape:
            raise Invalid("its model has another shape")
        known_stage = state.done or state.progress.stage in kinds_for(self.rules)
        if not (known_stage and await self._offload(lambda: self.rules.can_go_on_from(state))):
            raise Invalid("its state does not fit the strategy")
        if are_strangers(self.state.lineage if self.state else None, state.lineage):
            self._membership.disown(source)
            raise Invalid("it is another federation's")
        if self._is_better(state.origin, state.position):
            self._log.clear()
            self._observer(Adopted(state))
            self.hold(state)
        elif (entry := self.ahead()) and entry.member.id == source:
            raise Invalid("its state is not the one that it claims")
        return None

    async def _receive(self, source: str, blob: Blob) -> Bytes:
        assert self.shape is not None
        if blob.size > snapshot.largest_snapshot(self.rules.task, self.shape):
            raise Invalid("it is larger than any state of this plan")
        data = np.empty(blob.size, np.uint8)
        async for offset, chunk in chunks(self._rpc, source, blob):
            data[offset : offset + chunk.size] = chunk
        return data
