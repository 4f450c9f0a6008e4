"""The sums that train and score a classifier under `--epsilon`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedp2p.model import Doubles
from fedp2p.privacy.fixed_point import Bytes
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Announcement, Member, Outcome, Participants
from fedp2p.protocol.state.serving import ValidationResult
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.task import Scored
from fedp2p.protocol.state.transitions import counting
from fedp2p.protocol.sums import roster
from fedp2p.protocol.sums.kinds import Sum, Validation, wide_total
from fedp2p.protocol.sums.roster import Roster
from fedp2p.protocol.sums.source import Portion, TermSource
from fedp2p.tasks.classifier import private_head
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.head import NoisyTally, SolvedHead
from fedp2p.tasks.classifier.lists import CROSSINGS
from fedp2p.tasks.classifier.model import Classifier


class NoisyFeatures(Sum):
    """One sum centres the features. There is nothing to serve yet."""

    term_name = "the head's statistics"
    activity = "solving the head"

    def size(self, rescoring: bool) -> int:
        return private_head.features_size(self.state.shape.width)

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        answer = source.learner.ask(ClassifierCalls.clipped_features, Classifier.of(self.state.model))
        return source.with_noise(await source.checked("feature sum", answer), "training", portion)

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        participants, total = outcome.participants, wide_total(payload, self.size(False))
        state = counting(self.state, participants)
        try:
            model = private_head.solve(Classifier.of(state.model), total, participants.rows)
        except ValueError as error:
            raise Invalid(str(error)) from error
        return replace(
            state,
            model=model,
            progress=replace(state.progress, round=state.progress.round + 1, stage="step"),
            attendance=replace(state.attendance, solvers=participants.shard_ids),
        )

    def skipped(self, participants: Participants) -> State:
        return self.state.at_stage("step")


class NoisyGradient(Sum):
    """The head's clipped gradient over all rows."""

    term_name = "updates"
    is_step = True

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
        exact = await super().term(source, replace(portion, rescoring=False))
        counts, units = self.tally.for_noise(exact[:-CROSSINGS])
        noisy = source.with_noise(counts / units, "validation", portion) * units
        assert source.budget is not None
        return np.append(noisy, (source.budget.validation_noise(portion.noise) * portion.noise_share) ** 2)

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        state, total = self.state, wide_total(payload, self.size(False))
        read = self.tally.read(total[:-1], state.progress.round, math.sqrt(max(0, total[-1])))
        candidate = read and Scored(read[0], Classifier.of(state.model).with_calibration(read[1]))
        result = ValidationResult(candidate, None, outcome.participants, outcome.partial, noisy=True)
        return self.rules.scored(state, result)


PRIVATE_SUMS: dict[str, type[Sum]] = {"solve": NoisyFeatures, "step": NoisyGradient, "score": NoisyValidation}
