"""One leader's part of a sum: the terms of its group, and the sums of the branches below it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

import numpy as np
from msgspec import structs

from fedp2p.privacy.fixed_point import Integers
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.gossip.groups import branches, depth, members_of, whole_groups
from fedp2p.protocol.gossip.seal import is_sound, seal_size
from fedp2p.protocol.membership.rpc import CALL_ERRORS, Rpc
from fedp2p.protocol.messages import Contribute, Gather, Gathered, Term
from fedp2p.protocol.records import Announcement, Fault, Group
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.calls import Dropout, Hung, add_blob, ask_until_done, together
from fedp2p.protocol.sums.sum import Sum

GARBLED = "the masks did not cancel, so a term was damaged or stale"
LEVEL_SHARE = 0.3  # of a group's time limit, that each level of the tree adds

TermSeconds = dict[str, float]  # that each member in a sum took for its term


class Gathering:
    """In a step of groups, a group that fails is left out. Any other sum needs every term."""

    def __init__(
        self, replica: Replica, rpc: Rpc, request: Gather, kind: Sum, count_bad: Callable[[], None]
    ) -> None:
        self._replica = replica
        self._rpc = rpc
        self._request = request
        self._count_bad = count_bad
        self.announcement = announcement = request.announcement
        dtype = kind.coding(announcement.contributors).dtype
        self.total: Integers = np.zeros(kind.size(announcement.rescoring) + seal_size(dtype), dtype)
        self.seconds: TermSeconds = {}
        self.faults: list[Fault] = []
        self.started_at = now()
        self._awaited: dict[str, None] = {}

    @property
    def awaited(self) -> list[str]:
        return list(self._awaited)

    async def run(self) -> None:
        """Raises `Dropout`, unless the sum is in groups."""
        groups = self._request.groups
        await together(self._add_group(groups[0]), *map(self._add_branch, branches(groups)))

    async def _add_group(self, group: Group) -> None:
        async def collect(total: Integers) -> TermSeconds:
            announcement, seconds = self._announcement_for([group]), TermSeconds()
            await together(*(self._add_term(one, announcement, total, seconds) for one in group))
            return seconds

        if group:
            await self._add(group, self._request.limit_s, collect)

    async def _add_branch(self, groups: Sequence[Group]) -> None:
        limit_s = self._request.limit_s * (1 + LEVEL_SHARE * depth(groups))
        if not await self._add(groups[0][:1], limit_s, lambda total: self._add_sum(groups, total)):
            await together(*map(self._add_branch, branches(groups)))  # they need not share its leader's fate

    async def _add(
        self, asked: Group, limit_s: float, collect: Callable[[Integers], Awaitable[TermSeconds]]
    ) -> bool:
        self._awaited |= dict.fromkeys(asked)
        if not self.announcement.in_groups:
            seconds = await collect(self.total)
            self.seconds |= seconds
            return True
        part = np.zeros_like(self.total)
        try:
            async with asyncio.timeout(limit_s or None):
                seconds = await collect(part)
            if not is_sound(part, self.announcement, len(seconds)):
                self._count_bad()
                raise Dropout(Fault(asked[0], "garbled", GARBLED))
        except TimeoutError:
            late = [one for one in asked if one in self._awaited] or asked[:1]  # the last may just have come
            self.faults += [Fault(one, "late", "its term was late") for one in late]
            return False
        except Dropout as dropout:
            self.faults.append(dropout.fault)
            return False
        finally:
            self._awaited = {one: None for one in self._awaited if one not in asked}
        self.total += part
        self.seconds |= seconds
        return True

    async def _add_term(
        self, member_id: str, announcement: Announcement, total: Integers, seconds: TermSeconds
    ) -> None:
        request = Contribute(announcement, self._replica.commit_for(member_id), self._request.timing)
        try:
            term = await ask_until_done(self._rpc, member_id, request, Term, self._request.patience_s)
            await add_blob(self._rpc, member_id, term.blob, total)
        except (*CALL_ERRORS, Hung) as error:
            raise self._dropout(member_id, error) from error
        seconds[member_id] = term.compute_s
        self._awaited.pop(member_id, None)

    async def _add_sum(self, groups: Sequence[Group], total: Integers) -> TermSeconds:
        leader = groups[0][0]
        request = structs.replace(
            self._request,
            announcement=self._announcement_for(groups),
            groups=tuple(groups),
            commit=self._replica.commit_for(leader),
        )
        try:
            reply = await ask_until_done(self._rpc, leader, request, Gathered, request.patience_s)
            self._check(groups, reply)
            if reply.blob:
                await add_blob(self._rpc, leader, reply.blob, total)
        except (*CALL_ERRORS, Hung) as error:
            raise self._dropout(leader, error) from error
        if reply.faults and not self.announcement.in_groups:
            raise Dropout(reply.faults[0])
        self.faults += reply.faults
        self._awaited.pop(leader, None)
        return reply.seconds

    def _check(self, groups: Sequence[Group], reply: Gathered) -> None:
        members = set(members_of(groups))
        if (
            reply.seconds.keys() != whole_groups(groups, reply.seconds)
            or bool(reply.seconds) != bool(reply.blob)
            or not members.issuperset(fault.id for fault in reply.faults)
            or (reply.seconds.keys() != members and not reply.faults)
        ):
            raise Invalid("its sum does not match its groups")

    def _announcement_for(self, groups: Sequence[Group]) -> Announcement:
        """Masks span its roster. So a sum that is not in groups can't be read before it is whole."""
        announcement, members = self.announcement, set(members_of(groups))
        if not announcement.in_groups:
            return announcement
        return structs.replace(
            announcement, roster=tuple(seat for seat in announcement.roster if seat.id in members)
        )

    def _dropout(self, member_id: str, error: Exception) -> Dropout:
        if isinstance(error, Invalid):
            self._count_bad()
        return Dropout.of(member_id, error)
