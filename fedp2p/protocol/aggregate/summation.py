"""One sum across the federation. It has every term of the roster, or it is thrown away."""

import asyncio

import numpy as np

from fedp2p.algorithms.fixed_point import Integers
from fedp2p.protocol.aggregate.backoff import Backoff
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.membership.chunks import chunks
from fedp2p.protocol.membership.rpc import CALL_ERRORS, Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Contribute, Term, Working
from fedp2p.protocol.records import Announcement, Timing
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.tasks import abandon, now


class Hung(Exception):
    """A member answers, but its work does not move."""


class Dropout(Exception):
    def __init__(self, member_id: str, cause: Exception) -> None:
        super().__init__(str(cause))
        self.member_id = member_id
        self.cause = cause


class Summation:
    def __init__(
        self,
        membership: Membership,
        replica: Replica,
        rpc: Rpc,
        backoff: Backoff,
        announcement: Announcement,
        dtype: np.dtype,
        size: int,
    ) -> None:
        self._membership = membership
        self._replica = replica
        self._plan = replica.rules.plan
        self._rpc = rpc
        self._backoff = backoff
        self.announcement = announcement
        # Chunks are added as they arrive. Only robust rules need a row for each member.
        self._separate = self._plan.robust != "off"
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
            blob, self._compute_s = term.blob, max(self._compute_s, term.compute_s)
            if blob.size != total.nbytes:
                raise Invalid("its term has the wrong length")
            async for offset, chunk in chunks(self._rpc, member_id, blob):
                start = offset // total.itemsize
                total[start : start + chunk.size // total.itemsize] += chunk.view(total.dtype)
        except (*CALL_ERRORS, Hung) as error:
            raise Dropout(member_id, error) from error
        self.seconds[member_id] = now() - self.started_at

    async def _await_term(self, member_id: str, last_timing: Timing | None) -> Term:
        entry = self._membership.entries.get(member_id)
        behind = entry and entry.position != self.announcement.parent
        request = Contribute(self.announcement, self._replica.last_commit() if behind else None, last_timing)
        ticks, moved_at = None, now()
        while isinstance(reply := await self._rpc.ask(member_id, request, Term, Working), Working):
            if reply.ticks != ticks:
                ticks, moved_at = reply.ticks, now()
            elif now() - moved_at > self._backoff.patience_s(member_id):
                raise Hung("its work has stopped moving")
            request = Contribute(self.announcement)
        assert isinstance(reply, Term)
        return reply
