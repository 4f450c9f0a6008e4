"""Whether a stream of texts scores lower than a model's validation rows did.

A text gets a point for each of three lines that its best score is under, and one for being strange. Points
beyond an allowance add up, as in Page's CUSUM (1954). The flag goes up when that sum reaches a limit, and
down when it is back at zero. `benchmarks.drift --rows validation` replays what the constants were chosen on.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from fedp2p.status.report import DriftStatus, TextShares
from fedp2p.tasks.classifier.scores.profile import LINES, ScoreProfile

DRIFTED = (
    "the texts have drifted: more of them score low or are strange than is usual for this model. "
    "Label some recent texts, and retrain"
)
SHARES = (0.03, 0.08, 0.16)  # of the rows, under each line; a score under the middle one is called low
# These are in standard deviations of a text's points.
TOLERANCE = 0.08  # traffic is never quite like the validation rows
ERRORS = 2.0  # the allowance also has this many standard errors of the rows' mean
LIMIT, GROWTH = 26.0, 8.0  # it grows with the log of the texts, or any long stream would reach it by chance
CLEARLY_HARDER = 1.5  # in standard errors
LEAST_DEVIATION = 0.7  # in points; the usual one, for a model that is sure of nearly every row
RECENT_TEXTS = 300
FEWEST_ROWS, ENOUGH_ROWS = 50, 300
FIRST_TEXTS = 1000  # that stand in for fewer validation rows than are enough
ASSUMED_STRANGE, ASSUMED_LOW_SCORE = 0.05, 0.5  # until then, if there are none


@dataclass(frozen=True)
class UsualScores:
    """What is usual. By default no score counts, but a model is calibrated to call few texts strange."""

    lines: tuple[float, ...] = ()
    mean: float = ASSUMED_STRANGE  # of a text's points
    deviation: float = LEAST_DEVIATION
    rows: float = math.inf

    @classmethod
    def of(cls, profile: ScoreProfile, lines: tuple[float, ...] = ()) -> Self:
        below = np.array(profile.below) / profile.rows
        places = np.searchsorted(LINES, lines) if lines else np.searchsorted(below[:-1], SHARES)
        shares = np.append(below[places], profile.strange / profile.rows)
        # A row under a line is under the higher ones too, and a strange one is taken to be the lowest.
        variance = np.minimum.outer(shares, shares).sum() - shares.sum() ** 2
        deviation = math.sqrt(max(variance, LEAST_DEVIATION**2))
        return cls(tuple(LINES[places].tolist()), float(shares.sum()), deviation, profile.rows)

    def excess(self, score: float, strange: bool) -> float:
        points = len(self.lines) - bisect_right(self.lines, score) + strange
        return (points - self.mean) / self.deviation - TOLERANCE - ERRORS / math.sqrt(self.rows)


def are_harder(own: ScoreProfile, shared: ScoreProfile) -> bool:
    """Whether one member's rows clearly score lower than all members' do."""
    if min(own.rows, shared.rows) < FEWEST_ROWS:
        return False
    usual = UsualScores.of(shared)
    gap = UsualScores.of(own, usual.lines).mean - usual.mean
    return gap > CLEARLY_HARDER * usual.deviation / math.sqrt(own.rows)


class DriftWatch:
    def __init__(self, validation: ScoreProfile | None) -> None:
        self.drifted, self._sum, self._texts = False, 0.0, 0
        self._validation = validation if validation and validation.rows else None
        self._first: ScoreProfile | None = None
        self._recent = deque[tuple[float, bool]](maxlen=RECENT_TEXTS)
        self._gathered: list[tuple[float, bool]] = []
        self._compare_with(validation if validation and validation.rows >= FEWEST_ROWS else None)

    def note(self, score: float, strange: bool) -> None:
        self._recent.append((score, strange))
        self._texts += 1
        limit = self._limit
        # Held at the limit, so that the flag comes down as soon after a long drift as after a short one.
        self._sum = min(max(0.0, self._sum + self._baseline.excess(score, strange)), limit)
        self.drifted = self._sum > 0 if self.drifted else self._sum == limit
        if self._lacks_rows:
            self._gather(score, strange)

    def report(self) -> DriftStatus:
        recent, place = _profile_of(self._recent), np.searchsorted(LINES, self.low_score)
        recent_shares, validation, first = (
            TextShares(
                texts=one.rows, low_scoring=one.below[place] / one.rows, strange=one.strange / one.rows
            )
            if one and one.rows
            else None
            for one in (recent, self._validation, self._first)
        )
        return DriftStatus(
            drifted=self.drifted,
            evidence=self._sum / self._limit,
            baseline="first" if first else "validation" if self._baseline.lines else None,
            low_score=self.low_score,
            recent=recent_shares,
            validation=validation,
            first=first,
        )

    @property
    def _limit(self) -> float:
        return LIMIT + GROWTH * math.log(max(1, self._texts / RECENT_TEXTS))

    def _compare_with(self, profile: ScoreProfile | None) -> None:
        self._baseline = UsualScores.of(profile) if profile else UsualScores()
        self.low_score = self._baseline.lines[1] if profile else ASSUMED_LOW_SCORE
        self._lacks_rows = profile is None or profile.rows < ENOUGH_ROWS
        self._sum, self._texts = 0.0, 0

    def _gather(self, score: float, strange: bool) -> None:
        self._gathered.append((score, strange))
        if self.drifted:  # such texts must not become the usual ones
            self._gathered.clear()
        elif len(self._gathered) == FIRST_TEXTS:
            self._first, self._gathered = _profile_of(self._gathered), []
            self._compare_with(self._first)


def _profile_of(texts: Collection[tuple[float, bool]]) -> ScoreProfile:
    return ScoreProfile.of([score for score, _ in texts], sum(strange for _, strange in texts))
