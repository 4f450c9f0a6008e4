"""This peer's update for each step. A slow learner works in the background, and holds nobody up."""

import asyncio

import numpy as np

from fedp2p import recipe
from fedp2p.model import Floats
from fedp2p.protocol.context import Context
from fedp2p.protocol.gossip.exchange import Exchanger
from fedp2p.protocol.pace import usual_seconds
from fedp2p.protocol.source import Unable
from fedp2p.protocol.state import State
from fedp2p.protocol.waiting import abandon, now

SLOW_FACTOR = 3.0  # times the usual pace
SLOW_MARGIN_S = 0.3
CHECK_S = 0.25
MAX_REUSES = 20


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
        try:
            if context.source.budget:
                total = await context.source.private_gradient(state.model, context.source.budget.noise, 1.0)
                return (total / me.rows).astype(np.float32)
            if context.rules.strategy.trains_locally:
                return await context.source.update(state, me.rows * context.plan.local_epochs)
            # Pools weigh each peer by its rows, so rounding its turn biases nothing.
            share = recipe.rows_per_round(context.plan, total_rows) * me.rows / total_rows
            return await context.source.update(state, max(1, round(share)))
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
