"""One sum across the federation. It has every term of the roster, or it is thrown away."""

import numpy as np

from fedp2p.privacy.fixed_point import Integers
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.membership.rpc import CALL_ERRORS, Rpc
from fedp2p.protocol.messages import Contribute, Term
from fedp2p.protocol.records import Announcement, Timing
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.backoff import Backoff
from fedp2p.protocol.rounds.calls import Dropout, Hung, add_blob, ask_until_done, together


class Summation:
    def __init__(
        self,
        replica: Replica,
        rpc: Rpc,
        backoff: Backoff,
        announcement: Announcement,
        dtype: np.dtype,
        size: int,
    ) -> None:
        self._replica = replica
        self._rpc = rpc
        self._backoff = backoff
        self.announcement = announcement
        self._separate = replica.rules.plan.robust != "off"  # only robust rules need a row for each member
        self.totals: Integers = np.zeros((len(announcement.roster) if self._separate else 1, size), dtype)
        self.seconds: dict[str, float] = {}  # of the members that have finished
        self.started_at = now()
        self._compute_s = 0.0

    @property
    def awaited(self) -> list[str]:
        return [seat.id for seat in self.announcement.roster if seat.id not in self.seconds]

    @property
    def timing(self) -> Timing:
        """Once it is whole. All that the slowest learner does not explain is put down to the network."""
        return Timing(self._compute_s, max(0.0, max(self.seconds.values()) - self._compute_s))

    async def run(self, last_timing: Timing | None) -> None:
        """Raises `Dropout`."""
        await together(
            *(
                self._collect(seat.id, self.totals[row if self._separate else 0], last_timing)
                for row, seat in enumerate(self.announcement.roster)
            )
        )

    async def _collect(self, member_id: str, total: Integers, last_timing: Timing | None) -> None:
        request = Contribute(self.announcement, self._replica.commit_for(member_id), last_timing)
        try:
            term = await ask_until_done(
                self._rpc, member_id, request, Term, self._backoff.patience_s(member_id)
            )
            await add_blob(self._rpc, member_id, term.blob, total)
        except (*CALL_ERRORS, Hung) as error:
            raise Dropout.of(member_id, error) from error
        self._compute_s = max(self._compute_s, term.compute_s)
        self.seconds[member_id] = now() - self.started_at
