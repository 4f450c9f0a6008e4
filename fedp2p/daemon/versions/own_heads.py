"""Has the learner fit this member's own heads on each new version, before that is served."""

import asyncio
import logging
from collections.abc import Callable

import msgspec
from msgspec import structs

from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.errors import Failure
from fedp2p.protocol.concurrency import Signal
from fedp2p.protocol.node import Node
from fedp2p.serving.own import own_heads
from fedp2p.storage.versions import Version, VersionStore, name_of
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.own.records import Company

log = logging.getLogger(__name__)

RESTART_S = 1.0  # for the supervisor to notice that the learner has died
RETRY_S = 60.0


class HeadFitter:
    """A version's heads are fitted once, so a rollback brings back the old ones.

    Rows that go into no run start no new version when they change. Then the newest one's are fitted again.
    """

    def __init__(
        self,
        node: Node,
        store: VersionStore,
        supervisor: LearnerSupervisor,
        can_read: Callable[[Version], bool],
        is_wanted: bool,
        changed: Signal,
    ) -> None:
        self.problem = ""
        self.fitted = 0  # times
        self._node = node
        self._store = store
        self._supervisor = supervisor
        self._can_read = can_read
        self._is_wanted = is_wanted
        self._changed = changed
        self._passed_over: set[str] = set()  # for good
        self._failed: set[str] = set()
        self._died_on: set[str] = set()
        self._stamp: object = None
        self._fitted_on: dict[str, str | None] = {}  # the shard id, for the newest and the served version

    @property
    def due(self) -> list[str]:
        """The versions that wait for their heads."""
        return [name for name in self._lacking() if name not in self._failed]

    async def run(self) -> None:
        while True:
            if await self._changed.until(lambda: self._is_ready() and self.due, RETRY_S):
                names = self.due
            else:
                names = self._lacking() if self._is_ready() else []
            for name in names[:1]:
                await self._fit_while_current(name)
                self._changed.notify()

    def _is_ready(self) -> bool:
        return self._supervisor.prepared and bool(self._node.me.shard_id)

    def _lacking(self) -> list[str]:
        me = self._node.me
        if not me.has_data or me.excuse == "unconfirmed":
            return []
        if (stamp := self._store.stamp()) != self._stamp:
            try:
                names = [*(one.version for one in self._store.kept()[-1:]), self._store.serving().version]
            except Failure:  # the promoter reports it
                return []
            heads = {name: own_heads(self._store.own(name)) for name in names if name}
            self._stamp, self._fitted_on = (
                stamp,
                {name: one.shard_id if one else None for name, one in heads.items()},
            )
        return [
            name
            for name, shard_id in self._fitted_on.items()
            if name not in self._passed_over
            and (shard_id is None or (me.shard_id not in ("", shard_id) and self._stays_the_newest(name)))
        ]

    def _stays_the_newest(self, name: str) -> bool:
        """By the node, whose version reaches the store only later."""
        state = self._node.state
        return bool(
            state and state.is_version and name_of(state) == name and self._node.view().activity.is_at_rest
        )

    async def _fit_while_current(self, name: str) -> None:
        supervisor, rows = self._supervisor, self._supervisor.rows
        await self._changed.run_unless(
            self._fit(name), lambda: not supervisor.prepared or supervisor.rows is not rows
        )

    async def _fit(self, name: str) -> None:
        process, node, shard_id = self._supervisor.process, self._node, self._node.me.shard_id
        try:
            version = await asyncio.to_thread(self._store.open, name)
            if not (version and isinstance(version.model, Classifier) and self._can_read(version)):
                self._passed_over.add(name)
                return None
            company = Company.of(version.checkpoint.state, node.me, node.live_members)
            heads = await process.ask(ClassifierCalls.fit_own, version.model, company, self._is_wanted)
            own = msgspec.msgpack.encode(structs.replace(heads, shard_id=shard_id))
            await asyncio.to_thread(self._store.keep_own, name, own)
        except Failure as failure:
            if not process.alive and name not in self._died_on:  # but a second time may be its doing
                self._died_on.add(name)
                return await asyncio.sleep(RESTART_S)
            problem = f"this member's own head for version {name} could not be fitted: {failure}"
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
            self._failed.add(name)
        else:
            self.problem, self.fitted = "", self.fitted + 1
            self._failed.discard(name)
