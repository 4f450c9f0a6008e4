"""This peer's update for each step. A slow learner works in the background, and holds nobody up."""

import asyncio

import numpy as np

from fedp2p import recipe
from fedp2p.model import Doubles, Floats
from fedp2p.protocol.context import Context
from fedp2p.protocol.gossip.exchange import Exchanger
from fedp2p.protocol.pace import usual_seconds
from fedp2p.protocol.state import State
from fedp2p.protocol.sums.kinds import Sum, sum_for
from fedp2p.protocol.sums.source import Portion, Unable
from fedp2p.protocol.waiting import abandon, now

SLOW_FACTOR = 3.0  # times the usual pace
SLOW_MARGIN_S = 0.3
CHECK_S = 0.25
MAX_REUSES = 20


async def own_term(context: Context, kind: Sum, rows: int = 0, rescoring: bool = False) -> Doubles | Floats:
    """Partners read it, so it carries all of its noise itself. Raises `Unable`."""
    offer = context.table.me.offer
    portion = Portion(rows=rows, rescoring=rescoring, noise=offer.noise if offer else 0.0)
    term = await kind.term(context.source, portion)
    context.source.disclose(None)
    return term


class Feed:
    def __init__(self, context: Context, exchanger: Exchanger) -> None:
        self._context = context
        self._exchanger = exchanger
        self._job: asyncio.Task[Floats | None] | None = None
        self._began_at = 0.0
        self._last: Floats | None = None
        self._reuses = 0

    def begin(self, state: State, total_rows: int) -> None:
        if self._job is None:
            self._began_at = now()
            self._job = self._context.errands.start(self._compute(state, total_rows))
            self._job.add_done_callback(lambda _: self._context.changed.notify())

    async def take(self) -> Floats | None:
        """The fresh update. If this peer is slow and its partners have moved on, its last gradient
        stands in, so that its rows keep their weight. None if there is nothing to give."""
        job = self._job
        assert job is not None
        while not (job.done() or self._is_left_behind()):
            await self._context.changed.wait(CHECK_S)
        if job.done():
            self._job, self._last, self._reuses = None, job.result(), 0
            return self._last
        self._reuses += 1
        reusable = not self._context.rules.strategy.trains_locally and self._reuses <= MAX_REUSES
        return self._last if reusable else None

    def stop(self) -> None:
        if self._job:
            abandon(self._job)

    async def _compute(self, state: State, total_rows: int) -> Floats | None:
        context, me = self._context, self._context.table.me
        # Pools weigh each peer by its rows, so rounding its turn biases nothing.
        rows = max(1, round(recipe.rows_per_round(context.plan, total_rows) * me.rows / total_rows))
        if context.rules.strategy.trains_locally:
            rows = me.rows * context.plan.local_epochs
        try:
            term = await own_term(context, sum_for(context.rules, state, "step"), rows)
            return (term / me.rows if context.plan.private else term).astype(np.float32, copy=False)
        except Unable:
            return None
        finally:
            self._exchanger.pace_s = now() - self._began_at

    def _is_left_behind(self) -> bool:
        table, paces = self._context.table, self._exchanger.paces
        height = self._context.chain.position.height
        if not any(table.entries[member.id].position.height > height for member in table.others):
            return False
        ours = max(self._exchanger.pace_s, now() - self._began_at)
        timings = [(paces[member.id], member.rows) for member in table.others if member.id in paces]
        return ours > SLOW_FACTOR * usual_seconds([*timings, (ours, table.me.rows)]) + SLOW_MARGIN_S
