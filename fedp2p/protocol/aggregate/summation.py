"""One sum across the federation. It has every term of the roster, or it is thrown away."""

import asyncio

import numpy as np

from fedp2p.protocol.aggregate.bench import Bench
from fedp2p.protocol.context import Context
from fedp2p.protocol.fixed_point import Integers
from fedp2p.protocol.membership.courier import CALL_ERRORS
from fedp2p.protocol.messages import Contribute, Term, Working
from fedp2p.protocol.parcels import chunks
from fedp2p.protocol.records import Announcement, Timing
from fedp2p.protocol.surroundings import Invalid
from fedp2p.protocol.waiting import abandon, now


class Hung(Exception):
    """A member answers, but its work does not move."""


class Dropout(Exception):
    def __init__(self, member_id: str, cause: Exception) -> None:
        super().__init__(str(cause))
        self.member_id = member_id
        self.cause = cause


class Summation:
    def __init__(
        self, context: Context, bench: Bench, announcement: Announcement, dtype: np.dtype, size: int
    ) -> None:
        self._context = context
        self._bench = bench
        self.announcement = announcement
        # Chunks are added as they arrive. Only robust rules need a row for each member.
        self._separate = context.plan.robust != "off"
        self.totals: Integers = np.zeros((len(announcement.roster) if self._separate else 1, size), dtype)
        self.seconds: dict[str, float] = {}  # of the members that have finished
        self.started_at = now()
        self._compute_s = 0.0

    @property
    def timing(self) -> Timing:
        """Once it is whole. All that the slowest learner does not explain is put down to the network."""
        return Timing(self._compute_s, max(0.0, max(self.seconds.values()) - self._compute_s))

    async def run(self, last_timing: Timing | None) -> None:
        """Raises `Dropout`."""
        tasks = [
            asyncio.create_task(
                self._collect(seat.id, self.totals[row if self._separate else 0], last_timing)
            )
            for row, seat in enumerate(self.announcement.roster)
        ]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                abandon(task)

    async def _collect(self, member_id: str, total: Integers, last_timing: Timing | None) -> None:
        try:
            term = await self._await_term(member_id, last_timing)
            parcel, self._compute_s = term.parcel, max(self._compute_s, term.compute_s)
            if parcel.size != total.nbytes:
                raise Invalid("its term has the wrong length")
            async for offset, chunk in chunks(self._context.courier, member_id, parcel):
                start = offset // total.itemsize
                total[start : start + chunk.size // total.itemsize] += chunk.view(total.dtype)
        except (*CALL_ERRORS, Hung) as error:
            raise Dropout(member_id, error) from error
        self.seconds[member_id] = now() - self.started_at

    async def _await_term(self, member_id: str, last_timing: Timing | None) -> Term:
        context = self._context
        entry = context.table.entries.get(member_id)
        behind = entry and entry.position != self.announcement.parent
        request = Contribute(self.announcement, context.chain.last_commit() if behind else None, last_timing)
        ticks, moved_at = None, now()
        while isinstance(reply := await context.courier.ask(member_id, request, Term, Working), Working):
            if reply.ticks != ticks:
                ticks, moved_at = reply.ticks, now()
            elif now() - moved_at > self._bench.patience_s(member_id):
                raise Hung("its work has stopped moving")
            request = Contribute(self.announcement)
        assert isinstance(reply, Term)
        return reply
