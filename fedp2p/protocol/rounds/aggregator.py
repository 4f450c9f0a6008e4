"""The aggregator announces a sum, adds it up, and adds the result to the chain.

In aggregate mode it asks all members itself, as one group, and stays until it fails. In gossip mode it asks
its own group and the leaders of a few others, and names the aggregator of the next sum.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from fedp2p.privacy.cover import covers
from fedp2p.privacy.fixed_point import Integers
from fedp2p.protocol.concurrency import abandon, now, together
from fedp2p.protocol.environment import Invalid, Offload
from fedp2p.protocol.membership.chunks import chunks
from fedp2p.protocol.membership.rpc import CALL_ERRORS, Rpc
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Contribute, Gather, Gathered, Prepare, Prepared, Term
from fedp2p.protocol.readiness import Fail, Finish, Readiness, Start, Train, Wait, elect, lacking
from fedp2p.protocol.records import (
    MAX_SENTENCE_CHARS,
    Announcement,
    Blob,
    Fault,
    Group,
    LinkKind,
    Member,
    Opening,
    Outcome,
    Pace,
    Participants,
    Position,
    Seat,
)
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds import pace
from fedp2p.protocol.rounds.backoff import Backoff
from fedp2p.protocol.rounds.calls import Dropout, Hung, ask_until_done
from fedp2p.protocol.rounds.groups import Deal, branches, deal_for, depth, members_of, whole_groups
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.succession import tickets
from fedp2p.protocol.sums.kinds import Sum, checksum_size, is_sound, sum_for
from fedp2p.protocol.sums.roster import is_covered

log = logging.getLogger(__name__)

IDLE_S = 0.5
NO_PAYLOAD = np.zeros(0, np.uint8)
OVERDUE_S = 3.0
STILL_MARGIN_S = 0.5  # beyond a usual step
TRIES_OF_AN_UNUSABLE_SUM = 3
LEVEL_SHARE = 0.3  # of a group's time limit, that each level of the tree adds
GARBLED = "a sum's checksum is wrong, so a term was damaged or stale"

TermSeconds = dict[str, float]  # that each member in a sum took for its term
NewSummation = Callable[[Gather, Sum], "Summation"]


class Aggregator:
    def __init__(
        self,
        membership: Membership,
        replica: Replica,
        readiness: Readiness,
        rpc: Rpc,
        offload: Offload,
        new_summation: NewSummation,
    ) -> None:
        self.pause: Wait | None = None  # for members that are serving a back-off
        self._membership = membership
        self._replica = replica
        self._plan = replica.rules.plan
        self._rotates = self._plan.mode == "gossip"
        self._readiness = readiness
        self._rpc = rpc
        self._offload = offload
        self._new_summation = new_summation
        self._backoff = Backoff()
        self._attempts = self._membership.me.boot << 32
        self._tried_at: Position | None = None
        self._repeated: Position | None = None  # a member has given its input to another roster
        self._unusable: Counter[Position] = Counter()
        self._under_way: Summation | None = None
        self._told: Position | None = None

    @property
    def elected(self) -> str:
        return elect(self._replica.state, self._membership.live)

    @property
    def watched(self) -> str | None:
        """The member whose death must be noticed at once.

        Few members hear from an aggregator that rotates, so it is probed only if the state stands still.
        """
        state = self._replica.state
        if state is None or state.done:
            return None
        stands_still = now() - self._replica.moved_at > state.progress.pace.step_s + STILL_MARGIN_S
        return self.elected if stands_still or not self._rotates else None

    @property
    def overdue(self) -> list[str]:
        """The members that the current round has waited for unusually long."""
        summation = self._under_way
        return list(summation.awaited) if summation and now() - summation.started_at >= OVERDUE_S else []

    async def run(self) -> None:
        while True:
            await self._membership.changed.until(lambda: self._is_elected() and not self._is_too_early())
            if not self._was_named():
                # A member may hold a round that the last aggregator never got to this peer.
                await self._replica.survey(self._membership.others)
            while self._is_elected():
                if self._replica.ahead() or self._replica.shape is None or not await self._act():
                    self._tell(self._membership.others)
                    await self._membership.changed.wait(IDLE_S)
            self.pause = None

    def _is_too_early(self) -> bool:
        """Peers that prepare together each see themselves ready first, and would all survey each other."""
        return self._replica.state is None and any(member.preparing for member in self._membership.live)

    async def _act(self) -> bool:
        """False if there is nothing to do for now."""
        self.pause = None
        state, live = self._replica.state, self._membership.live
        match self._readiness.verdict():
            case Start(opening, members):
                await self._decree("start", members, opening=opening)
            case Finish():
                await self._decree("finish", live, tried_by=tickets(live))
            case Fail(cause):
                await self._decree("fail", live, cause=cause, tried_by=tickets(live))
            case Train(members) if state:
                sound = self._backoff.sound(members, now())
                self.pause = self._hindrance(state, members, sound) if len(sound) < len(members) else None
                if self.pause:
                    return False
                await self._round(state, sound)
                await self._hand_over()
            case _:
                return False
        return True

    async def _round(self, state: State, members: list[Member]) -> None:
        """Seat the members, announce the sum, add up their terms, and add the result to the chain."""
        me, progress, kind = self._membership.me, state.progress, sum_for(self._replica.rules, state)
        if pace.skips_a_score(progress, members):
            return await self._decree("skip", members)
        roster = kind.seats(members, self._repeated == state.position)
        if not roster or (self._plan.masking == "required" and not is_covered(roster)):
            log.warning("a %s is skipped, as no sum could hide each member's part in it", progress.stage)
            return await self._decree("skip", members)

        self._attempts += 1
        whole = Announcement(
            me.id, state.position, self._attempts, progress.stage, roster, kind.rescores(roster)
        )
        kind = replace(kind, partial=whole.partial, shard_ids=whole.shard_ids)
        deal = deal_for(kind, whole, members, self._membership.live, self._tried_at != state.position)
        self._tried_at = state.position
        request = Gather(deal.announcement, deal.groups, self._patience_s(progress.pace), deal.limit_s)
        summation = self._new_summation(request, kind)

        try:
            if await self._while_elected(self._add_up(summation, deal)):
                self._check_enough_came(state, members, summation)
                self._backoff.cleared(seat.id for seat in roster)
                outcome = self._outcome(kind, members, deal, summation)
                payload = await self._offload(lambda: kind.result(deal.announcement, summation.values))
                await self._replica.extend(outcome, payload)
        except Dropout as dropout:
            if dropout.fault.kind == "garbled":
                return await self._give_up_on(kind, members, dropout)
            await self._discard(whole, dropout.fault)
        except (Invalid, ValueError) as error:
            await self._give_up_on(kind, members, error)
        return None

    async def _add_up(self, summation: "Summation", deal: Deal) -> None:
        """Meanwhile, those that work apart are asked to prepare a term."""
        seated = {seat.id for seat in deal.announcement.roster}
        self._tell([member for member in self._membership.others if member.id not in seated])
        self._under_way = summation
        preparing = [asyncio.create_task(self._prepare(seat, deal.prepared)) for seat in deal.apart]
        try:
            await summation.run()
        finally:
            for task in preparing:
                abandon(task)

    async def _prepare(self, seat: Seat, prepared: dict[str, int]) -> None:
        with suppress(*CALL_ERRORS):
            while not prepared.get(seat.id):
                prepared[seat.id] = (await self._rpc.ask(seat.id, Prepare(seat.turn), Prepared)).rows

    def _check_enough_came(self, state: State, members: list[Member], summation: "Summation") -> None:
        """Raises `Dropout`, if a step can't do without the groups that failed."""
        faults, at_fault = summation.faults, pace.at_fault(summation.faults)
        if not summation.seconds:
            raise Dropout(min(faults, key=lambda fault: fault.kind == "garbled"))
        for fault in faults:
            log.warning("a step goes on without the group of %s: %s", self._name(fault.id), fault.reason)
            self._membership.doubt(fault.id)
        if at_fault and self._readiness.minority(state, [one for one in members if one.id not in at_fault]):
            raise Dropout(next(fault for fault in faults if fault.id in at_fault))
        if needed := pace.needed(self._replica.rules.task, state, members, at_fault):
            raise Dropout(next(fault for fault in faults if fault.id in needed))

    def _outcome(self, kind: Sum, members: list[Member], deal: Deal, summation: "Summation") -> Outcome:
        state, announcement, seconds = kind.state, deal.announcement, summation.seconds
        accumulation, notes, turns = state.progress.accumulation, state.progress.pace, state.attendance.turns
        if kind.is_step:
            took_s = now() - summation.started_at
            step = pace.StepReport(announcement, seconds, summation.faults, deal.prepared, took_s)
            accumulation, notes = pace.after(step, state.progress, members)
        # Members that a step's draw passed over count too, as the draw is fair.
        all_count = kind.is_step and not announcement.in_groups
        counted = [member for member in members if all_count or member.id in seconds]
        participants = Participants.of(counted, turns if kind.is_step else None, state.model.schema)
        return Outcome(
            parent=announcement.parent,
            link="sum",
            aggregator=self._successor(seconds, notes),
            participants=deal.weighed(participants, seconds, state.progress.pace).abridged(turns),
            contributors=announcement.contributors,
            rescoring=announcement.rescoring,
            partial=announcement.partial,
            accumulation=accumulation,
            pace=structs.replace(notes, patience_s=self._patience_s(notes)),
        )

    async def _decree(
        self,
        link: LinkKind,
        members: Sequence[Member],
        opening: Opening | None = None,
        cause: str = "",
        tried_by: tuple[str, ...] = (),
    ) -> None:
        """Add a link that needs no sum."""
        participants = Participants.of(members, (), opening.schema) if opening else Participants.of(members)
        outcome = Outcome(
            parent=self._replica.position,
            link=link,
            aggregator=self._membership.me.id,
            participants=participants,
            opening=opening,
            cause=cause[:MAX_SENTENCE_CHARS],
            tried_by=tried_by,
        )
        await self._replica.extend(outcome, NO_PAYLOAD)

    # When a sum fails

    async def _discard(self, announcement: Announcement, fault: Fault) -> None:
        if fault.kind == "repeat" and self._repeated != announcement.parent:
            self._repeated = announcement.parent
        else:
            name = self._name(fault.id)
            log.warning("a %s is thrown away because of %s: %s", announcement.stage, name, fault.reason)
            if fault.kind != "late" and not self._replica.ahead():
                self._backoff.failed(fault.id, fault.kind == "hung", now())
        await asyncio.sleep(0)

    async def _give_up_on(self, kind: Sum, members: list[Member], error: Exception) -> None:
        """Every term came, and their sum is of no use. Only new rows, or undamaged terms, can mend it."""
        state = kind.state
        log.warning("round %d is thrown away: %s", state.progress.round + 1, error)
        self._unusable = Counter({state.position: self._unusable[state.position] + 1})
        if self._replica.state is not state:
            return
        tries = TRIES_OF_AN_UNUSABLE_SUM if kind.is_step or isinstance(error, Dropout) else 1
        if self._unusable[state.position] >= tries and kind.is_step:
            await self._decree("fail", members, cause=str(error), tried_by=tickets(self._membership.live))
        elif self._unusable[state.position] >= tries:
            await self._decree("skip", members)
        await asyncio.sleep(IDLE_S)

    def _hindrance(self, state: State, members: list[Member], sound: list[Member]) -> Wait | None:
        """Of a round without those that serve a back-off. That is no reason to show the others' terms."""
        task = self._replica.rules.task
        if wait := self._readiness.minority(state, sound) or lacking(task, state.model.schema, sound):
            return wait
        had_cover = self._plan.masks_possible and covers([member.rows for member in members])
        if had_cover and not covers([member.rows for member in sound]):
            names = ", ".join(member.name for member in members if member not in sound)
            return Wait(f"paused: masks need {names}, whose last term did not come")
        return None

    def _patience_s(self, notes: Pace) -> float:
        return max(notes.patience_s, self._backoff.patience_s)

    def _name(self, member_id: str) -> str:
        return self._membership.names().get(member_id, "a lost member")

    # Who aggregates

    def _is_elected(self) -> bool:
        return self.elected == self._membership.me.id

    def _was_named(self) -> bool:
        """By the aggregator of the sum before, who then held the newest state."""
        state, me = self._replica.state, self._membership.me.id
        return bool(self._rotates and state and self._replica.has_grown and state.progress.aggregator == me)

    async def _while_elected(self, work: Coroutine[Any, Any, None]) -> bool:
        """Whether the work ended while the state and the aggregator stayed the same."""
        parent = self._replica.position
        try:
            return await self._membership.changed.run_unless(
                work, lambda: self._replica.position != parent or not self._is_elected()
            )
        finally:
            self._under_way = None

    def _successor(self, summed: TermSeconds, notes: Pace) -> str:
        """The next by id. None follows during a member's back-off, as only this peer knows of that."""
        me = self._membership.me.id
        if not self._rotates or self._backoff.has_failures:
            return me
        unfit = pace.unfit_to_lead(notes, self._membership.live)
        return min([me, *summed], key=lambda one: (unfit.get(one, 0), one <= me, one))

    async def _hand_over(self) -> None:
        """To the successor, or to whoever takes its place."""
        position = self._replica.position
        while self._rotates and self._replica.position == position and not self._is_elected():
            successor = self.elected
            self._replica.nudge(member for member in self._membership.live if member.id == successor)
            await self._membership.changed.until(
                lambda: self._replica.position != position or self.elected != successor  # noqa: B023 (awaited here)
            )

    def _tell(self, members: Sequence[Member]) -> None:
        """Those on the roster get the last result with the announcement; these have to ask for it."""
        if self._told != self._replica.position:
            self._told = self._replica.position
            self._replica.nudge(members)


class Summation:
    """Adds up the terms of the first group, and the sums of the branches below it.

    In a step of groups, a group that fails is left out. Any other sum needs every term.
    """

    def __init__(
        self,
        replica: Replica,
        rpc: Rpc,
        offload: Offload,
        count_bad_term: Callable[[], None],
        request: Gather,
        kind: Sum,
    ) -> None:
        self._replica = replica
        self._rpc = rpc
        self._offload = offload
        self._count_bad_term = count_bad_term
        self._request = request
        self.announcement = announcement = request.announcement
        self._keeps_terms_apart = replica.rules.plan.robust != "off"  # such a rule must see each of them
        self._size, dtype = kind.size(announcement.rescoring), kind.coding(announcement.contributors).dtype
        rows = len(announcement.roster) if self._keeps_terms_apart else 1
        self.totals: Integers = np.zeros((rows, self._size + checksum_size(dtype)), dtype)
        self.seconds: TermSeconds = {}
        self.faults: list[Fault] = []
        self.awaited: dict[str, None] = {}  # a set that keeps its order
        self.started_at = now()

    @property
    def values(self) -> Integers:
        return self.totals[:, : self._size]

    async def run(self) -> None:
        """Raises `Dropout`, unless the sum is in groups."""
        groups, announcement = self._request.groups, self.announcement
        await together(self._add_group(groups[0]), *map(self._add_branch, branches(groups)))
        masks_cancel = not announcement.in_groups and len(self.seconds) == len(announcement.roster)
        if masks_cancel and not self._keeps_terms_apart:
            await self._verify(
                self.totals[0], len(self.seconds), Fault(min(self.seconds), "garbled", GARBLED)
            )

    async def _add_group(self, group: Group) -> None:
        async def collect(totals: Integers) -> TermSeconds:
            announcement, seconds = self._announcement_for([group]), TermSeconds()
            rows = totals if self._keeps_terms_apart else [totals[0]] * len(group)
            await together(
                *(
                    self._add_term(one, announcement, row, seconds)
                    for one, row in zip(group, rows, strict=True)
                )
            )
            return seconds

        if group:
            await self._add(group, self._request.limit_s, collect)

    async def _add_branch(self, groups: Sequence[Group]) -> None:
        limit_s = self._request.limit_s * (1 + LEVEL_SHARE * depth(groups))
        if not await self._add(groups[0][:1], limit_s, lambda totals: self._add_sum(groups, totals[0])):
            await together(*map(self._add_branch, branches(groups)))  # they need not share its leader's fate

    async def _add(
        self, asked: Group, limit_s: float, collect: Callable[[Integers], Awaitable[TermSeconds]]
    ) -> bool:
        """Whether their part came."""
        self.awaited |= dict.fromkeys(asked)
        if not self.announcement.in_groups:
            seconds = await collect(self.totals)
            self.seconds |= seconds
            return True
        part = np.zeros_like(self.totals)
        try:
            async with asyncio.timeout(limit_s or None):
                seconds = await collect(part)
            await self._verify(part[0], len(seconds), Fault(asked[0], "garbled", GARBLED))
        except TimeoutError:
            late = [one for one in asked if one in self.awaited] or asked[:1]  # the last may just have come
            self.faults += [Fault(one, "late", "its term was late") for one in late]
            return False
        except Dropout as dropout:
            self.faults.append(dropout.fault)
            return False
        finally:
            self.awaited = {one: None for one in self.awaited if one not in asked}
        self.totals += part
        self.seconds |= seconds
        return True

    async def _add_term(
        self, member_id: str, announcement: Announcement, total: Integers, seconds: TermSeconds
    ) -> None:
        request = Contribute(announcement, self._replica.commit_for(member_id))
        try:
            term = await ask_until_done(self._rpc, member_id, request, Term, self._request.patience_s)
            await self._add_blob(member_id, term.blob, total)
        except (*CALL_ERRORS, Hung) as error:
            raise self._dropout(member_id, error) from error
        if self._keeps_terms_apart:
            await self._verify(total, 1, Fault(member_id, "failed", "its term has the wrong checksum"))
        seconds[member_id] = term.compute_s
        self.awaited.pop(member_id, None)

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
            if not _matches(groups, reply):
                raise Invalid("its sum does not match its groups")
            if reply.blob:
                await self._add_blob(leader, reply.blob, total)
        except (*CALL_ERRORS, Hung) as error:
            raise self._dropout(leader, error) from error
        if reply.faults and not self.announcement.in_groups:
            raise Dropout(reply.faults[0])
        self.faults += reply.faults
        self.awaited.pop(leader, None)
        return reply.seconds

    async def _add_blob(self, holder: str, blob: Blob, total: Integers) -> None:
        """Each chunk is added as it arrives."""
        if blob.size != total.nbytes:
            raise Invalid("its term has the wrong length")
        async for offset, chunk in chunks(self._rpc, holder, blob):
            start = offset // total.itemsize
            total[start : start + chunk.size // total.itemsize] += chunk.view(total.dtype)

    async def _verify(self, total: Integers, terms: int, fault: Fault) -> None:
        if not await self._offload(lambda: is_sound(total, self.announcement, terms)):
            self._count_bad_term()
            raise Dropout(fault)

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
            self._count_bad_term()
        return Dropout.of(member_id, error)


def _matches(groups: Sequence[Group], reply: Gathered) -> bool:
    members = set(members_of(groups))
    return (
        reply.seconds.keys() == whole_groups(groups, reply.seconds)
        and bool(reply.seconds) == bool(reply.blob)
        and members.issuperset(fault.id for fault in reply.faults)
        and (reply.seconds.keys() == members or bool(reply.faults))
    )
