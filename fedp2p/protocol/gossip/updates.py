"""This peer's update for each step. A slow learner works in the background, and holds nobody up."""

import asyncio

import numpy as np

from fedp2p.algorithms import recipe
from fedp2p.algorithms.model import Doubles, Floats
from fedp2p.protocol.gossip.exchange import Exchanger
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.state.state import State
from fedp2p.protocol.sums.kinds import Sum, Validation, sum_for
from fedp2p.protocol.sums.source import Portion, TermSource, Unable
from fedp2p.protocol.tasks import TaskSet, abandon, now
from fedp2p.protocol.timing import usual_seconds

SLOW_FACTOR = 3.0  # times the usual pace
SLOW_MARGIN_S = 0.3
CHECK_S = 0.25
MAX_REUSES = 20


async def own_term(source: TermSource, kind: Sum, rows: int = 0, rescoring: bool = False) -> Doubles | Floats:
    """Partners read it, so it carries all of its noise itself. Raises `Unable`."""
    noise = source.budget.noise if source.budget else 0.0
    term = await kind.term(source, Portion(rows=rows, rescoring=rescoring, noise=noise))
    stage = "step" if kind.is_step else "score" if isinstance(kind, Validation) else "solve"
    source.disclose(kind.state.with_progress(stage=stage))
    return term


class LocalUpdates:
    def __init__(
        self,
        membership: Membership,
        replica: Replica,
        source: TermSource,
        exchanger: Exchanger,
        tasks: TaskSet,
    ) -> None:
        self._membership = membership
        self._replica = replica
        self._plan = replica.rules.plan
        self._source = source
        self._exchanger = exchanger
        self._tasks = tasks
        self._job: asyncio.Task[Floats | None] | None = None
        self._began_at = 0.0
        self._last: Floats | None = None
        self._reuses = 0

    def begin(self, state: State, total_rows: int) -> None:
        if self._job is None:
            self._began_at = now()
            self._job = self._tasks.start(self._compute(state, total_rows))
            self._job.add_done_callback(lambda _: self._membership.changed.notify())

    async def take(self) -> Floats | None:
        """The fresh update. If this peer is slow and its partners have moved on, its last gradient
        stands in, so that its rows keep their weight. None if there is nothing to give."""
        job = self._job
        assert job is not None
        while not (job.done() or self._is_left_behind()):
            await self._membership.changed.wait(CHECK_S)
        if job.done():
            self._job, self._last, self._reuses = None, job.result(), 0
            return self._last
        self._reuses += 1
        reusable = not self._replica.rules.strategy.trains_locally and self._reuses <= MAX_REUSES
        return self._last if reusable else None

    def stop(self) -> None:
        if self._job:
            abandon(self._job)

    async def _compute(self, state: State, total_rows: int) -> Floats | None:
        me = self._membership.me
        # Pools weigh each peer by its rows, so rounding its turn biases nothing.
        rows = max(1, round(recipe.rows_per_round(self._plan, total_rows) * me.rows / total_rows))
        if self._replica.rules.strategy.trains_locally:
            rows = me.rows * self._plan.local_epochs
        try:
            term = await own_term(self._source, sum_for(self._replica.rules, state, "step"), rows)
            return (term / me.rows if self._plan.private else term).astype(np.float32, copy=False)
        except Unable:
            return None
        finally:
            self._exchanger.pace_s = now() - self._began_at

    def _is_left_behind(self) -> bool:
        membership, paces = self._membership, self._exchanger.paces
        height = self._replica.position.height
        if not any(membership.entries[member.id].position.height > height for member in membership.others):
            return False
        ours = max(self._exchanger.pace_s, now() - self._began_at)
        timings = [(paces[member.id], member.rows) for member in membership.others if member.id in paces]
        return ours > SLOW_FACTOR * usual_seconds([*timings, (ours, membership.me.rows)]) + SLOW_MARGIN_S
