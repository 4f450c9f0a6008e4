"""The two kinds of sum that every task has, and which kind a stage takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedp2p.model import Doubles, Floats, Model
from fedp2p.privacy.fixed_point import (
    Bytes,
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
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.transitions import Rules
from fedp2p.protocol.sums import robust, roster
from fedp2p.protocol.sums.source import Portion, TermSource
from fedp2p.protocol.sums.sum import Sum, wide_total


class Update(Sum):
    """The weighted mean of the strategy's updates, each on rows that no earlier sum had."""

    term_name = "updates"
    is_step = True

    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> roster.Roster:
        return roster.of_a_step(self.rules, self.state.progress, members, efforts)

    def size(self, rescoring: bool) -> int:
        return self.rules.update_size(self.state)

    def coding(self, contributors: int) -> Narrow:
        state, precise_steps = self.state, self.rules.strategy.precise_steps
        if state.progress.step < max(1, precise_steps):
            return Narrow(self.rules.first_ranges(state.model), 32 if precise_steps else 16, contributors)
        return Narrow(state.ranges, narrow_bits(self.rules.plan.bits, contributors), contributors)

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

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        coding = self.coding(outcome.contributors)
        try:
            mean = coding.decode(decompressed(payload, coding.dtype, self.size(False)))
        except ValueError as error:
            raise Invalid(str(error)) from error
        if (weights := outcome.participants.weights) and weights.summed != weights.dealt:
            mean *= np.float32(weights.dealt / weights.summed)
        ranges = next_ranges(self.state.ranges, mean, narrow_bits(self.rules.plan.bits, outcome.contributors))
        return self.rules.stepped(replace(self.state, ranges=ranges), mean, outcome.participants)


class Validation(Sum):
    """Tallies of the model in training and, where its last scores were on other rows, of the served one."""

    term_name = "validation counts"

    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> roster.Roster:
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


def sum_for(
    rules: Rules,
    state: State,
    stage: str | None = None,
    *,
    partial: bool = False,
    shard_ids: tuple[str, ...] = (),
) -> Sum:
    """By default, the one that is due."""
    return kinds_for(rules)[stage or state.progress.stage](rules, state, partial, shard_ids)
