"""A task file's run: the members agree on the initial values, and then take steps."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.model import Doubles, Model, Shape
from fedp2p.privacy.fixed_point import Bytes, Integers, as_bytes
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Announcement, Outcome, Participants
from fedp2p.protocol.state.scores import Scores
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.task import Scored, Task
from fedp2p.protocol.sums.kinds import Sum, wide_total
from fedp2p.protocol.sums.source import Portion, TermSource
from fedp2p.tasks.file.calls import FileCalls
from fedp2p.tasks.file.model import ModuleWeights
from fedp2p.tasks.file.outline import TaskOutline
from fedp2p.tasks.file.scores import UNITS, TaskScores, figures_in, from_digits, scores_from

FINER = 2.0**16  # than the step of a sum, which would round small weights


class InitialValues(Sum):
    """The mean of the members' initial values.

    One seed gives them the same, except that processors and releases of torch draw a little differently. So a
    model can't rest on the seed, and holds the values themselves.
    """

    term_name = "initial values"
    activity = "agreeing on the initial values"
    trains = False

    def size(self, rescoring: bool) -> int:
        return 1 + self.state.shape.body

    async def term(self, source: TermSource, portion: Portion) -> Doubles:
        values = await source.checked("initial value", source.learner.ask(FileCalls.initial_values))
        return np.concatenate([[FINER], values * FINER], dtype=np.float64)

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        """Under a robust rule, which has each term apart, this is their median."""
        return as_bytes(np.sort(totals, axis=0)[len(totals) // 2])

    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        state, total = self.state, wide_total(payload, self.size(False))
        if total[0] < FINER:
            raise Invalid("the initial values are those of no member")
        model = replace(ModuleWeights.of(state.model), initial=(total[1:] / total[0]).astype(np.float32))
        return replace(state, model=model, progress=replace(state.progress, stage="step", round=1))

    def skipped(self, participants: Participants) -> State:
        """No step can do without them, so they are summed again."""
        return self.state


class FileTask(Task):
    """Without an outline it can read and compare its versions, but can't train."""

    worker = "fedp2p.tasks.file.worker:FileWorker"
    model_type = ModuleWeights
    scores_type = TaskScores

    def __init__(self, plan: Plan, outline: TaskOutline | None = None) -> None:
        if outline:
            defaults = {name: getattr(outline.declared, name) for name in ("rate", "epochs", "batch_size")}
            plan = structs.replace(
                plan, **{name: getattr(plan, name) or one for name, one in defaults.items()}
            )
        super().__init__(plan)
        self._layout = outline.layout if outline else {}
        self._scores = outline.declared.scores if outline else ()

    def blank(self, shape: Shape, schema: tuple[str, ...], seed: int) -> Model:
        return ModuleWeights((), np.zeros(shape.body, np.float32), np.zeros(0, np.float32), self._layout)

    def largest_model(self, shape: Shape) -> tuple[int, int]:
        return shape.body, shape.body

    def sums(self) -> Mapping[str, type[Sum]]:
        return {"initial": InitialValues}

    def started(self, state: State, participants: Participants) -> State:
        return state.at_stage("initial")

    def tally_size(self, model: Model) -> int:
        return figures_in(self._scores) * len(UNITS)

    def rows_in(self, model: Model, tally: Doubles) -> float:
        rows = float(from_digits(tally)[0])
        return rows if rows >= 0 else math.inf

    def scored(self, model: Model, total: Doubles, round_number: int) -> Scored | None:
        scores = self.scores_of(total, round_number)
        return Scored(scores, model) if scores else None

    def scores_of(self, tally: Doubles, round_number: int) -> TaskScores | None:
        return scores_from(tally, self._scores, round_number)

    def worse_version(self, earlier: Scores, later: Scores) -> str:
        was, now = TaskScores.of(earlier), TaskScores.of(later)
        if not (was and now and now.is_clearly_worse(was)):
            return ""
        if was.judge and now.judge:
            return f"its {now.judge.name} is {now.judge.stated}, against {was.judge.stated}"
        return f"its loss is {now.loss:.4g}, against {was.loss:.4g}"
