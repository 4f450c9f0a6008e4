"""How a state moves on. A run goes start, solve, score, then steps with a score now and then, to done."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.config.plan import Plan
from fedp2p.model import Floats, Shape
from fedp2p.privacy.cover import spare_features
from fedp2p.privacy.fixed_point import SMALLEST_RANGE, first_ranges
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import (
    MAX_SENTENCE_CHARS,
    Opening,
    Origin,
    ParticipantList,
    Participants,
    Position,
    Spending,
)
from fedp2p.protocol.state.serving import ValidationResult, judged, tuning_is_futile
from fedp2p.protocol.state.state import MAX_CREDITS, Progress, State, short_hash
from fedp2p.strategies import recipe
from fedp2p.strategies.strategy import Memory, Strategy, blame
from fedp2p.tasks.classifier.model import Classifier as Model

SCORES_PER_RUN = 6
MOST_ACCUMULATION, FEWEST_ROUNDS = 8, 40
# Rows that took part in under half of a run ask for another, but members that keep failing only twice.
ENOUGH_CREDIT = 0.5
MOST_REPEATS = 2
NO_BUDGET = "the members' privacy budgets were spent before its first step"


class StepFailed(Invalid):
    """The strategy can't apply a sum to this state."""


@dataclass(frozen=True)
class Rules:
    plan: Plan
    strategy: Strategy

    def started(
        self, parent: State | None, shape: Shape, opening: Opening, participants: Participants
    ) -> State:
        """From the pretrained encoder. Of its parent, a run keeps only what the federation must remember."""
        past = parent.progress if parent else _no_past(participants)
        present = {member.id for member in participants.newcomers}
        repeat = past.stage == "done" and not (past.failure or past.replanned or opening.requests)
        version = past.version + bool(parent and parent.is_version)
        erases = any(request.erase for request in opening.requests.values())
        progress = Progress(
            position=structs.replace(past.position, run=past.position.run + 1),
            origin=past.origin,
            aggregator=past.aggregator,
            stage="solve" if self.plan.start == "solved" else "step",
            step=0,
            accumulation=1,
            steps=self._steps(participants.rows),
            round=0,
            version=version,
            former=tuple(
                one for one in _joined(past.former, past.members) if one.id not in present and one.rows
            ),
            requests=past.requests.after(past.position.run + 1, opening.requests, present),
            spending=past.spending,
            erasures=past.erasures + erases,
            erased_before=version if erases else past.erased_before,
            repeats=past.repeats + 1 if repeat and past.credit.keys() >= set(participants.shard_ids) else 0,
            credit=dict.fromkeys(participants.shard_ids, 0.0),
            turns=dict.fromkeys(participants.shard_ids, 0),
            founders=participants.shard_ids,
            wide=min(self.plan.wide, spare_features(participants.hiding, shape.width)),
        )
        # Other rows get other random features, so that no two wide Gram matrices can be subtracted.
        draw = int(short_hash(participants.shard_ids)[:8], 16) + 1 if parent else 0
        return _counting(self._blank(progress, shape, opening.schema, draw), participants)

    def replanned(self, earlier: State, shape: Shape) -> State:
        """Carries the federation over to this plan, in which the earlier state's models mean nothing."""
        past = earlier.progress
        progress = Progress(
            position=structs.replace(past.position, hash=short_hash(past.position.hash, "replanned")),
            origin=past.origin,
            aggregator=None,
            stage="done",
            step=0,
            steps=1,
            round=0,
            version=past.version + earlier.is_version,
            members=past.members,
            former=past.former,
            requests=past.requests,
            spending=past.spending,
            erasures=past.erasures,
            erased_before=past.erased_before,
            replanned=True,
            credit=dict.fromkeys(past.credit, 0.0),
        )
        return self._blank(progress, shape, earlier.model.schema, 0)

    def solved(self, state: State, model: Model, participants: Participants) -> State:
        state = _counting(replace(state, model=model), participants).with_progress(
            round=state.progress.round + 1, solvers=participants.shard_ids, head_is_unsolved=False
        )
        if self.plan.private:  # then only the frame is set, and there is nothing to serve yet
            return state.with_progress(stage="step")
        if state.served is None:
            state = replace(state, served=model).with_progress(served_is="solved")
        return _noting_absence(state, participants).with_progress(stage="score")

    def unsolved(self, state: State, participants: Participants) -> State:
        """Steps train the head from zero, which takes more of them."""
        model, progress = state.model, state.progress
        state = state if self.plan.private else _noting_absence(state, participants)
        state = state.with_progress(stage="step", head_is_unsolved=True)
        gain, steps = recipe.unsolved_head(self.plan, model.shape.width, progress.steps)
        frame = np.stack([model.feature_scaling[0], model.feature_scaling[1] * np.float32(gain)])
        return state.with_model(model.with_head(model.head, frame)).with_progress(steps=steps)

    def before_steps(self, state: State) -> State:
        """The solved head stays served. Adapters learn little under a head that is sure of every row."""
        model = state.model
        if (model.random_features or model.multi_label) and model.shape.body:
            model = model.softened(recipe.SOFTENING)
        elif recipe.relearns_head(self.plan, state.progress.steps, model.shape.width):
            model = model.with_head(np.zeros_like(model.head), model.feature_scaling)
        return state.with_model(model).with_progress(stage="step")

    def stepped(self, state: State, mean: Floats, participants: Participants) -> State:
        """Raises `StepFailed`."""
        progress = state.progress
        weights = participants.weights
        if weights and weights.summed != weights.due:  # so each row has its weight, if not in each step
            mean = mean * np.float32(weights.summed / weights.due)
        values, memory = self._applied(state, mean)
        if progress.accumulation > 1:  # fewer steps, each on more rows, can each go further
            gain = np.float32(math.sqrt(math.sqrt(progress.accumulation)))
            values = state.model.values + gain * (values - state.model.values)
        if not np.isfinite(values).all():
            raise StepFailed("a step would leave the model not finite; lower --rate")
        state = _counting(replace(state, model=state.model.with_values(values), memory=memory), participants)
        full_run = max(
            progress.steps, self._steps(max(1, participants.rows))
        )  # it may have begun with far fewer rows
        taken = max(1, min(progress.accumulation, progress.steps - progress.step))
        says = {
            shard_id: taken * (1 + participants.made_up.get(shard_id, 0))
            for shard_id in participants.shard_ids
        }
        turns = progress.turns | {
            shard_id: progress.turns.get(shard_id, 0) + say for shard_id, say in says.items()
        }
        state = state.with_progress(
            step=progress.step + taken,
            round=progress.round + 1,
            credit=credited(progress.credit, {shard_id: say / full_run for shard_id, say in says.items()}),
            turns=dict(list(turns.items())[-MAX_CREDITS:]),
        )
        return state.with_progress(stage=self._stage_after_step(state))

    def paced(self, state: State, accumulation: int) -> State:
        """On slow links, a round takes the rows of several steps. Enough rounds must remain to learn in."""
        plan = self.plan
        may_accumulate = plan.strategy_name == "sync" and plan.batch_size is None and not plan.private
        longest = min(MOST_ACCUMULATION, state.progress.steps // FEWEST_ROUNDS) if may_accumulate else 1
        return state.with_progress(accumulation=max(1, min(accumulation, longest)))

    def scored(self, state: State, scores: ValidationResult) -> State:
        state = judged(_counting(state, scores.participants), scores)
        if state.progress.step >= state.progress.steps:
            return self._finished(state)
        if self._stops_early(state):
            # The served head has all of the founders' rows, so they need not ask for another run.
            credit = credited(state.progress.credit, dict.fromkeys(state.progress.founders, 1.0))
            return self._finished(state.with_progress(credit=credit, stopped_early=True))
        return state.with_progress(stage="step") if state.progress.step else self.before_steps(state)

    def cut_short(self, state: State, tried_by: tuple[str, ...]) -> State:
        """Budgets ran out. The model in training is served, as no score can come to choose another."""
        if not state.progress.step:
            return failed(state, NO_BUDGET, tried_by)
        return self._finished(replace(state, served=state.model).with_progress(served_is="tuned"))

    def score_is_due(self, step: int, steps: int) -> bool:
        interval = math.ceil(steps / SCORES_PER_RUN)
        return step >= steps or (not self.plan.private and step % interval == 0)

    def update_size(self, state: State) -> int:
        return state.model.values.size * len(self.strategy.first_ranges())

    def first_ranges(self, model: Model) -> Floats:
        return first_ranges(model.values.size, self.strategy.first_ranges())

    def can_go_on_from(self, state: State) -> bool:
        """For a member's state. Only a strategy knows the form of its memory, so a step is tried."""
        if not state.done and state.ranges.size != self.first_ranges(state.model).size:
            return False
        if state.memory and state.progress.step < state.progress.steps:
            try:
                self._applied(state, np.zeros(self.update_size(state), np.float32))
            except StepFailed:
                return False
        return True

    def _blank(self, progress: Progress, shape: Shape, schema: tuple[str, ...], draw: int) -> State:
        model = Model.blank(shape, schema, feature_seed=draw, multi_label=self.plan.multi_label)
        return State(
            progress, model, None, {}, np.full(self.first_ranges(model).size, SMALLEST_RANGE, np.float32)
        )

    def _stage_after_step(self, state: State) -> str:
        progress, model = state.progress, state.model
        if progress.step < progress.steps:
            passed = range(progress.step, progress.step - progress.accumulation, -1)
            return "score" if any(self.score_is_due(step, progress.steps) for step in passed) else "step"
        # A head solved from the founders' rows alone would forget what others have taught it.
        founders_alone = set(progress.turns) == set(progress.founders)
        return "refit" if model.random_features and model.shape.body and founders_alone else "score"

    def _stops_early(self, state: State) -> bool:
        """Never while some member's rows could reach the model only through steps."""
        progress = state.progress
        complete = not progress.head_lacks_rows and set(progress.turns) <= set(progress.founders)
        if self.plan.epochs is not None or not complete or progress.served_is != "solved":
            return False
        if progress.step == 0:
            return not recipe.steps_after_solving(self.plan)
        return 2 * progress.step >= progress.steps and tuning_is_futile(progress)

    def _finished(self, state: State) -> State:
        progress, served = state.progress, state.served or state.model
        # A head that steps have learnt anew, from every founder's rows, owes nothing to the solved one.
        relearnt = recipe.relearns_head(self.plan, progress.steps, served.shape.width)
        heard = all(progress.credit.get(shard_id, 0) >= ENOUGH_CREDIT for shard_id in progress.founders)
        superseded = progress.served_is == "tuned" and relearnt and heard and not progress.wide
        return replace(state, model=served, served=served, memory={}).with_progress(
            stage="done",
            origin=structs.replace(progress.origin, finished=True),
            head_is_owed=progress.head_is_owed and not superseded,
            head_lacks_rows=progress.head_lacks_rows and not superseded,
        )

    def _applied(self, state: State, mean: Floats) -> tuple[Floats, Memory]:
        progress, before = state.progress, state.model.values
        try:
            with np.errstate(all="ignore"):
                values, memory = self.strategy.apply(
                    before, mean, state.memory, progress.step, progress.steps
                )
                # As a snapshot would store them, so that a member that fetches the state gets the same bits.
                memory = {name: np.asarray(array, np.float32).reshape(-1) for name, array in memory.items()}
                return values.astype(np.float32, copy=False).reshape(before.shape), memory
        except Exception as error:  # a strategy may be the user's own code
            raise StepFailed(blame("apply", error)) from error

    def _steps(self, rows: int) -> int:
        if self.plan.private:
            return recipe.private_steps(self.plan)
        if self.strategy.trains_locally:
            return recipe.local_rounds(self.plan)
        return recipe.sync_steps(self.plan, rows)


def failed(state: State, cause: str, tried_by: tuple[str, ...]) -> State:
    """The run is over, and whatever was served still is."""
    state = replace(state, model=state.served or state.model, memory={})
    return state.with_progress(
        stage="done", failure=cause[:MAX_SENTENCE_CHARS], tried_by=tried_by, head_is_owed=False
    )


def charged(state: State, participants: Participants) -> State:
    """With a note of the members' noisy terms, while its position is still that of its parent."""
    progress, shard_ids = state.progress, set(participants.shard_ids)
    latest = {
        member.id: Spending(member.shard_id, progress.position.run, progress.position.height, member.epsilon)
        for member in progress.members
        if member.shard_id in shard_ids
    }
    earlier = [(member, spending) for member, spending in progress.spending.items() if member not in latest]
    return state.with_progress(spending=dict([*earlier, *latest.items()][-MAX_MEMBERS:]))


def can_solve_again(state: State, shard_ids: Iterable[str]) -> bool:
    """The head was solved without a founder, and all are here again."""
    return state.progress.head_is_owed and set(state.progress.founders) <= set(shard_ids)


def credited(credit: dict[str, float], amounts: dict[str, float]) -> dict[str, float]:
    earned = {shard_id: credit.get(shard_id, 0.0) + amount for shard_id, amount in amounts.items()}
    idle = [(shard_id, value) for shard_id, value in credit.items() if shard_id not in earned]
    return dict([*idle, *earned.items()][-MAX_CREDITS:])


def _no_past(participants: Participants) -> Progress:
    origin = Origin(short_hash(participants.shard_ids))  # tags are keyed by their members' secrets
    return Progress(
        position=Position(), origin=origin, aggregator=None, stage="done", step=0, steps=1, round=0, credit={}
    )


def _joined(members: ParticipantList, newcomers: ParticipantList) -> ParticipantList:
    """One that comes with other rows takes its own place."""
    return tuple({member.id: member for member in (*members, *newcomers)}.values())[-MAX_MEMBERS:]


def _noting_absence(state: State, participants: Participants) -> State:
    """A head is owed only once, so that a founder that keeps failing can't cause run after run."""
    progress = state.progress
    lacks_rows = not set(progress.founders) <= set(participants.shard_ids)
    return state.with_progress(head_lacks_rows=lacks_rows, head_is_owed=lacks_rows and not progress.repeats)


def _counting(state: State, participants: Participants) -> State:
    """The state with these members, and their privacy guarantee, counted in."""
    progress = state.progress
    if participants.epsilon <= progress.epsilon and not participants.newcomers:
        return state
    return state.with_progress(
        epsilon=max(progress.epsilon, participants.epsilon),
        members=_joined(progress.members, participants.newcomers),
    )
