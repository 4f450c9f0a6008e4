"""The sums that solve a classifier's head, and those that train and score it under `--epsilon`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedp2p.model import Doubles
from fedp2p.privacy.cover import FEWEST_ROWS, beside_the_largest
from fedp2p.privacy.disclosure import HEAD
from fedp2p.privacy.fixed_point import Bytes, Integers, Wide, as_bytes
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Announcement, Member, Outcome, Participants
from fedp2p.protocol.state.serving import ValidationResult
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.task import Scored
from fedp2p.protocol.state.transitions import counting
from fedp2p.protocol.sums import robust, roster
from fedp2p.protocol.sums.kinds import Sum, Validation, array_in, wide_total
from fedp2p.protocol.sums.roster import Roster
from fedp2p.protocol.sums.source import Portion, TermSource
from fedp2p.strategies import recipe
from fedp2p.tasks.classifier import private_head
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.head import NoisyTally, SolvedHead
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.notes import HeadNotes

UNSOLVED_HEAD_WIDTH = 768  # that the recipe's rate for such a head is for; fewer features move a logit less
UNSOLVED_HEAD_STEPS = 4  # times the usual number


class HeadStatistics(Sum):
    """Sums of features and their Gram matrix, from which the head is solved."""

    term_name = "the head's statistics"
    activity = "solving the head"

    @property
    def model(self) -> Classifier:
        return Classifier.of(self.state.model)

    @property
    def notes(self) -> HeadNotes:
        return HeadNotes.of(self.state)

    def seats(self, members: Sequence[Member], repeated: bool) -> Roster:
        """Only all the founders give every row. So a sum without one can be taken again when it is back."""
        if not self.rules.plan.masks_possible or len(members) == 1:
            return roster.of_all_rows(members)
        founders = self._all_founders(members)
        if founders and not repeated:
            return roster.of_all_rows(founders)
        seats = roster.of_all_rows(founders or members, holding_back=True)
        return seats if beside_the_largest([seat.held_back for seat in seats]) >= FEWEST_ROWS else ()

    def inputs(self, announcement: Announcement) -> list[str]:
        return [HEAD] if len(announcement.roster) > 1 else []  # only the aggregator reads this sum

    @property
    def has_new_features(self) -> bool:
        return bool(self.model.feature_seed)

    @property
    def wide(self) -> int:
        """The few rows by which two sums differ could hide no random features that both have.

        A later version's are drawn for its founders, so the founders' own sum shares them with no other.
        """
        has_its_own = self.has_new_features and self.shard_ids == self.state.attendance.founders
        return 0 if self.partial and not has_its_own else self.notes.wide

    def size(self, rescoring: bool) -> int:
        width = self.state.shape.width + self.wide
        return SolvedHead.of(self.rules.task).statistics_size(width, len(self.model.labels))

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        answer = source.learner.ask(ClassifierCalls.statistics, self.model, portion.sample, self.wide)
        return await source.checked("head statistics", answer)

    def solution(self, total: Doubles, rows: int) -> Classifier:
        """Raises `ValueError`."""
        return SolvedHead.of(self.rules.task).solve(self.model, total, self.wide)

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        """A solve differs in its last bits between machines, so its solution is sent and not its sum."""
        terms, rows = Wide().decode(totals), [seat.turn for seat in announcement.roster]
        total = terms[0] if self.rules.plan.robust == "off" else robust.plausible_statistics(terms, rows)
        model = self.solution(total, sum(rows))
        basis = model.outlier_basis
        parts = np.array(len(basis)), model.feature_scaling, model.head, basis, model.wide
        return as_bytes(np.concatenate([part.ravel() for part in parts]).astype("<f4"))

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        participants, model = outcome.participants, self._received(payload)
        state = counting(self.state, participants)
        state = replace(
            state,
            model=model,
            progress=replace(state.progress, round=state.progress.round + 1),
            attendance=replace(state.attendance, solvers=participants.shard_ids),
            notes=replace(self.notes, partial=self.partial, narrowed=self.wide < self.notes.wide),
        )
        if self.rules.plan.private:  # then only the scaling is set, and there is nothing to serve yet
            return state.at_stage("step")
        state = replace(state, served=model, scoring=replace(state.scoring, served_is="solved"))
        return _noting_absence(state, participants).at_stage("score")

    def skipped(self, participants: Participants) -> State:
        """Steps train the head from zero. With no adapters, that takes more of them and a higher rate."""
        plan, model, steps = self.rules.plan, self.model, self.state.progress.steps
        state = replace(self.state, notes=replace(self.notes, unsolved=True))
        if plan.tune == "head" and not plan.private:
            steps = steps if plan.epochs else UNSOLVED_HEAD_STEPS * steps
            rate_gain = recipe.UNSOLVED_HEAD_RATE / recipe.SYNC_RATES["head"]
            gain = 1.0 if plan.rate else rate_gain * math.sqrt(UNSOLVED_HEAD_WIDTH / state.shape.width)
            centre, scale = model.feature_scaling  # a gain on the features acts as one on the rate
            model = model.with_head(model.head, np.stack([centre, scale * np.float32(gain)]))
        state = replace(state, model=model, progress=replace(state.progress, stage="step", steps=steps))
        return state if plan.private else _noting_absence(state, participants)

    def _all_founders(self, members: Sequence[Member]) -> list[Member]:
        """None, unless all are here."""
        founders = [member for member in members if member.shard_id in self.state.attendance.founders]
        return founders if len(founders) == len(self.state.attendance.founders) else []

    def _received(self, payload: Bytes) -> Classifier:
        model, dtype = self.model, np.dtype("<f4")
        labels, width = len(model.labels), model.shape.width
        basis_rows = float(array_in(payload[: dtype.itemsize], dtype, 1)[0])
        if basis_rows not in (0, *range(2, 3 + width)):
            raise Invalid("the solved head has the wrong form")
        ends = np.cumsum([1, model.feature_scaling.size, model.head.size, int(basis_rows) * width])
        wide = self.wide if payload.size > ends[-1] * dtype.itemsize else 0
        values = array_in(payload, dtype, ends[-1] + labels * wide)
        if not np.isfinite(values).all():
            raise Invalid("the solved head is not finite")
        _, scaling, head, basis, random = np.split(values, ends)
        model = model.with_head(head, scaling.reshape(2, width), random.reshape(labels, wide))
        return model.with_outlier_basis(basis.reshape(-1, width))


class TunedStatistics(HeadStatistics):
    """Steps don't move a wide head, so after the last one it is solved again, for the tuned encoder."""

    term_name = "the tuned head's statistics"
    activity = "solving the head again"
    rows_as_in = "solve"

    def seats(self, members: Sequence[Member], repeated: bool) -> Roster:
        """Tuned features are close to the first ones, so only the first sum's roster may give them."""
        return () if repeated else roster.of_all_rows(self._all_founders(members), self.notes.partial)

    def solution(self, total: Doubles, rows: int) -> Classifier:
        """The solved head and the stepped one err on different rows, so their mean beats both."""
        return super().solution(total, rows).averaged_with(self.model)

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        return replace(self.state, model=self._received(payload)).at_stage("score")

    def skipped(self, participants: Participants) -> State:
        return replace(self.state, notes=replace(self.notes, stale=True)).at_stage("score")


class NoisyFeatures(HeadStatistics):
    """One sum centres the features. Noise makes it safe to repeat."""

    def seats(self, members: Sequence[Member], repeated: bool) -> Roster:
        return roster.of_all_rows(members)

    def inputs(self, announcement: Announcement) -> list[str]:
        return []

    def size(self, rescoring: bool) -> int:
        return private_head.features_size(self.state.shape.width)

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        answer = source.learner.ask(ClassifierCalls.clipped_features, self.model)
        return source.with_noise(await source.checked("feature sum", answer), "training", portion)

    def solution(self, total: Doubles, rows: int) -> Classifier:
        return private_head.solve(self.model, total, rows)


class NoisyGradient(Sum):
    """The head's clipped gradient over all rows."""

    term_name = "updates"
    is_step = True

    def seats(self, members: Sequence[Member], repeated: bool) -> Roster:
        return roster.of_all_rows(members)

    def size(self, rescoring: bool) -> int:
        return self.state.model.values.size

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        answer = source.learner.ask(ClassifierCalls.clipped_gradient, Classifier.of(self.state.model))
        return source.with_noise(await source.checked("update", answer), "training", portion)

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        mean = wide_total(payload, self.size(False)) / outcome.participants.rows
        return self.rules.stepped(self.state, mean.astype(np.float32), outcome.participants)


class NoisyValidation(Validation):
    """Validation rows have the budget for one tally, of the last model."""

    @property
    def tally(self) -> NoisyTally:
        return SolvedHead.of(self.rules.task).noisy_tally(self.state.model.schema)

    def seats(self, members: Sequence[Member], repeated: bool) -> Roster:
        return () if repeated else roster.of_validation_rows(members, holding_back=False)

    def rescores(self, seats: Roster) -> bool:
        return False

    def inputs(self, announcement: Announcement) -> list[str]:
        return []

    def size(self, rescoring: bool) -> int:
        return self.tally.size + 1

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        """It ends with its noise's variance, which follows from the roster alone, and adds up as well."""
        counts, units = self.tally.for_noise(await super().term(source, replace(portion, rescoring=False)))
        noisy = source.with_noise(counts / units, "validation", portion) * units
        assert source.budget is not None
        return np.append(noisy, (source.budget.validation_noise(portion.noise) * portion.noise_share) ** 2)

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        state, total = self.state, wide_total(payload, self.size(False))
        read = self.tally.read(total[:-1], state.progress.round, math.sqrt(max(0, total[-1])))
        candidate = read and Scored(read[0], Classifier.of(state.model).with_calibration(read[1]))
        result = ValidationResult(candidate, None, outcome.participants, outcome.partial, noisy=True)
        return self.rules.scored(state, result)


PLAIN_SUMS: dict[str, type[Sum]] = {"solve": HeadStatistics, "refit": TunedStatistics}
PRIVATE_SUMS: dict[str, type[Sum]] = {"solve": NoisyFeatures, "step": NoisyGradient, "score": NoisyValidation}


def _noting_absence(state: State, participants: Participants) -> State:
    """A head is owed only once, so that a founder that keeps failing can't cause run after run."""
    lacks_rows = not set(state.attendance.founders) <= set(participants.shard_ids)
    return replace(
        state,
        attendance=replace(state.attendance, owed=lacks_rows and not state.heritage.repeats),
        notes=replace(HeadNotes.of(state), lacks_rows=lacks_rows),
    )
