"""What one label and several tags share. A run solves the head, scores it, then tunes by steps."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from msgspec import structs

from fedp2p.config.plan import MAX_LABELS, MAX_WIDE, Plan
from fedp2p.errors import listed
from fedp2p.model import Doubles, Model, Shape
from fedp2p.privacy.cover import spare_features
from fedp2p.protocol.records import Participants
from fedp2p.protocol.state.scores import Scores
from fedp2p.protocol.state.serving import tuning_is_futile
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.task import Scored
from fedp2p.protocol.state.transitions import ENOUGH_CREDIT
from fedp2p.protocol.sums.kinds import Sum
from fedp2p.strategies import recipe
from fedp2p.tasks.classifier.head import SolvedHead
from fedp2p.tasks.classifier.lists import CROSSINGS, crossings_in, label_lists
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.notes import HeadNotes
from fedp2p.tasks.classifier.private_sums import PRIVATE_SUMS
from fedp2p.tasks.classifier.scores.comparison import worse_on_recorded_scores
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.sums import PLAIN_SUMS

HEAD_REACH = 75  # 33 steps of a base-sized encoder
FEW_FOUNDERS = 8  # each term adds its own rounding error to a sum
SOFTENING = 0.45  # of the logits of a solved head that stays, before adapters train under it
SHORT, SHORT_SOFTENING = recipe.Schedule(epochs=2, scores=2), 0.3


class ClassifierTask(SolvedHead):
    model_type = Classifier
    scores_type = Metrics
    notes_type = HeadNotes
    noun = "label"

    def strategy_plan(self) -> Plan:
        return self.plan

    @property
    def fixed_schema(self) -> tuple[str, ...] | None:
        return self.plan.labels

    def objection(self, schema: Collection[str]) -> str:
        if len(schema) < 2:
            return f"every row has the one label {listed(schema)}; waiting for a member with another"
        if len(schema) > MAX_LABELS:
            return (
                f"the members have {len(schema):,} labels, and the limit is {MAX_LABELS:,}; "
                "choose with --labels"
            )
        return ""

    def largest_model(self, shape: Shape) -> tuple[int, int]:
        solving = (shape.width + MAX_WIDE) ** 2  # the probes and their products, while the head is refined
        return shape.size(MAX_LABELS), MAX_LABELS * MAX_WIDE + (4 + shape.width) * shape.width + solving

    def sums(self) -> Mapping[str, type[Sum]]:
        return PRIVATE_SUMS if self.plan.private else PLAIN_SUMS

    def started(self, state: State, participants: Participants) -> State:
        notes = HeadNotes(wide=min(self.plan.wide, spare_features(participants.hiding, state.shape.width)))
        held = [member.names_among(state.model.schema) for member in state.attendance.members]
        lists = () if self.fixed_schema else label_lists(state.model.schema, held)
        state = replace(state, model=replace(Classifier.of(state.model), lists=lists), notes=notes)
        return state.at_stage("solve" if self.plan.start == "solved" else "step")

    def relearns_head(self, steps: int, width: int) -> bool:
        """Adapters learn less under a head that fits the rows already, so a run long enough starts anew."""
        plan = self.plan
        reach = recipe.peak_rate(plan, recipe.SYNC_RATES) * steps * width  # as far as Adam can move a logit
        return plan.tune == "lora" and plan.base_strategy == "sync" and reach >= HEAD_REACH

    def softens_head(self, model: Classifier) -> bool:
        """Steps don't move random features' weights, so such a head can't be learnt anew.

        Own heads are solved again, and do better on features that had no blank head to teach.
        """
        return bool(model.random_features or model.lists)

    def is_short(self, state: State) -> bool:
        """With many rows and a softer wide head, a third epoch and a second solve add next to nothing."""
        model = Classifier.of(state.model)
        suits = self._takes_small_steps and bool(model.random_features) and not model.lists
        return suits and self.plan.recipe == "short" and state.progress.founders_rows >= SHORT.many_rows

    def schedule_of(self, state: State) -> recipe.Schedule:
        return SHORT if self.is_short(state) else self.schedule

    def before_steps(self, state: State) -> State:
        """The solved head stays served. Adapters learn little under a head that is sure of every row."""
        model = Classifier.of(state.model)
        if self.softens_head(model) and state.shape.body:
            model = model.softened(SHORT_SOFTENING if self.is_short(state) else SOFTENING)
        elif self.relearns_head(state.progress.steps, state.shape.width):
            model = model.with_head(np.zeros_like(model.head), model.feature_scaling)
        return replace(state, model=model)

    def update_bits(self, state: State) -> int:
        """8 bits clip a term that is far larger than the mean. Under a head that fits already, few are."""
        plan = self.plan
        has_one_sum = plan.mode == "aggregate" and plan.robust == "off"
        suits = self._takes_small_steps and has_one_sum and len(state.attendance.founders) <= FEW_FOUNDERS
        return 8 if suits and Classifier.of(state.model).random_features else 16

    def stops_early(self, state: State) -> bool:
        """Tuning never does while some member's rows could reach the model only through steps."""
        plan, progress, attendance = self.plan, state.progress, state.attendance
        complete = not HeadNotes.of(state).lacks_rows and set(attendance.turns) <= set(attendance.founders)
        if plan.epochs is not None or state.scoring.served_is != "solved":
            return False
        if progress.step == 0:  # with the encoder frozen, sync steps find no better head than the solved one
            return plan.tune == "head" and plan.strategy_name == "sync"
        return complete and 2 * progress.step >= progress.steps and tuning_is_futile(state.scoring)

    def stage_after_steps(self, state: State) -> str:
        # A head solved from the founders' rows alone would forget what others have taught it.
        founders_alone = set(state.attendance.turns) == set(state.attendance.founders)
        is_due = Classifier.of(state.model).random_features and not self.is_short(state)
        return "refit" if is_due and state.shape.body and founders_alone else "score"

    def finished(self, state: State) -> State:
        """A head that steps have learnt anew, from every founder's rows, owes nothing to the solved one."""
        attendance, notes = state.attendance, HeadNotes.of(state)
        relearnt = self.relearns_head(state.progress.steps, state.shape.width)
        relearnt = relearnt and not Classifier.of(state.model).lists
        heard = all(attendance.credit.get(one, 0) >= ENOUGH_CREDIT for one in attendance.founders)
        if state.scoring.served_is == "tuned" and relearnt and heard and not notes.wide:
            attendance, notes = replace(attendance, owed=False), replace(notes, lacks_rows=False)
        return replace(state, attendance=attendance, notes=notes)

    def shortfalls(self, state: State) -> list[str]:
        attendance, notes = state.attendance, HeadNotes.of(state)
        names = {member.shard_id: member.name for member in attendance.members}
        unheard = [names.get(one, "a member") for one in attendance.founders if one not in attendance.solvers]
        again = ", and will be solved again when that member is back" if attendance.owed else ""
        applying = {
            f"the head was solved without the rows of {listed(unheard) or 'a member'}{again}": (
                notes.lacks_rows
            ),
            "the head could not be solved, so it was trained by steps alone, and may be weaker": (
                notes.unsolved
            ),
            "the wide head could not be solved again after tuning, so it may be a little weaker": (
                notes.stale and state.scoring.served_is == "tuned"
            ),
        }
        return [warning for warning, applies in applying.items() if applies]

    def tally_size(self, model: Model) -> int:
        return self.tally(model.schema).size + CROSSINGS

    def rows_in(self, model: Model, tally: Doubles) -> float:
        return self.tally(model.schema).rows_in(tally[:-CROSSINGS])

    def scored(self, model: Model, total: Doubles, round_number: int) -> Scored | None:
        model = Classifier.of(model)
        if not (read := self.tally(model.schema).read(total[:-CROSSINGS], round_number)):
            return None
        scores = structs.replace(read[0], crossings=crossings_in(model.lists, total[-CROSSINGS:]))
        return Scored(scores, model.with_calibration(read[1]))

    def worse_version(self, earlier: Scores, later: Scores) -> str:
        return worse_on_recorded_scores(Metrics.of(earlier), Metrics.of(later))

    @property
    def _takes_small_steps(self) -> bool:
        return self.plan.tune == "lora" and self.plan.strategy_name == "sync"
