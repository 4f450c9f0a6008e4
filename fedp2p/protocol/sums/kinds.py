"""Each kind of sum: who gives how many rows, its size, a member's term, and what its total does.

To add a kind, write its class here, list it in `KINDS`, and have the kind before it name its stage.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fedp2p.model import Doubles, Floats
from fedp2p.privacy.cover import FEWEST_ROWS, beside_the_largest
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
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.transitions import Rules
from fedp2p.protocol.sums import robust, roster
from fedp2p.protocol.sums.source import Portion, TermSource
from fedp2p.tasks.classifier import private_head, ridge
from fedp2p.tasks.classifier.model import Classifier as Model
from fedp2p.tasks.labels import validation
from fedp2p.tasks.tags import head as tag_head


@dataclass(frozen=True)
class Sum(ABC):
    """The sum that `state` needs next."""

    is_step: ClassVar[bool] = False  # a step has new rows for each attempt, and earns its members credit
    activity: ClassVar[str] = ""  # for the status, if it takes a while
    rules: Rules
    state: State
    partial: bool = False  # members hold rows back
    shard_ids: tuple[str, ...] = ()  # of the roster, once there is one

    @abstractmethod
    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> roster.Roster:
        """Empty if it can't be taken safely. `repeated`: a member has given this input to another roster."""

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


class HeadStatistics(Sum):
    """Sums of features and their Gram matrix, from which the head is solved."""

    activity = "solving the head"

    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> roster.Roster:
        """Only all the founders give every row. So a sum without one can be taken again when it is back."""
        founders = [member for member in members if member.shard_id in self.state.progress.founders]
        complete = len(founders) == len(self.state.progress.founders)
        if not self.rules.plan.masks_possible or len(members) == 1:
            return roster.of_all_rows(members)
        if complete and not repeated:
            return roster.of_all_rows(founders or members)  # format 1 recorded no founders
        seats = roster.of_all_rows(founders if complete and founders else members, holding_back=True)
        return seats if beside_the_largest([seat.held_back for seat in seats]) >= FEWEST_ROWS else ()

    def inputs(self, announcement: Announcement) -> list[str]:
        return ["solve"] if len(announcement.roster) > 1 else []  # only the aggregator reads this sum

    @property
    def wide(self) -> int:
        """The few rows by which two sums differ could hide no random features that both have.

        A later version's are drawn for its founders, so the founders' own sum shares them with no other.
        """
        has_its_own = self.state.model.feature_seed and self.shard_ids == self.state.progress.founders
        return 0 if self.partial and not has_its_own else self.state.progress.wide

    def size(self, rescoring: bool) -> int:
        model = self.state.model
        size = tag_head.statistics_size if model.multi_label else ridge.statistics_size
        return size(model.shape.width + self.wide, len(model.schema))

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        answer = source.learner.statistics(self.state.model, portion.sample, self.wide)
        return await source.checked("head statistics", answer)

    def solution(self, total: Doubles, rows: int) -> Model:
        """Raises `ValueError`."""
        model = self.state.model
        return tag_head.solve(model, total) if model.multi_label else ridge.solve(model, total, self.wide)

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        """A solve differs in its last bits between machines, so its solution is sent and not its sum."""
        terms, rows = Wide().decode(totals), [seat.turn for seat in announcement.roster]
        total = terms[0] if self.rules.plan.robust == "off" else robust.plausible_statistics(terms, rows)
        model = self.solution(total, sum(rows))
        parts = (
            np.array(len(model.outlier_basis)),
            model.feature_scaling,
            model.head,
            model.outlier_basis,
            model.wide,
        )
        return as_bytes(np.concatenate([part.ravel() for part in parts]).astype("<f4"))

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        state = self.state.with_progress(
            head_is_partial=self.partial, head_is_narrowed=self.wide < self.state.progress.wide
        )
        return self.rules.solved(state, self._received(payload), outcome.participants)

    def skipped(self, participants: Participants) -> State:
        return self.rules.unsolved(self.state, participants)

    def _received(self, payload: Bytes) -> Model:
        model, dtype = self.state.model, np.dtype("<f4")
        schema, width = len(model.schema), model.shape.width
        usual = float(_view(payload[: dtype.itemsize], dtype, 1)[0])  # its rows
        if usual not in (0, *range(2, 3 + width)):
            raise Invalid("the solved head has the wrong form")
        ends = np.cumsum([1, model.feature_scaling.size, model.head.size, int(usual) * width])
        wide = self.wide if payload.size > ends[-1] * dtype.itemsize else 0
        values = _view(payload, dtype, ends[-1] + schema * wide)
        if not np.isfinite(values).all():
            raise Invalid("the solved head is not finite")
        _, frame, head, lying, random = np.split(values, ends)
        model = model.with_head(head, frame.reshape(2, width), random.reshape(schema, wide))
        return model.with_outlier_basis(lying.reshape(-1, width))


class TunedStatistics(HeadStatistics):
    """Steps don't move a wide head, so after the last one it is solved again, for the tuned encoder."""

    activity = "solving the head again"

    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> roster.Roster:
        """Tuned features are close to the first ones, so only the first sum's roster may give them."""
        founders = [member for member in members if member.shard_id in self.state.progress.founders]
        complete = len(founders) == len(self.state.progress.founders)
        return (
            roster.of_all_rows(founders, self.state.progress.head_is_partial)
            if complete and not repeated
            else ()
        )

    def solution(self, total: Doubles, rows: int) -> Model:
        """The solved head and the stepped one err on different rows, so their mean beats both."""
        return super().solution(total, rows).averaged_with(self.state.model)

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        return self.state.with_model(self._received(payload)).with_progress(stage="score")

    def skipped(self, participants: Participants) -> State:
        return self.state.with_progress(stage="score", head_is_stale=True)


class NoisyFeatures(HeadStatistics):
    """Under `--epsilon`, one sum centres the features. Noise makes it safe to repeat."""

    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> roster.Roster:
        return roster.of_all_rows(members)

    def inputs(self, announcement: Announcement) -> list[str]:
        return []

    def size(self, rescoring: bool) -> int:
        return private_head.features_size(self.state.model.shape.width)

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        features = await source.checked("feature sum", source.learner.clipped_features(self.state.model))
        return source.with_noise(features, "training", portion)

    def solution(self, total: Doubles, rows: int) -> Model:
        return private_head.solve(self.state.model, total, rows)


class Update(Sum):
    """The weighted mean of the strategy's updates, each on rows that no earlier sum had."""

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


class NoisyGradient(Sum):
    """Under `--epsilon`, the head's clipped gradient over all rows."""

    is_step = True

    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> roster.Roster:
        return roster.of_all_rows(members)

    def size(self, rescoring: bool) -> int:
        return self.state.model.values.size

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        gradient = await source.checked("update", source.learner.clipped_gradient(self.state.model))
        return source.with_noise(gradient, "training", portion)

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        total = _wide(payload, self.size(False))
        return self.rules.stepped(
            self.state, (total / outcome.participants.rows).astype(np.float32), outcome.participants
        )


class Validation(Sum):
    """Tallies of the model in training and, where its last scores were on other rows, of the served one."""

    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> roster.Roster:
        seats = roster.of_validation_rows(members, holding_back=repeated)
        return seats if any(seat.held_back if repeated else seat.turn for seat in seats) else ()

    def rescores(self, seats: roster.Roster) -> bool:
        participants = Participants(0, tuple(sorted(seat.shard_id for seat in seats)))
        return needs_rescoring(self.state, participants, any(seat.held_back for seat in seats))

    def inputs(self, announcement: Announcement) -> list[str]:
        served = [self.state.served] if announcement.rescoring and self.state.served else []
        return [f"score {model.weights_hash}" for model in (self.state.model, *served)]

    def size(self, rescoring: bool) -> int:
        return validation.plain_tally(self.state.model).size * (1 + rescoring)

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        model, served = self.state.model, self.state.served or self.state.model
        models = [model, served.never_answering(model.schema)] if portion.rescoring else [model]
        tallies = [await source.checked("score", source.learner.score(one, portion.sample)) for one in models]
        return np.concatenate(tallies)

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        if self.rules.plan.robust == "off":
            return as_bytes(totals[0])
        rows = [seat.turn for seat in announcement.roster]
        tallies = Wide().decode(totals).reshape(len(rows), 1 + announcement.rescoring, -1)
        total = robust.plausible_tallies(tallies, rows, validation.plain_tally(self.state.model).rows_in)
        return as_bytes(Wide().encode(total, 1.0))

    def scores(self, total: Doubles, participants: Participants, partial: bool = False) -> ValidationResult:
        progress, tally = self.state.progress, validation.plain_tally(self.state.model)
        tallies = total.reshape(-1, tally.size)
        served_round = progress.served_metrics.round if progress.served_metrics else 0
        candidate, calibration = tally.read(tallies[0], progress.round) or (None, None)
        served, served_calibration = (len(tallies) > 1 and tally.read(tallies[1], served_round)) or (
            None,
            None,
        )
        return ValidationResult(candidate, served, participants, partial, calibration, served_calibration)

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        total = _wide(payload, self.size(outcome.rescoring))
        return self.rules.scored(self.state, self.scores(total, outcome.participants, outcome.partial))

    def skipped(self, participants: Participants) -> State:
        return self.rules.scored(self.state, ValidationResult(None, None, participants))


class NoisyValidation(Validation):
    """Under `--epsilon`, validation rows have the budget for one tally, of the last model."""

    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> roster.Roster:
        return () if repeated else roster.of_validation_rows(members, holding_back=False)

    def rescores(self, seats: roster.Roster) -> bool:
        return False

    def inputs(self, announcement: Announcement) -> list[str]:
        return []

    def size(self, rescoring: bool) -> int:
        return validation.noisy_tally(self.state.model).size + 1

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        """It ends with its noise's variance, which follows from the roster alone, and adds up as well."""
        counts = await super().term(source, replace(portion, rescoring=False))
        counts, units = validation.noisy_tally(self.state.model).for_noise(counts)
        noisy = source.with_noise(counts / units, "validation", portion) * units
        assert source.budget is not None
        return np.append(noisy, (source.budget.validation_noise(portion.noise) * portion.noise_share) ** 2)

    def scores(self, total: Doubles, participants: Participants, partial: bool = False) -> ValidationResult:
        tally, noise = validation.noisy_tally(self.state.model), math.sqrt(max(0, total[-1]))
        candidate, calibration = tally.read(total[:-1], self.state.progress.round, noise) or (None, None)
        return ValidationResult(candidate, None, participants, partial, calibration)


# Each stage's kind of sum, then the one that takes its place under `--epsilon`.
KINDS: dict[str, tuple[type[Sum], type[Sum]]] = {
    "solve": (HeadStatistics, NoisyFeatures),
    "step": (Update, NoisyGradient),
    "refit": (TunedStatistics, TunedStatistics),
    "score": (Validation, NoisyValidation),
}


def sum_for(
    rules: Rules,
    state: State,
    stage: str | None = None,
    *,
    partial: bool = False,
    shard_ids: tuple[str, ...] = (),
) -> Sum:
    """By default, the one that is due."""
    return KINDS[stage or state.progress.stage][rules.plan.private](rules, state, partial, shard_ids)


def _wide(payload: Bytes, count: int) -> Doubles:
    return Wide().decode(_view(payload, Wide().dtype, count))


def _view(payload: Bytes, dtype: np.dtype, count: int) -> np.ndarray:
    if payload.size != count * dtype.itemsize:
        raise Invalid("the payload has the wrong length")
    return payload.view(dtype)
