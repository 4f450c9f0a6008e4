"""The one door through which anything derived from this peer's rows reaches the protocol.

It picks the rows, checks that the answer is finite, and under `--epsilon` charges the budget and
adds the noise. A peer whose learner fails sits out until a trial on its own succeeds.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable
from typing import TypeVar

import numpy as np

from fedp2p.errors import Failure
from fedp2p.metrics import MAX_ROW_LOSS
from fedp2p.model import Doubles, Floats, Model
from fedp2p.protocol.budget import Account, Budget
from fedp2p.protocol.chain import Chain
from fedp2p.protocol.learner import Holdings, Learner, Turn
from fedp2p.protocol.membership.table import Table
from fedp2p.protocol.records import Offer
from fedp2p.protocol.state import State, short_hash
from fedp2p.protocol.strategies.strategy import Assignment, Memory
from fedp2p.protocol.surroundings import Surroundings
from fedp2p.protocol.transitions import Rules
from fedp2p.protocol.waiting import Signal

log = logging.getLogger(__name__)
Array = TypeVar("Array", Floats, Doubles)

FIRST_TRIAL_S = 2.0
LONGEST_TRIAL_PAUSE_S = 60.0
TRIAL_ROWS = 16
SPENT = "its privacy budget is spent, so it sends nothing more from its rows"


class Unable(Exception):
    """This peer has no term to give."""


class Source:
    def __init__(
        self, rules: Rules, table: Table, chain: Chain, changed: Signal, surroundings: Surroundings
    ) -> None:
        self.budget = Budget(rules.plan, surroundings.journal) if rules.plan.private else None
        self.trouble = ""  # why this peer sits out
        self._rules = rules
        self._table = table
        self._chain = chain
        self._changed = changed
        self._surroundings = surroundings
        self._learner: Learner | None = None
        self._run = 0
        self._cursor = 0
        self._own_memory: Memory = {}

    @property
    def ticks(self) -> int:
        return self._learner.ticks if self._learner else 0

    def offer(self, learner: Learner, holdings: Holdings, tag: str) -> None:
        self._learner = learner
        noise = self.budget.noise if self.budget else 0.0
        self._table.update_me(offer=Offer(tag, holdings.training_rows, holdings.labels, noise), excuse=None)
        self.trouble = ""
        # The last scraps of a budget may finish a run, but would only spoil a new one.
        if self.budget and self.budget.releases_left < (1 if self._chain.state else self.budget.releases / 2):
            self._sit_out("spent", SPENT)

    def fail(self, reason: str) -> Unable:
        return self._sit_out("faulty", reason)

    async def statistics(self, model: Model, noise: float, share: float) -> Doubles:
        """`noise` is that of the whole sum, and `share` the part of its deviation that this peer adds."""
        if not self.budget:
            return await self._checked("head statistics", self._ready().statistics(model))
        features = await self._checked("feature sum", self._ready().clipped_features(model))
        return self._release(features, "training", noise, share)

    async def private_gradient(self, model: Model, noise: float, share: float) -> Doubles:
        gradient = await self._checked("update", self._ready().clipped_gradient(model))
        return self._release(gradient, "training", noise, share)

    async def score(self, model: Model, noise: float, share: float) -> Doubles:
        counts = await self._checked("score", self._ready().score(model))
        if not self.budget:
            return counts
        # A row adds 1 to a count and at most MAX_ROW_LOSS to the loss.
        bound = np.append(np.ones(counts.size - 1), MAX_ROW_LOSS) * math.sqrt(2)
        released = self._release(counts / bound, "validation", self.budget.validation_noise(noise), share)
        released *= bound
        return released

    async def update(self, state: State, rows: int) -> Floats:
        """Each call moves on to new rows, and each restart to a new order, so no batch is summed twice."""
        if state.position.run != self._run:
            self._run, self._cursor, self._own_memory = state.position.run, 0, {}
        if rows == 0:
            return np.zeros(self._rules.update_size(state), np.float32)
        assignment = Assignment(state.model, self._next_turn(rows), state.memory, self._own_memory)
        update = await self._checked("update", self._rules.strategy.update(self._ready(), assignment))
        if update.shape != (self._rules.update_size(state),):
            raise self.fail("its strategy made an update of the wrong size")
        return update.astype(np.float32, copy=False)

    async def recover(self) -> None:
        """Try the learner now and then while this peer sits out. The trial's result goes nowhere."""
        pause_s = FIRST_TRIAL_S
        while True:
            await self._changed.until(lambda: self._table.me.excuse == "faulty" and self._chain.state)
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_TRIAL_PAUSE_S)
            state, me = self._chain.state, self._table.me
            if state is None or me.offer is None or me.excuse != "faulty":
                continue
            model = state.model.with_labels(tuple(sorted({*state.model.labels, *me.labels})))
            try:
                trial = self._ready().gradient(model, self._next_turn(min(TRIAL_ROWS, me.rows)))
                await self._checked("update", trial)
            except Unable:
                continue
            log.info("taking part again")
            self.trouble = ""
            self._table.update_me(excuse=None)

    def _next_turn(self, rows: int) -> Turn:
        seed = int(short_hash(self._rules.plan.seed, self._run, self._table.me.boot)[:8], 16)
        self._cursor += rows
        return Turn(seed, self._cursor - rows, rows)

    def _ready(self) -> Learner:
        if self._learner is None:
            raise Unable("it is still preparing")
        return self._learner

    async def _checked(self, what: str, answer: Awaitable[Array]) -> Array:
        try:
            values = await answer
        except Failure as failure:
            raise self.fail(str(failure)) from failure
        if not np.isfinite(values).all():
            raise self.fail(f"its {what} is not finite; check its rows, or lower --rate")
        return values

    def _release(self, values: Doubles, account: Account, noise: float, share: float) -> Doubles:
        assert self.budget is not None
        try:
            afforded = self.budget.charge(account, noise)
        except Failure as failure:
            raise self.fail(str(failure)) from failure
        if not self.budget.releases_left:
            self._sit_out("spent", SPENT)
        if not afforded:
            if account == "training":
                raise Unable(SPENT)
            values = np.zeros_like(values)  # the others still count on this peer's share of the noise
        gauss = self._surroundings.secure_random.normalvariate
        return np.array([value + gauss(0, noise * share) for value in values.tolist()])

    def _sit_out(self, excuse: str, reason: str) -> Unable:
        if reason != self.trouble:
            log.warning("this peer sits out: %s", reason)
        self.trouble = reason
        self._table.update_me(excuse=excuse)
        return Unable(reason)
