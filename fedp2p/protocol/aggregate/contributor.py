"""A member's side of a sum: check the announcement, compute the term, mask it, hand it over."""

import asyncio
import math
from dataclasses import dataclass

import numpy as np

from fedp2p.errors import Failure
from fedp2p.model import Floats
from fedp2p.protocol.aggregate.election import elect
from fedp2p.protocol.context import Context
from fedp2p.protocol.exposure import Exposure
from fedp2p.protocol.fixed_point import Integers, encode_wide
from fedp2p.protocol.masks import Masker, is_masked
from fedp2p.protocol.membership.courier import CALL_TIMEOUT_S
from fedp2p.protocol.messages import Contribute, Refused, Term, Working
from fedp2p.protocol.parcels import as_bytes
from fedp2p.protocol.records import Announcement, Position, Seat
from fedp2p.protocol.source import Unable
from fedp2p.protocol.state import State
from fedp2p.protocol.surroundings import Invalid
from fedp2p.protocol.waiting import now

POLL_S = 1.0


@dataclass(frozen=True)
class _Job:
    announcement: Announcement
    task: asyncio.Task[Term | Refused]
    began_at: float

    def outdates(self, other: Announcement) -> bool:
        """Only for as long as a letter can be under way, so that one wrong number blocks nothing for good."""
        ours = self.announcement
        rival = (other.aggregator, other.parent) == (ours.aggregator, ours.parent)
        return rival and other.attempt <= ours.attempt and now() - self.began_at < CALL_TIMEOUT_S


class Contributor:
    def __init__(self, context: Context, masker: Masker) -> None:
        self.exposure = Exposure(context.surroundings.journal)
        self._context = context
        self._masker = masker
        self._job: _Job | None = None
        self._answered: set[tuple[Position, str, int]] = set()  # attempts whose masks have been used
        self._lost: Floats | None = None  # by the last 8-bit term; the next one makes up for it

    async def answer(self, sender: str, request: Contribute) -> Term | Working | Refused:
        context, announcement = self._context, request.announcement
        if self._job is None or self._job.announcement != announcement:
            if refusal := self._refusal(sender, announcement):
                return refusal
            context.chain.reach(sender, request.commit)
            if request.timing:
                context.link.note(request.timing)
            self._drop_job()
            self._job = _Job(announcement, context.errands.start(self._work(announcement)), now())
        task = self._job.task
        await asyncio.wait([task], timeout=POLL_S)
        if not task.done():
            return Working(context.source.ticks + context.chain.ticks)
        return Refused("stale", "another attempt took its place") if task.cancelled() else task.result()

    def _refusal(self, sender: str, announcement: Announcement) -> Refused | None:
        context, roster = self._context, announcement.roster
        me, seat = context.table.me, self._seat(announcement)
        if announcement.aggregator != sender or seat is None or len({s.id for s in roster}) != len(roster):
            return Refused("invalid", "the roster is not well formed")
        if not any(other.turn for other in roster):
            return Refused("invalid", "the round has no rows at all")
        replayed = (announcement.parent, sender, announcement.attempt) in self._answered
        if replayed or seat.boot != me.boot or (self._job and self._job.outdates(announcement)):
            return Refused("stale", "that attempt is over")
        if announcement.parent < context.chain.position:
            return Refused("stale", "this peer holds a newer state")
        if me.offer is None or seat.rows != me.rows or seat.noise < me.offer.noise:
            return Refused("unable", "the roster does not match what this peer offers")
        if seat.turn > me.rows * context.plan.local_epochs and seat.turn > (context.plan.batch_size or 1024):
            return Refused("invalid", "the turn is longer than the plan allows")
        if context.plan.masking == "required" and not is_masked(context.plan, len(roster)):
            return Refused("unable", "this peer sends no unmasked term")
        return None

    async def _work(self, announcement: Announcement) -> Term | Refused:
        context = self._context
        await context.changed.until(
            lambda: self._agrees(announcement) or context.chain.position > announcement.parent
        )
        state, seat = context.chain.state, self._seat(announcement)
        if state is None or state.position != announcement.parent or state.done:
            return Refused("stale", "this peer holds a newer state")
        if seat is None or not set(context.table.me.labels) <= set(state.model.labels):
            return Refused("unable", "this peer has a label that the run lacks")
        if announcement.task not in ("step", state.progress.stage):
            return Refused("invalid", f"no {announcement.task} is due")
        masked = is_masked(context.plan, len(announcement.roster))
        self._answered = {attempt for attempt in self._answered if attempt[0] == state.position}
        self._answered.add((state.position, announcement.aggregator, announcement.attempt))
        began_at = now()
        try:
            if not self._first_time(state, announcement):
                return Refused("repeat", "this peer has put that input into a sum before")
            term = await self._term(state, announcement, seat, masked)
            if masked:
                await context.surroundings.offload(lambda: self._masker.mask(term, announcement))
            self.exposure.note(announcement, context.table.me.id, masked)
        except (Unable, Invalid) as error:
            return Refused("unable", str(error)[:1000])
        except Failure as failure:
            return Refused("unable", str(context.source.fail(str(failure)))[:1000])
        parcel = context.shelf.put(_key(announcement), [as_bytes(term)], announcement.aggregator)
        return Term(parcel, now() - began_at)

    def _agrees(self, announcement: Announcement) -> bool:
        """Views lag a little after a failover or an arrival, so this is waited for and not demanded."""
        table, chain = self._context.table, self._context.chain
        return (
            chain.position == announcement.parent
            and elect(chain.state, table.live) == announcement.aggregator
            and all(seat.id == table.me.id or seat.id in table.entries for seat in announcement.roster)
        )

    def _first_time(self, state: State, announcement: Announcement) -> bool:
        """Two sums of one input whose rosters differ by a member would give that member's term away."""
        if announcement.task == "step" or not self._context.plan.masks_possible:
            return True
        key = "solve" if announcement.task == "solve" else f"score {state.model_hash}"
        return self._context.surroundings.journal.first_time(key)

    async def _term(self, state: State, announcement: Announcement, seat: Seat, masked: bool) -> Integers:
        context, roster = self._context, announcement.roster
        # Masked contributors share the noise. It suffices without the share of whoever reads the sum.
        noise = max(other.noise for other in roster) if masked else seat.noise
        share = 1 / math.sqrt(len(roster) - 1) if masked else 1.0
        if announcement.task == "solve":
            return encode_wide(await context.source.statistics(state.model, noise, share))
        if announcement.task == "score":
            return encode_wide(await context.source.score(state.model, noise, share))
        if context.plan.private:
            return encode_wide(await context.source.private_gradient(state.model, noise, share))
        update = await context.source.update(state, seat.turn)
        weight = seat.turn / sum(other.turn for other in roster)
        return await context.surroundings.offload(lambda: self._narrowed(state, update, weight, len(roster)))

    def _narrowed(self, state: State, update: Floats, weight: float, contributors: int) -> Integers:
        coding = self._context.rules.coding(state, contributors)
        if coding.dtype.itemsize > 1 or not weight:
            return coding.encode(update, weight)
        if self._lost is not None and self._lost.size == update.size:
            update = update + self._lost / np.float32(weight)
        term = coding.encode(update, weight)
        self._lost = update * np.float32(weight) - coding.decode(term)
        return term

    def _seat(self, announcement: Announcement) -> Seat | None:
        return next((seat for seat in announcement.roster if seat.id == self._context.table.me.id), None)

    def _drop_job(self) -> None:
        if self._job:
            self._job.task.cancel()
            self._context.shelf.remove(_key(self._job.announcement))


def _key(announcement: Announcement) -> str:
    return f"term {announcement.aggregator[:16]} {announcement.attempt}"
