"""A run in gossip mode.

Any peer may pass a milestone (start, solved head, done) on its own; the others adopt it by the fork
rule, or pass it themselves. Between milestones, peers share one hash and each has its own model.
"""

import asyncio
import itertools
import logging
import math

from fedp2p.protocol.environment import Environment
from fedp2p.protocol.gossip.mixer import Mixer
from fedp2p.protocol.gossip.stepper import Stepper
from fedp2p.protocol.gossip.updates import own_term
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.readiness import Fail, Finish, Readiness, Start, Train, lacking
from fedp2p.protocol.records import Member, Position, Turnout
from fedp2p.protocol.replica import GOSSIP_SLACK, Replica
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.state.succession import tickets
from fedp2p.protocol.state.transitions import StepFailed, failed
from fedp2p.protocol.sums.kinds import HeadStatistics, sum_for
from fedp2p.protocol.sums.source import TermSource, Unable
from fedp2p.protocol.tasks import TaskSet, abandon
from fedp2p.protocol.timing import LinkMonitor

log = logging.getLogger(__name__)

IDLE_S = 0.5
TRIES_FOR_EVERY_MEMBER = 5  # at agreeing on the head's statistics, before it is solved without some
DEFERENCE_S = 1.0  # times the logarithm of this peer's rank, before it offers its own final model


class Gossiper:
    def __init__(
        self,
        membership: Membership,
        replica: Replica,
        readiness: Readiness,
        source: TermSource,
        mixer: Mixer,
        link: LinkMonitor,
        tasks: TaskSet,
        environment: Environment,
    ) -> None:
        self._membership = membership
        self._replica = replica
        self._plan = replica.rules.plan
        self._readiness = readiness
        self._source = source
        self.mixer = mixer
        self._link = link
        self._tasks = tasks
        self._environment = environment
        self._stepper: Stepper | None = None

    @property
    def distance(self) -> float | None:
        state = self._replica.state
        if state and state.done:
            return 0.0
        return self._stepper.distance if self._stepper else None

    async def run(self) -> None:
        while True:
            await self._work_until_next_milestone()
            self._replica.nudge(self._some_members())

    async def _work_until_next_milestone(self) -> None:
        replica = self._replica
        milestone = replica.position.hash, replica.adoptions
        work = self._tasks.start(self._work())
        try:
            await self._membership.changed.until(
                lambda: (replica.position.hash, replica.adoptions) != milestone
            )
        finally:
            abandon(work)
            if self._stepper:
                self._stepper.stop()
            self._stepper = None
            self.mixer.exchanger.close_all()

    async def _work(self) -> None:
        replica = self._replica
        milestone = replica.position.hash, replica.adoptions
        while (replica.position.hash, replica.adoptions) == milestone:
            state, result = replica.state, None
            match None if replica.ahead() else self._readiness.verdict():
                case Start(opening, members) if replica.shape:
                    turnout = Turnout.of(members, known=())
                    started = self._replica.rules.started(state, replica.shape, opening, turnout)
                    result = _passed(started, turnout.rows, opening, turnout.tags)
                case Finish() if state:
                    live = self._membership.live
                    result = await self._final(self._replica.rules.cut_short(state, tickets(live)), live)
                case Fail(cause) if state:
                    result = await self._failed(state, cause)
                case Train(members) if state and self._membership.me in members:
                    result = await self._advance(state, members)
            if result is None:
                await self._membership.changed.wait(IDLE_S)
            elif replica.state is state:
                replica.hold(result)

    async def _advance(self, state: State, members: list[Member]) -> State | None:
        if state.progress.stage == "solve":
            return await self._solve(state)
        self._stepper = self._stepper or Stepper(
            self._membership,
            self._replica,
            self._source,
            self.mixer,
            self._link,
            self._tasks,
            self._environment.offload,
            state,
        )
        if state.progress.step >= state.progress.steps:
            return await self._final(await self._stepper.conclude(state), members)
        try:
            return await self._stepper.step(state, members)
        except StepFailed as error:
            return await self._failed(state, str(error))

    async def _solve(self, state: State) -> State | None:
        kind = sum_for(self._replica.rules, state)
        assert isinstance(kind, HeadStatistics)
        try:
            sums = await own_term(self._source, kind)
        except Unable:
            return None
        pool = self.mixer.open_sum("statistics", state.position.hash, sums)
        own = pool.values.copy()
        for tries in itertools.count(1):
            await self.mixer.agree(pool)
            total, heard = self.mixer.total(pool)
            patient = tries < TRIES_FOR_EVERY_MEMBER and len(heard) <= len(self.mixer.candidates())
            # A head solved without a label's rows would never answer it.
            if not patient and not lacking(self._plan, state.model.labels, heard):
                break
            if self._membership.me not in heard:  # a partner took this peer's part with it
                pool.values += own / 2
            await asyncio.sleep(IDLE_S)
        turnout = Turnout.of(heard)
        try:
            model = await self._environment.offload(lambda: kind.solution(total, turnout.rows))
        except ValueError as error:
            log.warning("the head starts from zero, as it can't be solved: %s", error)
            return _passed(kind.skipped(turnout), turnout.rows)
        # Peers that solve it themselves get nearly the same head and the same hash, and average from there.
        return _passed(
            self._replica.rules.before_steps(self._replica.rules.solved(state, model, turnout)), turnout.rows
        )

    async def _failed(self, state: State, cause: str) -> State:
        live = self._membership.live
        return await self._final(failed(state, cause, tickets(live)), live)

    async def _final(self, state: State, members: list[Member]) -> State:
        """Low ranks go first, so that one final model is usually the only one."""
        rank = sum(member.id < self._membership.me.id for member in members if member.ready)
        await asyncio.sleep(DEFERENCE_S * math.log2(rank + 1))
        await self._replica.survey(self._some_members())
        await self._membership.changed.until(lambda: not self._replica.ahead(), 10 * DEFERENCE_S)
        # Peers count work slightly differently, and a finished state must outrank every unfinished one.
        return _passed(state, 2 * GOSSIP_SLACK * sum(member.rows for member in members), state.model_hash)

    def _some_members(self) -> list[Member]:
        others = self._membership.others
        count = min(len(others), 2 * math.ceil(math.log2(len(others) + 2)))
        return self._environment.random.sample(others, count)


def _passed(state: State, work: int, *facts: object) -> State:
    at = state.position
    return state.with_progress(
        position=Position(at.run, at.work + work, at.height + 1, short_hash(at.hash, facts))
    )
