"""How a state moves on. A run is steps with a score now and then, and whatever stages its task adds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.config.plan import Plan
from fedp2p.model import Floats, Model, Shape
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
from fedp2p.protocol.state.serving import ValidationResult, judged
from fedp2p.protocol.state.state import MAX_CREDITS, Attendance, Heritage, Progress, State, short_hash
from fedp2p.protocol.state.task import Task
from fedp2p.strategies import recipe
from fedp2p.strategies.strategy import Memory, Strategy, blame

MOST_ACCUMULATION, FEWEST_ROUNDS = 8, 40
# Rows that took part in under half of a run ask for another, but members that keep failing only twice.
ENOUGH_CREDIT = 0.5
MOST_REPEATS = 2
NO_BUDGET = "the members' privacy budgets were spent before its first step"


class StepFailed(Invalid):
    """The strategy can't apply a sum to this state."""


@dataclass(frozen=True)
class Rules:
    task: Task
    strategy: Strategy

    @classmethod
    def of(cls, task: Task, strategy_for: Callable[[Plan], Strategy]) -> "Rules":
        return cls(task, strategy_for(task.strategy_plan()))

    @property
    def plan(self) -> Plan:
        return self.task.plan

    def started(
        self, parent: State | None, shape: Shape, opening: Opening, participants: Participants
    ) -> State:
        """From the pretrained encoder. Of its parent, a run keeps only what the federation must remember."""
        founders, position = participants.shard_ids, parent.position if parent else Position()
        progress = Progress(
            position=structs.replace(position, run=position.run + 1),
            stage="step",
            founders_rows=participants.rows,
            steps=self._steps(participants.rows, self.task.schedule),
        )
        attendance = Attendance(
            credit=dict.fromkeys(founders, 0.0), turns=dict.fromkeys(founders, 0), founders=founders
        )
        seed = int(short_hash(founders)[:8], 16) + 1 if parent else 0
        model = self.task.blank(shape, opening.schema, seed)
        state = self._blank(progress, _heritage(parent, opening, participants), attendance, shape, model)
        state = self.task.started(counting(state, participants), participants)
        if not opening.untrained:
            return state
        attendance = replace(state.attendance, credit=dict.fromkeys(founders, 1.0))  # so none asks again
        return self._finished(
            replace(state, progress=replace(state.progress, untrained=True), attendance=attendance)
        )

    def replanned(self, earlier: State, shape: Shape) -> State:
        """Carries the federation over to this plan, in which the earlier state's models mean nothing."""
        position, past = earlier.position, earlier.attendance
        return self._blank(
            Progress(
                position=structs.replace(position, hash=short_hash(position.hash, "replanned")),
                replanned=True,
            ),
            replace(earlier.heritage, version=earlier.next_version, repeats=0),
            Attendance(members=past.members, credit=dict.fromkeys(past.credit, 0.0)),
            shape,
            self.task.blank(shape, earlier.model.schema, 0),
        )

    def stepped(self, state: State, mean: Floats, participants: Participants) -> State:
        """Raises `StepFailed`."""
        progress, weights = state.progress, participants.weights
        if weights and weights.summed != weights.due:  # so each row has its weight, if not in each step
            mean = mean * np.float32(weights.summed / weights.due)
        values, memory = self._applied(state, mean)
        if progress.accumulation > 1:  # fewer steps, each on more rows, can each go further
            gain = np.float32(math.sqrt(math.sqrt(progress.accumulation)))
            values = state.model.values + gain * (values - state.model.values)
        if not np.isfinite(values).all():
            raise StepFailed("a step would leave the model not finite; lower --rate")
        taken = max(1, min(progress.accumulation, progress.steps - progress.step))
        state = replace(
            state,
            model=state.model.with_values(values),
            memory=memory,
            progress=replace(progress, step=progress.step + taken, round=progress.round + 1),
            attendance=self._after_a_step(counting(state, participants), participants, taken),
        )
        return state.at_stage(self._stage_after_step(state))

    def paced(self, state: State, accumulation: int) -> State:
        """On slow links, a round takes the rows of several steps. Enough rounds must remain to learn in."""
        plan, progress = self.plan, state.progress
        may_accumulate = plan.strategy_name == "sync" and plan.batch_size is None and not plan.private
        longest = min(MOST_ACCUMULATION, progress.steps // FEWEST_ROUNDS) if may_accumulate else 1
        return replace(state, progress=replace(progress, accumulation=max(1, min(accumulation, longest))))

    def scored(self, state: State, result: ValidationResult) -> State:
        state = judged(counting(state, result.participants), result)
        progress, attendance = state.progress, state.attendance
        if progress.step >= progress.steps:
            return self._finished(state)
        if self.task.stops_early(state):
            # The served model has all of the founders' rows, so they need not ask for another run.
            credit = _credited(attendance.credit, dict.fromkeys(attendance.founders, 1.0))
            progress, attendance = replace(progress, stopped_early=True), replace(attendance, credit=credit)
            return self._finished(replace(state, progress=progress, attendance=attendance))
        return (state if progress.step else self._before_steps(state)).at_stage("step")

    def cut_short(self, state: State, tried_by: tuple[str, ...]) -> State:
        """Budgets ran out. The model in training is served, as no score can come to choose another."""
        if not state.progress.step:
            return failed(state, NO_BUDGET, tried_by)
        scoring = replace(state.scoring, served_is="tuned")
        return self._finished(replace(state, served=state.model, scoring=scoring))

    def update_size(self, state: State) -> int:
        return state.model.values.size * len(self.strategy.first_ranges())

    def first_ranges(self, model: Model) -> Floats:
        return first_ranges(model.values.size, self.strategy.first_ranges())

    def can_go_on_from(self, state: State) -> bool:
        """For a member's state. Only a strategy knows the form of its memory, so a step is tried."""
        size = self.task.blank(state.shape, state.model.schema, 0).values.size
        if any(model.values.size != size for model in (state.model, state.served) if model):
            return False
        if not state.done and state.ranges.size != self.first_ranges(state.model).size:
            return False
        if state.memory and 0 < state.progress.step < state.progress.steps:
            try:
                self._applied(state, np.zeros(self.update_size(state), np.float32))
            except StepFailed:
                return False
        return True

    def _blank(
        self, progress: Progress, heritage: Heritage, attendance: Attendance, shape: Shape, model: Model
    ) -> State:
        return State(
            progress=progress,
            heritage=heritage,
            attendance=attendance,
            notes=self.task.notes_type(),
            shape=shape,
            model=model,
            ranges=np.full(self.first_ranges(model).size, SMALLEST_RANGE, np.float32),
        )

    def _before_steps(self, state: State) -> State:
        if (schedule := self.task.schedule_of(state)) != self.task.schedule:
            steps = self._steps(state.progress.founders_rows, schedule)
            state = replace(state, progress=replace(state.progress, steps=steps))
        return self.task.before_steps(state)

    def _after_a_step(self, state: State, participants: Participants, taken: int) -> Attendance:
        attendance = state.attendance
        # The run may have begun with far fewer rows.
        rows = max(1, participants.rows, state.progress.founders_rows)
        due = self._steps(rows, self.task.schedule_of(state))
        full_run = max(state.progress.steps, due)
        says = {one: taken * (1 + participants.made_up.get(one, 0)) for one in participants.shard_ids}
        turns = attendance.turns | {one: attendance.turns.get(one, 0) + say for one, say in says.items()}
        return replace(
            attendance,
            credit=_credited(attendance.credit, {one: say / full_run for one, say in says.items()}),
            turns=dict(list(turns.items())[-MAX_CREDITS:]),
        )

    def _stage_after_step(self, state: State) -> str:
        progress = state.progress
        if progress.step >= progress.steps:
            return self.task.stage_after_steps(state)
        interval = math.ceil(progress.steps / self.task.schedule_of(state).scores)
        is_due = progress.step % interval < progress.accumulation and not self.plan.private
        return "score" if is_due else "step"

    def _finished(self, state: State) -> State:
        served = state.served or state.model
        heritage = replace(state.heritage, origin=structs.replace(state.origin, finished=True))
        state = replace(state, model=served, served=served, memory={}, heritage=heritage)
        return self.task.finished(state.at_stage("done"))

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

    def _steps(self, rows: int, schedule: recipe.Schedule) -> int:
        if self.plan.private:
            return recipe.private_steps(self.plan)
        if self.strategy.trains_locally:
            return recipe.local_rounds(self.plan)
        return recipe.sync_steps(self.plan, rows, schedule)


def failed(state: State, cause: str, tried_by: tuple[str, ...]) -> State:
    """The run is over, and whatever was served still is."""
    return replace(
        state,
        model=state.served or state.model,
        memory={},
        progress=replace(state.progress, stage="done", failure=cause[:MAX_SENTENCE_CHARS], tried_by=tried_by),
        attendance=replace(state.attendance, owed=False),
    )


def charged(state: State, participants: Participants) -> State:
    """With a note of the members' noisy terms, while its position is still that of its parent."""
    position, shard_ids = state.position, set(participants.shard_ids)
    latest = {
        member.id: Spending(member.shard_id, position.run, position.height, member.epsilon)
        for member in state.attendance.members
        if member.shard_id in shard_ids
    }
    earlier = [(member, one) for member, one in state.heritage.spending.items() if member not in latest]
    spending = dict([*earlier, *latest.items()][-MAX_MEMBERS:])
    return replace(state, heritage=replace(state.heritage, spending=spending))


def counting(state: State, participants: Participants) -> State:
    """The state with these members, and their privacy guarantee, counted in."""
    attendance = state.attendance
    if participants.epsilon <= attendance.epsilon and not participants.newcomers:
        return state
    members = _joined(attendance.members, participants.newcomers)
    epsilon = max(attendance.epsilon, participants.epsilon)
    return replace(state, attendance=replace(attendance, members=members, epsilon=epsilon))


def _heritage(parent: State | None, opening: Opening, participants: Participants) -> Heritage:
    """Of the run that follows `parent`. Shard ids are keyed by their members' secrets, so an id is unique."""
    past = parent.heritage if parent else Heritage(origin=Origin(short_hash(participants.shard_ids)))
    attended = parent.attendance if parent else Attendance()
    present = {member.id for member in participants.newcomers}
    version = parent.next_version if parent else past.version
    erases = any(request.erase for request in opening.requests.values())
    makes_up = parent and parent.is_version and not opening.requests
    return replace(
        past,
        version=version,
        former=tuple(
            one for one in _joined(past.former, attended.members) if one.id not in present and one.rows
        ),
        requests=past.requests.after(parent.position.run + 1 if parent else 1, opening.requests, present),
        erasures=past.erasures + erases,
        erased_before=version if erases else past.erased_before,
        repeats=past.repeats + 1 if makes_up and attended.credit.keys() >= set(participants.shard_ids) else 0,
    )


def _credited(credit: dict[str, float], amounts: dict[str, float]) -> dict[str, float]:
    earned = {shard_id: credit.get(shard_id, 0.0) + amount for shard_id, amount in amounts.items()}
    idle = [(shard_id, value) for shard_id, value in credit.items() if shard_id not in earned]
    return dict([*idle, *earned.items()][-MAX_CREDITS:])


def _joined(members: ParticipantList, newcomers: ParticipantList) -> ParticipantList:
    """One that comes with other rows takes its own place."""
    return tuple({member.id: member for member in (*members, *newcomers)}.values())[-MAX_MEMBERS:]
