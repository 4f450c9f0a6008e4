"""The one door through which anything derived from this peer's rows reaches the protocol.

It picks the rows, checks that the answer is finite, records how well each term is hidden, and under
`--epsilon` charges the budget and adds the noise. A peer whose learner, strategy or disk fails sits
out until a trial on its own succeeds.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

import numpy as np

from fedp2p.data.spelling import are_among
from fedp2p.errors import Failure
from fedp2p.model import Doubles, Floats
from fedp2p.privacy.budget import Account, Budget, gaussian_noise
from fedp2p.privacy.disclosure import Cover, WholeSum
from fedp2p.protocol.environment import Environment
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.records import MAX_SENTENCE_CHARS, Offer
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.state.transitions import Rules
from fedp2p.strategies.learner import Holdings, Learner, Turn
from fedp2p.strategies.strategy import Assignment, Memory, blame

log = logging.getLogger(__name__)
Array = TypeVar("Array", Floats, Doubles)

FIRST_TRIAL_S = 2.0
LONGEST_TRIAL_PAUSE_S = 60.0
TRIAL_ROWS = 16
TRAINING_ROWS_PER_VALIDATION_ROW = 9
RESTORED_LEDGER = "the privacy ledger is older than the federation's record, so ε = %.3g now counts as spent"
SPENT = "its privacy budget is spent, so it sends nothing more from its rows"


class Unable(Exception):
    """This peer has no term to give."""


class AlreadySummed(Unable):
    """It has given this input before, and can't give it again in this form."""


@dataclass(frozen=True, kw_only=True)
class Portion:
    """This peer's part in one sum."""

    rows: int = 0  # of a step
    distinct: bool = False  # whether a step's cover depends on no row coming twice
    sample: Turn | None = None  # the rows to use, if some are held back
    rescoring: bool = False
    noise: float = 0.0  # of the whole sum
    noise_share: float = 1.0  # the part of that deviation which this peer adds


class TermSource:
    def __init__(self, rules: Rules, membership: Membership, environment: Environment) -> None:
        self.budget = Budget(rules.plan, environment.journal) if rules.plan.private else None
        self._rules = rules
        self._membership = membership
        self._changed = membership.changed
        self._environment = environment
        self._learner: Learner | None = None
        self._offer_again: Callable[[], None] | None = None
        self._is_unrecorded = False  # the offer could not be written to the ledger
        self._is_withheld = False
        self._run = 0
        self._cursor = 0
        self._offers = 0  # that were withdrawn
        self._own_memory: Memory = {}

    @property
    def learner(self) -> Learner:
        if self._learner is None:
            raise Unable("it is still preparing")
        return self._learner

    @property
    def ticks(self) -> int:
        return self._learner.ticks if self._learner else 0

    def offer(self, learner: Learner, holdings: Holdings, shard_id: str) -> None:
        if self._is_withheld:
            return
        self._learner, self._offer_again = learner, lambda: self.offer(learner, holdings, shard_id)
        self._is_unrecorded = False
        # Under --epsilon every row may be held back, and no offer is of no rows.
        offer = Offer(shard_id, max(1, holdings.training_rows), holdings.schema, holdings.validation_rows)
        try:
            offer = self._private_offer(holdings, shard_id) if self.budget else offer
        except Failure as failure:
            self._is_unrecorded = True
            self.fail(str(failure))
            return
        self._membership.update_me(offer=offer.with_digest(), excuse=None, trouble="")
        if self.budget:
            self._membership.update_me(needs_budget=not self.budget.affords_a_run)
            if not (self.budget.releases_left if self._membership.me.origin else self.budget.affords_a_run):
                self._sit_out("spent", SPENT)

    def withdraw(self) -> None:
        """Until the next `offer`, which may be of other rows."""
        self._learner = self._offer_again = None
        self._cursor, self._offers, self._own_memory, self._is_withheld = 0, self._offers + 1, {}, False
        self._membership.update_me(offer=None, excuse=None, trouble="")

    def withhold(self, reason: str) -> None:
        """No offer is made until `withdraw` has made way for other rows."""
        self._is_withheld = True
        self._sit_out("unconfirmed", reason)

    def squared_ledger(self, state: State) -> bool:
        """Whether the ledger lacked a term that the federation has had from this member, and now counts it.

        Raises `Unable`.
        """
        if self.budget is None:
            return False
        me, journal, federation = self._membership.me, self._environment.journal, state.origin.id
        unknown = [
            one
            for member, one in state.heritage.spending.items()
            if (member == me.id or one.shard_id == me.shard_id)
            and (one.run, one.height) > journal.reached(federation)
        ]
        if not unknown:
            return False
        try:
            self.budget.write_off(max(one.epsilon for one in unknown))
            journal.reach(federation, max((one.run, one.height) for one in unknown))
        except Failure as failure:
            raise self.fail(str(failure)) from failure
        log.warning(RESTORED_LEDGER, self.budget.epsilon_spent)
        if self._offer_again:
            self._offer_again()
        return True

    def fail(self, reason: str) -> Unable:
        return self._sit_out("faulty", reason)

    async def checked(self, what: str, answer: Awaitable[Array]) -> Array:
        try:
            values = await answer
        except Failure as failure:
            raise (self.fail(str(failure)) if self._learner else Unable(str(failure))) from failure
        if not np.isfinite(values).all():
            raise self.fail(f"its {what} is not finite; check its rows, or lower --rate")
        return values

    def claim(self, inputs: list[str], wanted: WholeSum, new_features: bool) -> None:
        """Two whole sums of one input, over rosters that differ by a member, would give that member away."""
        try:
            if not self._environment.journal.claim(inputs, wanted, new_features):
                raise AlreadySummed("this peer has given that input to another roster")
        except Failure as failure:
            raise self.fail(str(failure)) from failure

    def disclose(
        self, state: State, term_name: str, cover: Cover | None = None, masked: bool = False
    ) -> None:
        """Before a term for the state's stage leaves. With no `cover`, another member can read it."""
        journal, closed = self._environment.journal, self._environment.is_closed()
        try:
            kind = term_name + (" with noise" if self.budget else "")
            journal.note_term(state.heritage.version, kind, masked, cover is not None)
            journal.record(journal.disclosure.with_term(cover, closed=closed, noisy=bool(self.budget)))
            federation, place = state.origin.id, (state.position.run, state.position.height)
            if self.budget and place > journal.reached(federation):
                journal.reach(federation, place)
        except Failure as failure:
            raise self.fail(str(failure)) from failure

    def with_noise(self, values: Doubles, account: Account, portion: Portion) -> Doubles:
        assert self.budget is not None
        noise = portion.noise if account == "training" else self.budget.validation_noise(portion.noise)
        try:
            afforded = self.budget.charge(account, noise)
        except Failure as failure:
            raise self.fail(str(failure)) from failure
        self._membership.update_me(needs_budget=not self.budget.affords_a_run)
        if not self.budget.releases_left:
            self._sit_out("spent", SPENT)
        if not afforded:
            raise Unable(SPENT) if account == "training" else AlreadySummed(SPENT)
        draws = gaussian_noise(values.size, self._environment.secure_random)
        return values + draws * (noise * portion.noise_share)

    async def update(self, state: State, portion: Portion) -> Floats:
        """Each call moves on to new rows, and each restart to a new order, so no batch is summed twice."""
        if state.position.run != self._run:
            self._run, self._cursor, self._own_memory = state.position.run, 0, {}
        if self._membership.me.offer is None:
            raise Unable("it is reading its rows again")
        if portion.rows == 0:
            return np.zeros(self._rules.update_size(state), np.float32)
        left_in_shuffle = -self._cursor % self._membership.me.rows
        if portion.distinct and left_in_shuffle < portion.rows:
            self._cursor += left_in_shuffle
        return await self._update(state, self._next_turn(portion.rows), self._own_memory)

    async def recover(self, current_state: Callable[[], State | None]) -> None:
        """Try again now and then while this peer sits out. The trial's result goes nowhere."""
        pause_s = FIRST_TRIAL_S
        while True:
            await self._changed.until(lambda: self._membership.me.excuse == "faulty")
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_TRIAL_PAUSE_S)
            if self._offer_again and self._is_unrecorded:
                self._offer_again()
            elif (
                (state := current_state())
                and self._membership.me.excuse == "faulty"
                and await self._passes_trial(state)
            ):
                log.info("taking part again")
                self._membership.update_me(excuse=None, trouble="")

    async def _passes_trial(self, state: State) -> bool:
        me = self._membership.me
        if not are_among(me.schema, state.model.schema):
            state = replace(state, model=self._rules.task.blank(state.shape, me.schema, 0), memory={})
        try:
            self._environment.journal.check_writable()
            await self._update(state, self._next_turn(min(TRIAL_ROWS, me.rows)), {})
        except (Unable, Failure):
            return False
        return True

    async def _update(self, state: State, turn: Turn, own: Memory) -> Floats:
        async def from_strategy() -> Floats:
            learner = self.learner
            try:
                update = await self._rules.strategy.update(
                    learner, Assignment(state.model, turn, state.memory, own)
                )
                return np.asarray(update, np.float32)
            except Failure:
                raise
            except Exception as error:  # a strategy may be the user's own code
                raise Failure(blame("update", error)) from error

        update = await self.checked("update", from_strategy())
        if update.shape != (self._rules.update_size(state),):
            raise self.fail("its strategy made an update of the wrong size")
        return update

    def _private_offer(self, holdings: Holdings, shard_id: str) -> Offer:
        """An exact count would tell whether one row is there."""
        budget = self.budget
        assert budget is not None
        rows = budget.noisy_count(shard_id, holdings.training_rows, self._environment.secure_random)
        validation_rows = max(1, round(rows / TRAINING_ROWS_PER_VALIDATION_ROW))
        return Offer(shard_id, rows, holdings.schema, validation_rows, budget.noise, budget.guarantee)

    def _next_turn(self, rows: int) -> Turn:
        seed = (
            int(short_hash(self._rules.plan.seed, self._run, self._membership.me.boot)[:8], 16) + self._offers
        )
        self._cursor += rows
        return Turn(seed, self._cursor - rows, rows)

    def _sit_out(self, excuse: Literal["faulty", "spent", "unconfirmed"], reason: str) -> Unable:
        reason = reason[:MAX_SENTENCE_CHARS]
        if reason != self._membership.me.trouble:
            log.warning("this peer sits out: %s", reason)
        self._membership.update_me(excuse=excuse, trouble=reason)
        return Unable(reason)
