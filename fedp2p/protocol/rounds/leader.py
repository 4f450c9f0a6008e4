"""A member's side of leading a group: check the request, add up, and hand the sum up the tree."""

from fedp2p.privacy.fixed_point import as_bytes
from fedp2p.protocol.concurrency import TaskSet, now
from fedp2p.protocol.membership.chunks import ChunkStore
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Gather, Gathered, Refused, Working
from fedp2p.protocol.records import Announcement
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.aggregator import NewSummation
from fedp2p.protocol.rounds.calls import Dropout, Work
from fedp2p.protocol.rounds.groups import members_of
from fedp2p.protocol.sums.kinds import sum_for

VIEW_LAG_S = 1.5  # for news of a member that the aggregator has had first


class Leader:
    def __init__(
        self,
        membership: Membership,
        replica: Replica,
        chunk_store: ChunkStore,
        tasks: TaskSet,
        new_summation: NewSummation,
    ) -> None:
        self._membership = membership
        self._replica = replica
        self._chunk_store = chunk_store
        self._tasks = tasks
        self._new_summation = new_summation
        self._job: Work[Gathered] | None = None
        self._request: Gather | None = None
        self._polls = 0

    async def answer(self, sender: str, request: Gather) -> Gathered | Working | Refused:
        announcement, known = request.announcement, self._request
        if (
            self._job is None
            or not known
            or (known.announcement, known.groups) != (announcement, request.groups)
        ):
            if refusal := self._refusal(request):
                return refusal
            self._replica.reach(sender, request.commit)
            if self._job:
                self._job.task.cancel()
                self._chunk_store.remove(_key(self._job.announcement))
            self._request = request
            self._job = Work(announcement, sender, self._tasks.start(self._work(request)), now())
        reply = await self._job.reply()
        # Once it holds the announced state, it watches its own members' progress.
        self._polls += self._replica.position == announcement.parent
        return reply or Working(self._polls + self._replica.ticks)

    def _refusal(self, request: Gather) -> Refused | None:
        announcement, groups = request.announcement, request.groups
        members = members_of(groups)
        seated = {seat.id for seat in announcement.roster}
        if not all(groups) or groups[0][0] != self._membership.me.id:
            return Refused("invalid", "this peer does not lead those groups")
        if len(set(members)) != len(members) or not seated.issuperset(members):
            return Refused("invalid", "the groups do not match the roster")
        if announcement.parent < self._replica.position or (self._job and self._job.outdates(announcement)):
            return Refused("stale", "that attempt is over")
        return None

    async def _work(self, request: Gather) -> Gathered | Refused:
        announcement, membership, replica = request.announcement, self._membership, self._replica
        await membership.changed.until(lambda: replica.position >= announcement.parent)
        if not announcement.in_groups:  # such a sum is costly to repeat
            members = members_of(request.groups)
            await membership.changed.until(lambda: all(map(membership.is_live, members)), VIEW_LAG_S)
        state = replica.state
        if state is None or state.position != announcement.parent or state.done:
            return Refused("stale", "this peer holds a newer state")
        kind = sum_for(replica.rules, state, alone=announcement.alone)
        summation = self._new_summation(request, kind)
        try:
            await summation.run()
        except Dropout as dropout:
            return Gathered(None, {}, (dropout.fault,))
        pieces = [as_bytes(summation.totals)]
        blob = self._chunk_store.put(_key(announcement), pieces) if summation.seconds else None
        return Gathered(blob, summation.seconds, tuple(summation.faults))


def _key(announcement: Announcement) -> str:
    return f"sum {announcement.aggregator[:16]} {announcement.attempt}"
