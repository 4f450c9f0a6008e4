"""How a state moves on. A run goes start, solve, score, then steps with a score now and then, to done."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from fedp2p import recipe
from fedp2p.metrics import Metrics, metrics_from, tally_size
from fedp2p.model import Floats, Model, Shape
from fedp2p.plan import Plan
from fedp2p.protocol.fixed_point import (
    SMALLEST_RANGE,
    WIDE,
    Narrow,
    decode_wide,
    first_ranges,
    narrow_bits,
    next_ranges,
)
from fedp2p.protocol.parcels import Bytes, as_bytes
from fedp2p.protocol.records import Outcome, Position
from fedp2p.protocol.shortening import restored
from fedp2p.protocol.state import MAX_CREDITS, MAX_HISTORY, Progress, Stage, State, short_hash
from fedp2p.protocol.strategies.strategy import Memory, Strategy
from fedp2p.protocol.surroundings import Invalid

SCORES_PER_RUN = 6
GOSSIP_STEPS_PER_SCORE = 6  # at the least, since agreeing on a score takes about that long
# A few hundred validation rows can't tell smaller differences apart.
CLEAR_LOSS_GAP = 0.06
CLEAR_MACRO_F1_GAP = 0.05
# Rows whose credit is under a half ask for another run. Each such run also earns them a quarter,
# so a member that keeps failing can ask only twice.
ENOUGH_CREDIT = 0.5
CREDIT_FOR_ASKING = 0.25


@dataclass(frozen=True)
class Rules:
    plan: Plan
    strategy: Strategy

    def advance(self, parent: State | None, outcome: Outcome, payload: Bytes, shape: Shape) -> State:
        """The same bits on every member. Raises `Invalid` if the outcome doesn't fit its parent."""
        if outcome.task == "start":
            if (parent and not parent.done) or len(set(outcome.labels)) < 2 or not outcome.rows:
                raise Invalid("a run can't start here")
            if parent and not set(parent.model.labels) <= set(outcome.labels):
                raise Invalid("a new run drops a label")
            state = self.started(parent, shape, outcome.labels, outcome.rows, outcome.tags)
        elif parent is None or parent.done or not outcome.rows:
            raise Invalid("no run is under way")
        elif outcome.task == "solve":
            state = self.solved(parent, _with_solution(parent.model, payload))
        elif outcome.task == "step":
            state = self._stepped_by_sum(parent, outcome, payload)
        elif outcome.task == "score":
            counts = decode_wide(_view(payload, WIDE, tally_size(len(parent.model.labels))))
            metrics = metrics_from(counts, parent.model.labels, parent.progress.round)
            state = self.scored(parent, metrics, short_hash(outcome.tags))
        else:
            state = cut_short(parent)
        link = short_hash(outcome, state.model_hash)
        before = outcome.parent
        position = Position(state.position.run, before.work + outcome.rows, before.height + 1, link)
        return state.with_progress(position=position, aggregator=outcome.aggregator)

    def started(
        self, parent: State | None, shape: Shape, labels: tuple[str, ...], rows: int, tags: Iterable[str]
    ) -> State:
        if parent is None:
            model, served = Model.blank(shape, labels), None
            stage: Stage = "solve" if self.plan.start == "solved" else "step"
            progress = Progress(
                position=Position(), aggregator=None, stage=stage, step=0, steps=1, round=0, credit={}
            )
        else:
            model, served = parent.model.with_labels(labels), parent.served
            credit = credited(parent.progress.credit, tags, CREDIT_FOR_ASKING)
            progress = structs.replace(parent.progress, stage="step", step=0, credit=credit, best=None)
        position = structs.replace(progress.position, run=progress.position.run + 1)
        progress = structs.replace(progress, position=position, steps=self._steps(rows))
        blocks = self._first_ranges(model).size
        return State(progress, model, served, {}, np.full(blocks, SMALLEST_RANGE, np.float32))

    def solved(self, state: State, model: Model) -> State:
        private = self.plan.private  # then only the frame is set, and there is nothing to serve yet
        state = replace(state, model=model, served=None if private else model)
        return state.with_progress(stage="step" if private else "score", round=state.progress.round + 1)

    def before_steps(self, state: State) -> State:
        """The solved head stays served, and its frame stays in use."""
        model = state.model
        if recipe.relearns_head(self.plan, state.progress.steps, model.shape.width):
            state = replace(state, model=model.with_head(np.zeros_like(model.head), model.frame))
        return state.with_progress(stage="step")

    def stepped(self, state: State, mean: Floats, tags: Iterable[str]) -> State:
        progress = state.progress
        values, memory = self._applied(state, mean)
        if not np.isfinite(values).all():
            raise Invalid("the step would leave the model not finite")
        return replace(state, model=state.model.with_values(values), memory=memory).with_progress(
            stage="score" if self.score_is_due(progress.step + 1, progress.steps) else "step",
            step=progress.step + 1,
            round=progress.round + 1,
            credit=credited(progress.credit, tags, 1 / progress.steps),
        )

    def scored(self, state: State, metrics: Metrics | None, scorers: str) -> State:
        state = with_score(state, metrics)
        best = state.progress.best if state.served and state.progress.scorers == scorers else None
        # Against the best and not the last, or small losses could add up to a large one.
        if not (metrics and best and _clearly_worse(metrics, best)):
            best = min(filter(None, [best, metrics]), key=lambda one: one.loss, default=None)
            state = replace(state, served=state.model)
            state = state.with_progress(served_metrics=metrics, best=best, scorers=scorers)
        if state.progress.step >= state.progress.steps:
            return finished(state)
        return state.with_progress(stage="step") if state.progress.step else self.before_steps(state)

    def score_is_due(self, step: int, steps: int) -> bool:
        interval = math.ceil(steps / SCORES_PER_RUN)
        if self.plan.mode == "gossip" and not self.strategy.trains_locally:
            interval = max(interval, GOSSIP_STEPS_PER_SCORE)
        return step >= steps or (not self.plan.private and step % interval == 0)

    def coding(self, state: State, contributors: int) -> Narrow:
        if state.progress.step < max(1, self.strategy.precise_steps):
            return Narrow(
                self._first_ranges(state.model), 32 if self.strategy.precise_steps else 16, contributors
            )
        return Narrow(state.ranges, narrow_bits(self.plan.bits, contributors), contributors)

    def update_size(self, state: State) -> int:
        return state.model.values.size * len(self.strategy.first_ranges())

    def can_go_on_from(self, state: State) -> bool:
        """For a member's state. Only a strategy knows the form of its memory, so a step is tried."""
        if state.ranges.size != self._first_ranges(state.model).size:
            return False
        if state.memory and state.progress.step < state.progress.steps:
            try:
                self._applied(state, np.zeros(self.update_size(state), np.float32))
            except (KeyError, ValueError):
                return False
        return True

    def _applied(self, state: State, mean: Floats) -> tuple[Floats, Memory]:
        progress = state.progress
        with np.errstate(all="ignore"):
            values, memory = self.strategy.apply(
                state.model.values, mean, state.memory, progress.step, progress.steps
            )
            # As a snapshot would store them, so that a member that fetches the state gets the same bits.
            memory = {name: np.asarray(array, np.float32).reshape(-1) for name, array in memory.items()}
            return values.astype(np.float32, copy=False), memory

    def _first_ranges(self, model: Model) -> Floats:
        return first_ranges(model.values.size, self.strategy.first_ranges())

    def _steps(self, rows: int) -> int:
        if self.plan.private:
            return recipe.private_steps(self.plan)
        if self.strategy.trains_locally:
            return recipe.local_rounds(self.plan)
        return recipe.sync_steps(self.plan, rows)

    def _stepped_by_sum(self, state: State, outcome: Outcome, payload: Bytes) -> State:
        if self.plan.private:
            total = decode_wide(_view(payload, WIDE, state.model.values.size))
            return self.stepped(state, (total / outcome.rows).astype(np.float32), outcome.tags)
        coding = self.coding(state, outcome.contributors)
        mean = coding.decode(restored(payload, coding.dtype, self.update_size(state)))
        ranges = next_ranges(state.ranges, mean, narrow_bits(self.plan.bits, outcome.contributors))
        return self.stepped(replace(state, ranges=ranges), mean, outcome.tags)


def finished(state: State) -> State:
    served = state.served or state.model
    if served.labels != state.model.labels:
        served = state.model
    return replace(state, model=served, served=served, memory={}).with_progress(stage="done")


def cut_short(state: State) -> State:
    """The model in training is served, as no score can come that would choose another."""
    return finished(replace(state, served=state.model))


def with_score(state: State, metrics: Metrics | None) -> State:
    if metrics is None:
        return state
    history = (*state.progress.history, structs.replace(metrics, classes=(), confusion=()))
    return state.with_progress(latest=metrics, history=history[-MAX_HISTORY:])


def credited(credit: dict[str, float], tags: Iterable[str], amount: float) -> dict[str, float]:
    earned = {tag: credit.get(tag, 0.0) + amount for tag in tags}
    idle = [(tag, value) for tag, value in credit.items() if tag not in earned]
    return dict([*idle, *earned.items()][-MAX_CREDITS:])


def solution_payload(model: Model) -> Bytes:
    """A solve differs in its last bits between machines, so its result is sent and not recomputed."""
    return as_bytes(np.concatenate([model.frame.ravel(), model.head.ravel()]).astype("<f4"))


def _with_solution(model: Model, payload: Bytes) -> Model:
    values = _view(payload, np.dtype("<f4"), model.frame.size + model.head.size)
    if not np.isfinite(values).all():
        raise Invalid("the solved head is not finite")
    return model.with_head(values[model.frame.size :], values[: model.frame.size].reshape(2, -1))


def _clearly_worse(candidate: Metrics, best: Metrics) -> bool:
    """Both count, since a model can neglect a rare label at little cost in loss."""
    loss_gap, f1_gap = candidate.loss - best.loss, best.macro_f1 - candidate.macro_f1
    return loss_gap > 0 and f1_gap > 0 and (loss_gap > CLEAR_LOSS_GAP or f1_gap > CLEAR_MACRO_F1_GAP)


def _view(payload: Bytes, dtype: np.dtype, count: int) -> np.ndarray:
    if payload.size != count * dtype.itemsize:
        raise Invalid("the payload has the wrong length")
    return payload.view(dtype)
