"""The aggregator collects every term itself, and stays in office until it fails."""

from fedp2p.privacy.fixed_point import Integers
from fedp2p.protocol.aggregate.summation import Summation
from fedp2p.protocol.environment import Offload
from fedp2p.protocol.membership.rpc import Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.readiness import Readiness
from fedp2p.protocol.records import Announcement, Member, Outcome, Timing
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.office import Office, outcome_of
from fedp2p.protocol.sums.sum import Sum
from fedp2p.protocol.timing import paced


class Aggregator(Office):
    def __init__(
        self, membership: Membership, replica: Replica, readiness: Readiness, rpc: Rpc, offload: Offload
    ) -> None:
        super().__init__(membership, replica, readiness, rpc, offload)
        self._timing: Timing | None = None  # of the last step, until the members have been told
        self._timings: tuple[Timing, ...] = ()

    async def _sum(
        self, kind: Sum, announcement: Announcement, members: list[Member]
    ) -> tuple[Outcome, Integers]:
        self._tell_all_but(announcement.roster)
        layout = kind.coding(announcement.contributors).dtype, kind.size(announcement.rescoring)
        self._under_way = summation = Summation(
            self._replica, self._rpc, self._backoff, announcement, *layout
        )
        last_timing, self._timing = self._timing, None
        await summation.run(last_timing)
        accumulation = kind.state.progress.accumulation
        if kind.is_step:
            accumulation, self._timings = paced(self._timings, summation.timing, accumulation, members)
            self._backoff.finished(announcement.roster, summation.seconds)
            self._timing = summation.timing
        return outcome_of(kind, announcement, members, accumulation), summation.totals
