"""Differential privacy for each row: how much noise a budget needs, and what has been spent.

Every release is a sum that one row moves by at most 1, plus Gaussian noise. Such releases compose
exactly into one whose 1/noise² is the sum of theirs (Dong, Roth and Su, 2019), so a cost is that
number, and the library turns it into ε. A row is either a training row or a validation row, so
the two accounts each have the whole budget.
"""

import math
from functools import lru_cache
from random import Random
from typing import Literal, get_args

import numpy as np

from fedp2p.config.plan import Plan
from fedp2p.model import Doubles
from fedp2p.privacy.disclosure import DELTA, Allowance, Journal
from fedp2p.strategies import recipe

Account = Literal["training", "validation"]
FIRST_RELEASES = 2  # the row count, and the sum of features
SPARE_RELEASES = 4  # for attempts that are thrown away
ROUNDING = 1e-6
LEAST_RAISE = 0.01


class Budget:
    def __init__(self, plan: Plan, journal: Journal) -> None:
        assert plan.epsilon is not None
        self._journal = journal
        self._epsilon = plan.epsilon
        self.releases = FIRST_RELEASES + recipe.private_steps(plan) + SPARE_RELEASES
        self._charged = dict.fromkeys(get_args(Account), 0.0)  # since this peer started
        self._share_out()

    def _share_out(self) -> None:
        """The limit is a total. What the user has added to it is shared out among one more run's releases."""
        journal = self._journal
        self._limit = _cost_of(self._epsilon, delta_for(journal.most_rows))
        spent, allowance = max(journal.spent("training"), journal.spent("validation")), journal.allowance
        raised = self._limit > max(allowance.limit, spent * (1 + LEAST_RAISE))
        self.allowance = Allowance(self._limit, spent) if raised else allowance
        share = self._limit - self.allowance.spent_before
        share = share if share > 0 else self._limit
        self.noise = math.sqrt(self.releases / share) * (1 + ROUNDING)

    @property
    def epsilon_spent(self) -> float:
        return epsilon_spent(self._journal)

    @property
    def guarantee(self) -> float:
        """The most that will have been spent. That passes the limit if the user has lowered it."""
        return max(self._epsilon, self.epsilon_spent)

    @property
    def releases_left(self) -> int:
        return max(0, math.floor((self._limit - self._journal.spent("training")) * self.noise**2))

    @property
    def affords_a_run(self) -> bool:
        """The last scraps of a budget may finish a run, but would only spoil a new one."""
        return self.releases_left >= self.releases / 2

    def validation_noise(self, training_noise: float) -> float:
        """Validation rows are released once, so the same budget needs less noise."""
        return training_noise / math.sqrt(self.releases)

    def noisy_count(self, shard_id: str, rows: int, random: Random) -> int:
        """Drawn once for each set of rows. With no budget left it is 1, which says nothing."""
        count = self._journal.released_count(shard_id)
        if count is None and self.charge("training", self.noise):
            count = max(1, round(random.normalvariate(rows, self.noise)))
            self._journal.release_count(shard_id, count)
            self._share_out()  # more rows may call for a smaller δ
        return count or 1

    def charge(self, account: Account, noise: float) -> bool:
        """Record a release before it is made. False, and nothing recorded, if it can't be afforded."""
        if self._journal.spent(account) + noise**-2 > self._limit:
            return False
        if self._journal.allowance != self.allowance:
            self._journal.allow(self.allowance)
        self._journal.spend(account, noise**-2)
        self._charged[account] += noise**-2
        return True

    def write_off(self, epsilon: float) -> None:
        """For a ledger from a backup. It can't tell how much of that total was spent, so all of it was."""
        cost = _cost_of(epsilon, delta_for(self._journal.most_rows))
        for account, since in self._charged.items():
            self._journal.spend(account, max(0.0, cost + since - self._journal.spent(account)))
        self._journal.allow(Allowance(cost))
        self._share_out()


def gaussian_noise(count: int, random: Random) -> Doubles:
    """Standard normal values by Box and Muller's method. NumPy's own generators are not secure."""
    bits = np.frombuffer(random.randbytes(16 * -(-count // 2)), "<u8") >> 11
    first, second = bits.reshape(2, -1) / 2**53
    radius, angle = np.sqrt(-2 * np.log1p(-first)), 2 * np.pi * second
    return np.concatenate([radius * np.cos(angle), radius * np.sin(angle)])[:count]


def delta_for(rows: int) -> float:
    """A power of ten. δ is a chance of failing each row, so it must be well below one in `rows`."""
    return min(DELTA, float(f"1e-{len(str(max(0, rows - 1))) + 1}"))


def noise_for(epsilon: float, delta: float) -> float:
    """Of one release that would spend as much."""
    return float(_cost_of(epsilon, delta) ** -0.5)


def epsilon_spent(journal: Journal) -> float:
    cost = max(journal.spent("training"), journal.spent("validation"))
    return _epsilon_of(cost, delta_for(journal.most_rows))


@lru_cache(maxsize=16)
def _epsilon_of(cost: float, delta: float) -> float:
    from dp_accounting import gaussian_mechanism  # takes a second, which only private peers should pay

    return float(gaussian_mechanism.get_epsilon_gaussian(cost**-0.5, delta)) if cost else 0.0


@lru_cache(maxsize=16)
def _cost_of(epsilon: float, delta: float) -> float:
    from dp_accounting import gaussian_mechanism

    return float(gaussian_mechanism.get_sigma_gaussian(epsilon, delta) ** -2) * (1 - ROUNDING)
