"""Decides whether this member serves a new version, and drops the versions that it need not keep."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from fedp2p.config.plan import CLASSIFIER_TASKS
from fedp2p.errors import Failure
from fedp2p.protocol.concurrency import Signal
from fedp2p.protocol.environment import Offload
from fedp2p.protocol.node import Node
from fedp2p.protocol.state.losses import unasked_loss
from fedp2p.storage.records import Serving
from fedp2p.storage.versions import DEFAULT_KEPT, Version, VersionStore
from fedp2p.tasks.choice import built_in_task

log = logging.getLogger(__name__)

RETRY_S = 5.0
Promote = Literal["auto", "manual"]
Trial = Callable[[Version, Version], Awaitable[str]]  # how the second is worse on this member's rows, or ""


@dataclass(frozen=True)
class Policy:
    promote: Promote = "auto"
    keep: int = DEFAULT_KEPT


class Promoter:
    """Each step is decided from the store alone, so after a crash the same steps follow."""

    def __init__(
        self,
        node: Node,
        store: VersionStore,
        policy: Policy,
        trial: Trial,
        is_saved: Callable[[], bool],
        offload: Offload,
        changed: Signal,
        unfitted: Callable[[], list[str]] = list,
    ) -> None:
        """`unfitted` gives the versions that still wait for this member's own heads."""
        self._unfitted = unfitted
        self.problem = ""
        self._node = node
        self._store = store
        self._policy = policy
        self._trial = trial
        self._is_saved = is_saved
        self._offload = offload
        self._changed = changed
        self._settled_at: object = None

    async def run(self) -> None:
        while True:
            await self._changed.until(lambda: self._moment() != self._settled_at)
            moment = self._moment()
            try:
                await self._settle()
            except Failure as failure:
                if str(failure) != self.problem:
                    log.error("%s", failure)
                self.problem = str(failure)
            else:
                self.problem, self._settled_at = "", moment
            self._changed.notify()
            if self.problem:
                await asyncio.sleep(RETRY_S)

    def _moment(self) -> object:
        state = self._node.state
        finished = state and state.is_version and self._is_saved() and state.position
        erasures = state and (state.origin.id, state.heritage.erasures)
        return self._store.stamp(), finished, erasures, self._node.removed_members, self._unfitted()

    async def _settle(self) -> None:
        store = self._store
        records, choice = store.records(), store.serving()
        if records and (choice.reviewed != records[-1].version or choice.for_a_loss) and not self._unfitted():
            await self._review(choice, records[-1].version)
        # A checkpoint from before the erasure holds an old model until the new one is saved over it.
        state = self._node.state if self._is_saved() else None
        await self._offload(lambda: store.tidy(self._policy.keep))
        if state and state.is_version:
            self._node.erased(store.erasures_done(state.origin, state.heritage.erasures))

    async def _review(self, choice: Serving, newest: str) -> None:
        store, objection, loss = self._store, "", ""
        if choice.version == newest:
            pass
        elif choice.pinned:
            objection = "this member's user has pinned another"
        elif self._policy.promote == "manual":
            objection = "--promote manual leaves that to this member's user"
        else:
            served, new = await self._offload(lambda: (store.open(), store.open(newest)))
            assert served is not None and new is not None
            if served.record.hash != new.record.hash or (served.own and not new.own):
                loss = self._loss(served, new)
                objection = "; ".join(filter(None, [loss, _worse_as_recorded(served, new)]))
                if not objection and (scores := await self._trial(served, new)):
                    objection = f"it is clearly worse than {served.name} on this member's own rows: {scores}"
        await self._offload(lambda: store.review(choice.version, newest, objection, bool(loss)))

    def _loss(self, served: Version, new: Version) -> str:
        if served.record.federation_id != new.record.federation_id:
            return ""  # the user has left the other one
        before, after = served.checkpoint.state, new.checkpoint.state
        loss = unasked_loss(before, after, built_in_task(new.provenance.plan), self._node.removed_members)
        return loss and f"{loss}, and nobody asked for that"


def _worse_as_recorded(served: Version, new: Version) -> str:
    before, after = served.record.metrics, new.record.metrics
    is_ours = served.record.federation_id == new.record.federation_id
    tasks = {version.provenance.plan.task for version in (served, new)}
    is_alike = len(tasks) == 1 or tasks.issubset(CLASSIFIER_TASKS)  # or losses don't compare
    if not (is_ours and is_alike and before and after):
        return ""
    scores = built_in_task(new.provenance.plan).worse_version(before, after)
    return scores and f"it is clearly worse than {served.name} on the federation's rows: {scores}"
