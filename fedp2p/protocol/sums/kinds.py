"""What a kind of sum is, the two kinds that every task has, and the checksum that ends each term."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fedp2p.model import Doubles, Floats, Model
from fedp2p.privacy.fixed_point import (
    Bytes,
    Coding,
    Integers,
    Narrow,
    Wide,
    as_bytes,
    compressed,
    decompressed,
    narrow_bits,
    next_ranges,
)
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Announcement, Member, Outcome, Participants
from fedp2p.protocol.state.serving import ValidationResult, needs_rescoring
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.state.transitions import Rules
from fedp2p.protocol.sums import robust, roster
from fedp2p.protocol.sums.source import Portion, TermSource

CHECKSUM_BYTES = 8


@dataclass(frozen=True)
class Sum(ABC):
    """The sum that `state` needs next: who gives how many rows, a member's term, and what the total does."""

    term_name: ClassVar[str]  # for the audit record
    is_step: ClassVar[bool] = False  # a step has new rows for each attempt, and earns its members credit
    activity: ClassVar[str] = ""  # for the status, if it takes a while
    trains: ClassVar[bool] = True  # its terms are of training rows
    rules: Rules
    state: State
    alone: bool = False  # no other member is there to read it

    def seats(self, members: Sequence[Member], repeated: bool) -> roster.Roster:
        """Empty if it can't be taken safely. `repeated`: a member has given this input to another roster."""
        return roster.of_all_rows(members)

    def fits_its_state(self) -> bool:
        """For a state that a member has sent."""
        return True

    def rescores(self, seats: roster.Roster) -> bool:
        """Whether the served model goes into it too."""
        return False

    def inputs(self, announcement: Announcement) -> list[str]:
        """Names for whatever would give the same term again, and so may go whole to one roster only."""
        return []

    @abstractmethod
    def size(self, rescoring: bool) -> int: ...

    def coding(self, contributors: int) -> Coding:
        return Wide()

    @abstractmethod
    async def term(self, source: TermSource, portion: Portion) -> Doubles | Floats: ...

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        """What is published. `totals` has one row; under a robust rule, one for each seat."""
        return as_bytes(totals[0])

    @abstractmethod
    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        """The same bits on every member. Raises `Invalid`."""

    def skipped(self, participants: Participants) -> State:
        raise Invalid(f"a {self.state.progress.stage} can't be skipped")


class Update(Sum):
    """The weighted mean of the strategy's updates, each on rows that no earlier sum had."""

    term_name = "updates"
    is_step = True

    def seats(self, members: Sequence[Member], repeated: bool) -> roster.Roster:
        return roster.of_a_step(self.rules, self.state.progress, members, self.alone)

    def size(self, rescoring: bool) -> int:
        return self.rules.update_size(self.state)

    def coding(self, contributors: int) -> Narrow:
        state, precise_steps = self.state, self.rules.strategy.precise_steps
        if state.progress.step < max(1, precise_steps):
            return Narrow(self.rules.first_ranges(state.model), 32 if precise_steps else 16, contributors)
        return Narrow(state.ranges, self._bits(contributors), contributors)

    async def term(self, source: TermSource, portion: Portion) -> Floats:
        return await source.update(self.state, portion)

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        rule, coding = self.rules.plan.robust, self.coding(len(announcement.roster))
        if rule == "off":
            return compressed(totals[0])
        shares = np.array([announcement.share_of(seat) for seat in announcement.roster])
        updates = [
            coding.decode(term) / np.float32(share)
            for term, share in zip(totals, shares, strict=True)
            if share
        ]
        return compressed(coding.encode(robust.robust_mean(rule, np.stack(updates), shares[shares > 0]), 1.0))

    def mean(self, outcome: Outcome, payload: Bytes) -> Floats:
        """Of the terms that came. Raises `Invalid`."""
        coding = self.coding(outcome.contributors)
        try:
            mean = coding.decode(decompressed(payload, coding.dtype, self.size(False)))
        except ValueError as error:
            raise Invalid(str(error)) from error
        if (weights := outcome.participants.weights) and weights.summed != weights.dealt:
            mean *= np.float32(weights.dealt / weights.summed)
        return mean

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        mean = self.mean(outcome, payload)
        ranges = next_ranges(self.state.ranges, mean, self._bits(outcome.contributors))
        return self.rules.stepped(replace(self.state, ranges=ranges), mean, outcome.participants)

    def _bits(self, contributors: int) -> int:
        return narrow_bits(self.rules.plan.bits or self.rules.task.update_bits(self.state), contributors)


class Validation(Sum):
    """Tallies of the model in training and, where its last scores were on other rows, of the served one."""

    term_name = "validation counts"
    trains = False

    def seats(self, members: Sequence[Member], repeated: bool) -> roster.Roster:
        seats = roster.of_validation_rows(members, holding_back=repeated)
        return seats if any(seat.held_back if repeated else seat.turn for seat in seats) else ()

    def rescores(self, seats: roster.Roster) -> bool:
        participants = Participants(0, tuple(sorted(seat.shard_id for seat in seats)))
        return needs_rescoring(self.state, participants, any(seat.held_back for seat in seats))

    def inputs(self, announcement: Announcement) -> list[str]:
        return [f"score {model.weights_hash}" for model in self._models(announcement.rescoring)]

    def size(self, rescoring: bool) -> int:
        return self.rules.task.tally_size(self.state.model) * (1 + rescoring)

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        models = self._models(portion.rescoring)
        tallies = [await source.checked("score", source.learner.score(one, portion.sample)) for one in models]
        return np.concatenate(tallies)

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        if self.rules.plan.robust == "off":
            return as_bytes(totals[0])
        task, rows = self.rules.task, [seat.turn for seat in announcement.roster]
        tallies = Wide().decode(totals).reshape(len(rows), 1 + announcement.rescoring, -1)
        total = robust.plausible_tallies(tallies, rows, lambda one: task.rows_in(self.state.model, one))
        return as_bytes(Wide().encode(total, 1.0))

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        state, task, models = self.state, self.rules.task, self._models(outcome.rescoring)
        tallies = wide_total(payload, self.size(outcome.rescoring)).reshape(len(models), -1)
        candidate = task.scored(state.model, tallies[0], state.progress.round)
        served_round = state.scoring.served.round if state.scoring.served else 0
        served = task.scored(models[1], tallies[1], served_round) if outcome.rescoring else None
        return self.rules.scored(
            state, ValidationResult(candidate, served, outcome.participants, outcome.partial)
        )

    def skipped(self, participants: Participants) -> State:
        return self.rules.scored(self.state, ValidationResult(None, None, participants))

    def _models(self, rescoring: bool) -> list[Model]:
        model = self.state.model
        return [model, self.state.served or model] if rescoring else [model]


def kinds_for(rules: Rules) -> dict[str, type[Sum]]:
    return {"step": Update, "score": Validation, **rules.task.sums()}


def sum_for(rules: Rules, state: State, stage: str | None = None, *, alone: bool = False) -> Sum:
    """By default, the one that is due."""
    return kinds_for(rules)[stage or state.progress.stage](rules, state, alone)


def wide_total(payload: Bytes, count: int) -> Doubles:
    return Wide().decode(array_in(payload, Wide().dtype, count))


def array_in(payload: Bytes, dtype: np.dtype, count: int) -> np.ndarray:
    if payload.size != count * dtype.itemsize:
        raise Invalid("the payload has the wrong length")
    return payload.view(dtype)


def checksum_size(dtype: np.dtype) -> int:
    return CHECKSUM_BYTES // dtype.itemsize


def append_checksum(term: Integers, announcement: Announcement) -> Integers:
    """In place, as a large term leaves no room for a copy. No view of it may exist.

    Under masks, a damaged term, or one that was masked for another attempt, turns the whole sum into noise.
    The checksum adds up as the terms do, and is masked with them. It catches accidents, and is no defence
    against a member that lies.
    """
    checksum = _checksum(term, announcement, 1)
    term.resize(term.size + checksum.size, refcheck=False)
    term[-checksum.size :] = checksum
    return term


def is_sound(total: Integers, announcement: Announcement, terms: int) -> bool:
    values = total[: -checksum_size(total.dtype)]
    return np.array_equal(total[values.size :], _checksum(values, announcement, terms))


def _checksum(values: Integers, announcement: Announcement, terms: int) -> Integers:
    """Sums wrap round, as masked ones do."""
    attempt = short_hash(announcement.aggregator, announcement.parent, announcement.attempt)
    salt = np.frombuffer(bytes.fromhex(attempt)[:CHECKSUM_BYTES], values.dtype)
    sums = [values[place :: salt.size].sum(dtype=np.int64) for place in range(salt.size)]
    return (np.array(sums, np.int64) + salt.astype(np.int64) * terms).astype(values.dtype)
