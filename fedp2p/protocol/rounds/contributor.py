"""A member's side of a sum: check the announcement, compute the term, mask it, hand it over."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedp2p.data.spelling import are_among
from fedp2p.model import Doubles, Floats
from fedp2p.privacy.cover import FEWEST_ROWS, fewest_read
from fedp2p.privacy.fixed_point import Coding, Integers, as_bytes
from fedp2p.privacy.masks import Masker, UnusableKey, is_masked, noise_share
from fedp2p.protocol.concurrency import TaskSet, now
from fedp2p.protocol.environment import Environment
from fedp2p.protocol.events import TermBegun, TermGiven
from fedp2p.protocol.membership.chunks import ChunkStore
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.messages import Contribute, Prepare, Prepared, Refused, Term, Working
from fedp2p.protocol.readiness import elect
from fedp2p.protocol.records import MAX_SENTENCE_CHARS, Announcement, Member, Position, Seat
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.rounds.calls import POLL_S, Work
from fedp2p.protocol.rounds.sending import sending_of
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.sums.givers import as_givers, could_mask
from fedp2p.protocol.sums.kinds import Sum, append_checksum, sum_for
from fedp2p.protocol.sums.roster import distinct_rows, is_covered
from fedp2p.protocol.sums.source import AlreadySummed, Portion, TermSource, Unable
from fedp2p.protocol.timing import LinkMonitor
from fedp2p.strategies.learner import Turn

Computed = tuple[Doubles | Floats, float]  # a term, and the seconds that it took


@dataclass(frozen=True)
class _Preparation:
    purpose: object
    rows: int
    task: asyncio.Task[Computed | None]

    @property
    def result(self) -> Computed | None:
        return self.task.result() if self.task.done() and not self.task.cancelled() else None


class Contributor:
    def __init__(
        self,
        membership: Membership,
        replica: Replica,
        source: TermSource,
        masker: Masker,
        chunk_store: ChunkStore,
        link: LinkMonitor,
        tasks: TaskSet,
        environment: Environment,
    ) -> None:
        self.partners: tuple[str, ...] = ()  # in its last group
        self.terms_given = 0
        self._membership = membership
        self._replica = replica
        self._plan = replica.rules.plan
        self._source = source
        self._masker = masker
        self._chunk_store = chunk_store
        self._link = link
        self._tasks = tasks
        self._offload = environment.offload
        self._observer = environment.observer
        self._job: Work[Term] | None = None
        self._preparation: _Preparation | None = None
        self._answered: set[tuple[Position, str, int]] = set()  # attempts whose masks have been used
        self._lost: Floats | None = None  # by the last 8-bit term; the next one makes up for it
        self._lost_in: object = None  # the run and rows that it stems from, which no other may learn of
        self._ticks = 0
        self._moves = 0  # told in place of the ticks, which would count this peer's rows

    async def answer(self, sender: str, request: Contribute) -> Term | Working | Refused:
        announcement = request.announcement
        if not self._may_ask(sender, announcement):
            return Refused("invalid", "only the member that adds up a sum may ask for a term")
        if self._job is None or (self._job.announcement, self._job.asker) != (announcement, sender):
            if refusal := self._refusal(announcement):
                return refusal
            self._replica.reach(sender, request.commit)
            self._drop_job()
            self._job = Work(announcement, sender, self._tasks.start(self._work(announcement, sender)), now())
        if reply := await self._job.reply():
            return reply
        ticks = self._source.ticks + self._replica.ticks
        self._ticks, self._moves = ticks, self._moves + (ticks != self._ticks)
        return Working(self._moves)

    async def prepare(self, request: Prepare) -> Prepared | Refused:
        """A member that works apart computes its term beforehand."""
        if not self._plan.steps_in_groups or request.rows > self._longest_turn():
            return Refused("invalid", "the plan has no such turn")
        # On a slow link it may always be a result behind, so any state of the run's steps will do.
        state, me = self._replica.state, self._membership.me
        in_steps = state and not state.done and (state.progress.step or state.progress.stage == "step")
        if not (state and in_steps and me.ready and self._fits(state)):
            return Refused("unable", "this peer has no step to take")
        preparation = self._preparation
        if preparation is None or preparation.purpose != self._purpose(state):
            self._take_preparation()
            task = self._tasks.start(self._compute_ahead(state, request.rows))
            self._preparation = preparation = _Preparation(self._purpose(state), request.rows, task)
        await asyncio.wait([preparation.task], timeout=POLL_S)
        if preparation.task.done() and not preparation.result:
            self._preparation = None if self._preparation is preparation else self._preparation
            return Refused("unable", "its update failed")
        return Prepared(preparation.rows if preparation.result else 0)

    def _may_ask(self, sender: str, announcement: Announcement) -> bool:
        """In gossip mode, any member of the roster may be a group's leader."""
        if announcement.in_groups != (self._plan.steps_in_groups and announcement.stage == "step"):
            return False
        if self._plan.mode == "gossip":
            return any(seat.id == sender for seat in announcement.roster)
        return announcement.aggregator == sender

    def _fits(self, state: State) -> bool:
        me = self._membership.me.within(state.model.schema)
        return bool(me.rows) and are_among(me.schema, state.model.schema)

    def _givers(self, state: State) -> Sequence[Member]:
        return as_givers(self._replica.rules.task, self._membership.live, state)

    def _longest_turn(self) -> int:
        me = self._membership.me
        validation_rows = me.offer.validation_rows if me.offer else 0
        return max(me.rows * self._plan.local_epochs, validation_rows, self._plan.batch_size or 1024)

    def _refusal(self, announcement: Announcement) -> Refused | None:
        roster = announcement.roster
        me, seat = self._membership.me, self._seat(announcement)
        if seat is None or len({s.id for s in roster}) != len(roster):
            return Refused("invalid", "the roster is not well formed")
        if not any(other.turn for other in roster):
            return Refused("invalid", "the round has no rows at all")
        replayed = (announcement.parent, announcement.aggregator, announcement.attempt) in self._answered
        if replayed or seat.boot != me.boot or (self._job and self._job.outdates(announcement)):
            return Refused("stale", "that attempt is over")
        if announcement.parent < self._replica.position:
            return Refused("stale", "this peer holds a newer state")
        if (
            me.offer is None
            or seat.shard_id != me.shard_id
            or seat.rows > me.rows
            or seat.noise < me.offer.noise
        ):
            return Refused("unable", "the roster does not match what this peer offers")
        if seat.turn > self._longest_turn():
            return Refused("invalid", "the turn is longer than the plan allows")
        if self._plan.masking == "required" and not is_covered(roster):
            return Refused("unable", "this peer sends no term that its sum can't hide")
        if announcement.alone and (len(roster) > 1 or announcement.aggregator != me.id):
            return Refused("invalid", "this peer is not alone")
        return None

    async def _work(self, announcement: Announcement, asker: str) -> Term | Refused:
        """Reach the announced state, compute the term, encode it, mask it, and record what leaves."""
        await self._membership.changed.until(
            lambda: self._agrees(announcement) or self._replica.position > announcement.parent
        )
        state, seat = self._replica.state, self._seat(announcement)
        if state is None or state.position != announcement.parent or state.done:
            return Refused("stale", "this peer holds a newer state")
        if seat is None or not self._fits(state):
            return Refused("unable", f"this peer has a {self._replica.rules.task.noun} that the run lacks")
        if seat.shard_id != self._membership.me.shard_id:
            return Refused("unable", "this peer's rows have changed")
        if seat.rows != self._membership.me.within(state.model.schema).rows:
            return Refused("unable", "the roster does not match what this peer offers")
        if announcement.stage != state.progress.stage:
            return Refused("invalid", f"no {announcement.stage} is due")
        self._answered = {attempt for attempt in self._answered if attempt[0] == state.position}
        self._answered.add((state.position, announcement.aggregator, announcement.attempt))

        if self._lost_in != (run := (state.position.run, state.attendance.founders, seat.shard_id)):
            self._lost, self._lost_in = None, run

        kind = sum_for(self._replica.rules, state, alone=announcement.alone)
        if objection := self._too_open(kind, announcement):
            return Refused("unable", objection)
        if kind.is_step and state.progress.pace.timing:
            self._link.note(state.progress.pace.timing)
        self._observer(TermBegun(announcement))
        roster = announcement.roster
        masked, coding = is_masked(self._plan, len(roster)), kind.coding(announcement.contributors)
        try:
            if self._source.squared_ledger(state):
                raise Unable("this peer has less of its privacy budget than it offered")
            if self._plan.masks_possible and not announcement.partial:
                self._source.claim(kind.inputs(announcement), short_hash(announcement.shard_ids))
            values, compute_s = await self._computed(
                kind, self._portion(kind, announcement, seat, masked), seat
            )
            if seat.shard_id != self._membership.me.shard_id:
                raise Unable("this peer's rows have changed")
            share, computed_at = announcement.share_of(seat), now()
            term = await self._offload(
                lambda: append_checksum(self._encoded(values, coding, share), announcement)
            )
            if masked:
                await self._offload(lambda: self._masker.mask(term, announcement, [one.id for one in roster]))
            if seat.turn:
                sending = sending_of(kind, announcement, seat, self._membership.live)
                self._source.disclose(state, kind.term_name, sending)
        except (Unable, UnusableKey) as error:
            return Refused(
                "repeat" if isinstance(error, AlreadySummed) else "unable", str(error)[:MAX_SENTENCE_CHARS]
            )
        blob = self._chunk_store.put(_key(announcement), [as_bytes(term)], asker)
        group = [one.id for one in roster] if announcement.in_groups else [asker]
        self.partners = tuple(one for one in group if one != seat.id) or self.partners
        self.terms_given += 1
        self._observer(TermGiven(announcement, term))
        return Term(blob, compute_s + now() - computed_at)

    def _too_open(self, kind: Sum, announcement: Announcement) -> str:
        """The aggregator sees to both of these, but may not know all the members yet."""
        plan, roster = self._plan, announcement.roster
        masked = is_masked(plan, len(roster))
        if not masked and could_mask(plan, self._givers(kind.state), kind.state.model.schema):
            return "this peer sends no unmasked term while three members with rows are here"
        is_read = kind.trains and not (plan.private or announcement.alone)
        if is_read and fewest_read(distinct_rows(roster), masked) < FEWEST_ROWS:
            return f"a member could read a sum of under {FEWEST_ROWS} rows"
        return ""

    async def _computed(self, kind: Sum, portion: Portion, seat: Seat) -> Computed:
        """A prepared term is taken or dropped here, so it never enters a second sum."""
        ahead = self._take_preparation() if kind.is_step else None
        wanted = self._purpose(kind.state), seat.turn
        if seat.prepared and ahead and ahead.result and (ahead.purpose, ahead.rows) == wanted:
            return ahead.result
        return await self._compute(kind, portion)

    async def _compute(self, kind: Sum, portion: Portion) -> Computed:
        began_at = now()
        return await kind.term(self._source, portion), now() - began_at

    async def _compute_ahead(self, state: State, rows: int) -> Computed | None:
        kind = sum_for(self._replica.rules, state, "step")
        try:
            return await self._compute(kind, Portion(rows=rows, distinct=True))
        except Unable:
            return None

    def _take_preparation(self) -> _Preparation | None:
        preparation, self._preparation = self._preparation, None
        if preparation:
            preparation.task.cancel()
        return preparation

    def _purpose(self, state: State) -> object:
        return state.position.run, state.model.schema, self._membership.me.shard_id

    def _agrees(self, announcement: Announcement) -> bool:
        """Views lag a little after a failover or an arrival, so this is waited for and not demanded."""
        membership, replica = self._membership, self._replica
        return (
            replica.position == announcement.parent
            and elect(replica.state, membership.live) == announcement.aggregator
            and all(
                seat.id == membership.me.id or seat.id in membership.entries for seat in announcement.roster
            )
        )

    def _portion(self, kind: Sum, announcement: Announcement, seat: Seat, masked: bool) -> Portion:
        roster = announcement.roster
        # The same roster gets the same weights and the same sample again, or many tries would even them out.
        secret = self._masker.secret_number(short_hash(sorted((one.shard_id, one.rows) for one in roster)))
        return Portion(
            rows=seat.turn,
            distinct=not kind.alone and fewest_read(distinct_rows(roster), masked) < 2 * FEWEST_ROWS,
            sample=Turn(secret, 0, seat.turn) if seat.held_back else None,
            secret=secret,
            rescoring=announcement.rescoring,
            noise=max(other.noise for other in roster) if masked else seat.noise,
            noise_share=noise_share(self._plan, len(roster)),
        )

    def _encoded(self, values: Doubles | Floats, coding: Coding, share: float) -> Integers:
        if coding.dtype.itemsize > 1 or not share:
            return coding.encode(values, share)
        if self._lost is not None and self._lost.size == values.size:
            values = values + self._lost / np.float32(share)
        term = coding.encode(values, share)
        self._lost = (values * np.float32(share) - coding.decode(term)).astype(np.float32)
        return term

    def _seat(self, announcement: Announcement) -> Seat | None:
        return next((seat for seat in announcement.roster if seat.id == self._membership.me.id), None)

    def _drop_job(self) -> None:
        if self._job:
            self._job.task.cancel()
            self._chunk_store.remove(_key(self._job.announcement))


def _key(announcement: Announcement) -> str:
    return f"term {announcement.aggregator[:16]} {announcement.attempt}"
