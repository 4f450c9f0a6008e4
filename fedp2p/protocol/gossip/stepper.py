"""A peer's steps through a run, and its view of the federation's scores meanwhile."""

import asyncio
from dataclasses import replace

import numpy as np

from fedp2p.algorithms.model import Floats
from fedp2p.protocol.environment import Offload
from fedp2p.protocol.gossip.exchange import Pool
from fedp2p.protocol.gossip.mixer import Mixer
from fedp2p.protocol.gossip.moments import Moments
from fedp2p.protocol.gossip.updates import LocalUpdates, own_term
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.readiness import lacking
from fedp2p.protocol.records import Member, Position, Timing, Turnout
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.state.serving import Scores, with_score
from fedp2p.protocol.state.state import State
from fedp2p.protocol.sums.kinds import Validation, sum_for
from fedp2p.protocol.sums.source import TermSource, Unable
from fedp2p.protocol.tasks import TaskSet, abandon
from fedp2p.protocol.timing import LinkMonitor

MOMENTUM_EXCHANGES = 2
LAG = 1  # steps that a partner may be behind before this peer waits for it


class Stepper:
    def __init__(
        self,
        membership: Membership,
        replica: Replica,
        source: TermSource,
        mixer: Mixer,
        link: LinkMonitor,
        tasks: TaskSet,
        offload: Offload,
        state: State,
    ) -> None:
        self.distance: float | None = None
        self._membership = membership
        self._replica = replica
        self._plan = replica.rules.plan
        self._source = source
        self._mixer = mixer
        self._link = link
        self._tasks = tasks
        self._offload = offload
        self._exchanger = exchanger = mixer.exchanger
        self._updates = LocalUpdates(membership, replica, source, exchanger, tasks)
        self._topic = state.position.hash
        rows, values = self._membership.me.rows, state.model.values
        self._model = exchanger.open(Pool("model", self._topic, values.copy(), rows, 16))
        self._moments: Moments | None = None
        if self._plan.strategy_name == "sync":
            self._moments = Moments(state.memory, values.size, self._topic, rows, self._plan.bits)
            exchanger.open(self._moments.momentum)
            exchanger.open(self._moments.scale)
        self._scoring: dict[int, asyncio.Task[Scores]] = {}  # by step
        self._scored_step = -1
        self._last_move: Floats | None = None

    async def step(self, state: State, members: list[Member]) -> State:
        rules = self._replica.rules
        rows, waited_s = sum(member.rows for member in members), self._waited_s()
        if rules.strategy.trains_locally and state.progress.step:
            self.distance = await self._mixer.agree(self._model, in_step=True)
        state = self._with_pooled_model(state)
        self._score_if_due(state)
        self._updates.begin(self._looking_ahead(state), rows)
        if not rules.strategy.trains_locally:
            self.distance = await self._mixer.mix(self._model, 1, LAG)  # while the learner works
        if self._moments:
            await self._mixer.mix(self._moments.scale, 1, LAG)  # likewise
        update = await self._updates.take()
        self._membership.update_me(lagging=update is None)
        update = np.zeros_like(state.model.values) if update is None else update
        if self._moments:
            self._moments.add(update)
            await self._mixer.mix(self._moments.momentum, MOMENTUM_EXCHANGES, LAG)
            update, memory = self._moments.take(state.memory)
            state = replace(state, memory=memory)
        self._link.note(Timing(self._exchanger.pace_s, self._waited_s() - waited_s))

        before = state
        turnout = Turnout.of((member for member in members if not member.lagging), state.progress.turns)
        state = await self._offload(lambda: rules.stepped(before, update, turnout))
        if self._moments:
            self._moments.give_back(state.memory)
        self._last_move = state.model.values - before.model.values
        self._model.values += self._last_move  # keeps what partners moved meanwhile
        at = state.position
        state = state.with_progress(
            position=Position(at.run, at.work + rows, at.height + 1, at.hash),
            stage="score" if state.progress.step >= state.progress.steps else "step",
        )
        return self._with_scores(state)

    async def conclude(self, state: State) -> State:
        """Settle on the partners' mean model, score it, and keep it unless it is clearly worse."""
        self.distance = await self._mixer.agree(self._model, in_step=True)
        state = self._with_pooled_model(state)
        scores = await self._score(state, state.progress.steps)
        return self._replica.rules.scored(self._with_scores(state), scores)

    def stop(self) -> None:
        self._updates.stop()
        for task in self._scoring.values():
            abandon(task)

    def _looking_ahead(self, state: State) -> State:
        """Partners' steps reach this peer's model late, and late gradients make momentum swing. So the
        gradient is taken a step further on, as in Nesterov's method."""
        if self._moments is None or self._last_move is None:
            return state
        return replace(state, model=state.model.with_values(state.model.values + self._last_move))

    def _waited_s(self) -> float:
        """For the exchanges that hold up a step. Under `sync` the model's overlaps with computing."""
        return self._exchanger.waited_s["gradient" if self._moments else "model"]

    def _with_pooled_model(self, state: State) -> State:
        return replace(state, model=state.model.with_values(self._model.values.copy()))

    def _score_if_due(self, state: State) -> None:
        rules, progress = self._replica.rules, state.progress
        # A peer that adopted its state just after a scoring step still adds its rows to that score.
        recent = range(max(progress.step - 2, self._scored_step + 1), progress.step + 1)
        for step in [step for step in recent if rules.score_is_due(step, progress.steps)][-1:]:
            self._scored_step = step
            self._scoring[step] = self._tasks.start(self._score(state, step))

    async def _score(self, state: State, step: int) -> Scores:
        """Nobody knows whose rows an earlier average held, so the last one scores the served model too."""
        me, model = self._membership.me, state.model
        if 0 < step < state.progress.steps and not self._replica.rules.strategy.trains_locally:
            # A peer's own model leans to its own labels, and would flatter the federation.
            copy = Pool("copy", f"{self._topic} {step}", model.values.copy(), me.rows, 16)
            await self._mixer.agree(self._exchanger.open(copy))
            model = model.with_values(copy.values.copy())
        round_number = state.progress.round - state.progress.step + step
        kind = sum_for(
            self._replica.rules, state.with_model(model).with_progress(round=round_number), "score"
        )
        assert isinstance(kind, Validation)
        try:
            counts = await own_term(
                self._source, kind, rescoring=step >= state.progress.steps and bool(state.served)
            )
        except Unable:
            return Scores(None, None, Turnout.of([me]))
        pool = self._mixer.open_sum("score", f"{self._topic} {step}", counts)
        await self._mixer.agree(pool)
        total, heard = self._mixer.total(pool)
        if lacking(self._plan, model.labels, heard):  # a model that neglects a label would look good
            return Scores(None, None, Turnout.of(heard))
        return kind.scores(total, Turnout.of(heard))

    def _with_scores(self, state: State) -> State:
        for step in [step for step, task in self._scoring.items() if task.done()]:
            metrics, latest = self._scoring.pop(step).result().candidate, state.progress.latest
            if step == 0 and state.progress.served_is == "solved":
                state = state.with_progress(served_metrics=metrics)
            if metrics and (latest is None or latest.round < metrics.round):
                state = with_score(state, metrics)
        return state
