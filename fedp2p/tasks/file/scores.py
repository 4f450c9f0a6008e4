"""A task file's own scores, and the tally that members add up for them.

A tally is the rows and their summed loss and then, for each score, the number of its values, their sum and
the sum of their squares.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from fedp2p.errors import plural
from fedp2p.model import Doubles
from fedp2p.protocol.state.scores import CLEAR_LOSS_SHARE, Scores
from fedp2p.tasks.file.outline import MAX_SCORES, Better, DeclaredScore, ScoreName

# A sum's fixed point suits counts, and a squared price or a squared micrometre would be lost in it.
# So each figure travels as digits in these units.
UNITS = 2.0 ** np.array([60, 30, 0, -30])
LARGEST = 2.0**90  # of a member's figure
CLEAR_ERRORS = 2

Figure = Annotated[float, Meta(ge=-1e33, le=1e33)]


class OwnScore(Struct, frozen=True):
    name: ScoreName
    better: Better
    value: Figure | None  # none if there was nothing to take the mean of
    mean: Figure  # before any `of_mean`; models are compared by it, as its bits are the same everywhere
    error: Figure  # the standard error of the mean

    @property
    def cost(self) -> float:
        return self.mean if self.better == "lower" else -self.mean

    @property
    def stated(self) -> str:
        return "none" if self.value is None else f"{self.value:.4g}"


class TaskScores(Scores, frozen=True, kw_only=True):
    """They explain themselves, so versions are listed and compared without the file."""

    loss: Figure  # a density's may be negative
    scores: Annotated[tuple[OwnScore, ...], Meta(max_length=MAX_SCORES)] = ()

    @staticmethod
    def of(scores: Scores | None) -> "TaskScores | None":
        return scores if isinstance(scores, TaskScores) else None

    @property
    def judge(self) -> OwnScore | None:
        return self.scores[0] if self.scores else None

    @property
    def cost(self) -> float:
        if self.judge is None:
            return self.loss
        return math.inf if self.judge.value is None else self.judge.cost

    def is_clearly_worse(self, rival: Self) -> bool:
        if not (self.judge and rival.judge):
            return self.loss - rival.loss > CLEAR_LOSS_SHARE * self.widening * abs(rival.loss)
        # A model that has diverged has a large error of its own, which must not excuse it.
        return self.cost - rival.cost > max(CLEAR_ERRORS * rival.judge.error, self.judge.error)

    def in_words(self) -> str:
        figures = [*(f"{one.name} {one.stated}" for one in self.scores), f"loss {self.loss:.4g}"]
        return f"{', '.join(figures)} on {plural(self.rows, 'row')}"


def figures_in(declared: Sequence[DeclaredScore]) -> int:
    return 2 + 3 * len(declared)


def as_digits(figures: Doubles) -> Doubles:
    rest, digits = figures.clip(-LARGEST, LARGEST), []
    for unit in UNITS[:-1]:
        digits.append(np.rint(rest / unit))
        rest = rest - digits[-1] * unit
    return np.stack([*digits, rest / UNITS[-1]], axis=1).ravel()


def from_digits(tally: Doubles) -> Doubles:
    return np.array([math.fsum(digits * UNITS) for digits in tally.reshape(-1, UNITS.size)])


def scores_from(tally: Doubles, declared: Sequence[DeclaredScore], round_number: int) -> TaskScores | None:
    """None if it covers no row."""
    figures = from_digits(tally).clip(-1e33, 1e33)
    if (rows := round(figures[0])) < 1:
        return None
    own = tuple(
        _score(one, *sums) for one, sums in zip(declared, figures[2:].reshape(-1, 3).tolist(), strict=True)
    )
    return TaskScores(round=round_number, loss=float(figures[1]) / rows, rows=min(rows, 2**53), scores=own)


def _score(declared: DeclaredScore, count: float, total: float, squares: float) -> OwnScore:
    if count < 1:
        return OwnScore(declared.name, declared.better, None, 0.0, 0.0)
    value = mean = total / count
    if declared.of_mean == "exp":
        value = float(f"{math.exp(min(mean, 75)):.7g}")  # its last bits differ between machines
    elif declared.of_mean == "sqrt":
        value = math.sqrt(max(0.0, mean))
    error = math.sqrt(max(0.0, squares / count - mean * mean) / count)
    return OwnScore(declared.name, declared.better, value, mean, error)
