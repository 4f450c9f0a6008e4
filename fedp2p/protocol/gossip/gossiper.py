"""A run in gossip mode.

Any peer may pass a milestone (start, solved head, done) on its own; the others adopt it by the fork
rule, or pass it themselves. Between milestones, peers share one hash and each has its own model.
"""

import asyncio
import logging
import math

import numpy as np

from fedp2p.protocol.chain import GOSSIP_SLACK
from fedp2p.protocol.context import Context
from fedp2p.protocol.gossip.exchange import Exchanger, Pool
from fedp2p.protocol.gossip.feed import own_term
from fedp2p.protocol.gossip.mixer import Mixer
from fedp2p.protocol.gossip.stepper import Stepper
from fedp2p.protocol.readiness import Fail, Finish, Start, Train, lacking, tickets
from fedp2p.protocol.records import Member, Position, Turnout
from fedp2p.protocol.state import State, short_hash
from fedp2p.protocol.sums.kinds import HeadStatistics, sum_for
from fedp2p.protocol.sums.source import Unable
from fedp2p.protocol.transitions import StepFailed, failed
from fedp2p.protocol.waiting import abandon

log = logging.getLogger(__name__)

IDLE_S = 0.5
DEFERENCE_S = 1.0  # times the logarithm of this peer's rank, before it offers its own final model


class Gossiper:
    def __init__(self, context: Context) -> None:
        self.exchanger = Exchanger(context)
        self.mixer = Mixer(context, self.exchanger)
        self._context = context
        self._stepper: Stepper | None = None

    @property
    def distance(self) -> float | None:
        state = self._context.chain.state
        if state and state.done:
            return 0.0
        return self._stepper.distance if self._stepper else None

    async def run(self) -> None:
        context = self._context
        while True:
            await self._work_until_next_milestone()
            context.nudge(self._some_members())

    async def _work_until_next_milestone(self) -> None:
        context, chain = self._context, self._context.chain
        milestone = chain.position.hash, chain.adoptions
        work = context.errands.start(self._work())
        try:
            await context.changed.until(lambda: (chain.position.hash, chain.adoptions) != milestone)
        finally:
            abandon(work)
            if self._stepper:
                self._stepper.stop()
            self._stepper = None
            self.exchanger.close_all()

    async def _work(self) -> None:
        context, chain = self._context, self._context.chain
        milestone = chain.position.hash, chain.adoptions
        while (chain.position.hash, chain.adoptions) == milestone:
            state, result = chain.state, None
            match None if chain.ahead() else context.verdict():
                case Start(labels, members) if chain.shape:
                    turnout = Turnout.of(members)
                    started = context.rules.started(state, chain.shape, labels, turnout)
                    result = _passed(started, turnout.rows, labels, turnout.tags)
                case Finish() if state:
                    live = context.table.live
                    result = await self._final(context.rules.cut_short(state, tickets(live)), live)
                case Fail(cause) if state:
                    result = await self._failed(state, cause)
                case Train(members) if state and context.table.me in members:
                    result = await self._advance(state, members)
            if result is None:
                await context.changed.wait(IDLE_S)
            elif chain.state is state:
                chain.hold(result)

    async def _advance(self, state: State, members: list[Member]) -> State | None:
        if state.progress.stage == "solve":
            return await self._solve(state)
        self._stepper = self._stepper or Stepper(self._context, self.exchanger, self.mixer, state)
        if state.progress.step >= state.progress.steps:
            return await self._final(await self._stepper.conclude(state), members)
        try:
            return await self._stepper.step(state, members)
        except StepFailed as error:
            return await self._failed(state, str(error))

    async def _solve(self, state: State) -> State | None:
        context, me, kind = self._context, self._context.table.me, sum_for(self._context.rules, state)
        assert isinstance(kind, HeadStatistics)
        try:
            sums = await own_term(context, kind)
        except Unable:
            return None
        pool = Pool("statistics", state.position.hash, (sums / me.rows).astype(np.float32), me.rows, 32)
        turnout = Turnout.of(await self._agree_with_every_label(self.exchanger.open(pool), state))
        total = pool.values.astype(np.float64) * turnout.rows
        try:
            model = await context.surroundings.offload(lambda: kind.solution(total, turnout.rows))
        except ValueError as error:
            log.warning("the head starts from zero, as it can't be solved: %s", error)
            return _passed(kind.skipped(turnout), turnout.rows)
        # Peers that solve it themselves get nearly the same head and the same hash, and average from there.
        return _passed(context.rules.before_steps(context.rules.solved(state, model, turnout)), turnout.rows)

    async def _agree_with_every_label(self, pool: Pool, state: State) -> list[Member]:
        """The members that agreed. A head solved without a label's rows would never answer it."""
        context = self._context
        while True:
            members = [context.table.me, *self.mixer.candidates()]
            reached = (await self.mixer.agree(pool)).reached
            members = [one for one in members if context.table.is_live(one.id)]
            if reached and not lacking(context.plan, state.model.labels, members):
                return members
            await asyncio.sleep(IDLE_S)

    async def _failed(self, state: State, cause: str) -> State:
        live = self._context.table.live
        return await self._final(failed(state, cause, tickets(live)), live)

    async def _final(self, state: State, members: list[Member]) -> State:
        """Low ranks go first, so that one final model is usually the only one."""
        context = self._context
        rank = sum(member.id < context.table.me.id for member in members if member.ready)
        await asyncio.sleep(DEFERENCE_S * math.log2(rank + 1))
        await context.survey(self._some_members())
        await context.changed.until(lambda: not context.chain.ahead(), 10 * DEFERENCE_S)
        # Peers count work slightly differently, and a finished state must outrank every unfinished one.
        return _passed(state, 2 * GOSSIP_SLACK * sum(member.rows for member in members), state.model_hash)

    def _some_members(self) -> list[Member]:
        others = self._context.table.others
        count = min(len(others), 2 * math.ceil(math.log2(len(others) + 2)))
        return self._context.surroundings.random.sample(others, count)


def _passed(state: State, work: int, *facts: object) -> State:
    at = state.position
    return state.with_progress(
        position=Position(at.run, at.work + work, at.height + 1, short_hash(at.hash, facts))
    )
