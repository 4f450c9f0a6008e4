"""How well an attack's scores tell rows that were inside from rows that were not."""

import math

import numpy as np
from msgspec import Struct

from fedp2p.model import Doubles

FALSE_ALARMS = 0.01
SURENESS = 1.96  # deviations; a range holds 19 times in 20
FEWEST_FOR_AUC, FEWEST_FOR_FOUND = 20, 50  # rows on each side, and rows outside
CURVE = np.geomspace(0.003, 1, 40)  # of false alarms


class Figures(Struct, frozen=True, kw_only=True):
    inside: int = 0  # distinct rows
    outside: int = 0
    auc: float | None = None
    auc_range: tuple[float, float] | None = None
    found: float | None = None  # the share of the rows inside, at 1% false alarms
    found_range: tuple[float, float] | None = None

    @property
    def strength(self) -> float:
        """Of the finding, for a choice among attacks."""
        return (self.found or 0) + (self.auc or 0) / 10


def figures_of(inside: Doubles, outside: Doubles, rows: tuple[int, int] | None = None) -> Figures:
    """`rows` are the distinct ones on each side, if some have several scores."""
    ins, outs = rows or (len(inside), len(outside))
    if min(ins, outs) < FEWEST_FOR_AUC:
        return Figures(inside=ins, outside=outs)
    wins, losses = percentiles(inside, outside), percentiles(outside, inside)
    auc = float(wins.mean())
    # DeLong's variance, which vanishes where the sides don't overlap.
    margin = max(SURENESS * math.sqrt(wins.var() / ins + losses.var() / outs), 1 / min(ins, outs))
    found = found_range = None
    if outs >= FEWEST_FOR_FOUND:
        # The threshold is an estimate too, and few rows outside may all lie below the true one.
        fewest, most = _share_range(FALSE_ALARMS, outs)
        found, least = found_at(inside, outside, FALSE_ALARMS), found_at(inside, outside, fewest)
        low = _share_range(least, ins)[0] if (1 - FALSE_ALARMS) ** outs < 0.05 else 0.0
        found_range = low, _share_range(found_at(inside, outside, most), ins)[1]
    auc_range = max(0.0, auc - margin), min(1.0, auc + margin)
    return Figures(
        inside=ins, outside=outs, auc=auc, auc_range=auc_range, found=found, found_range=found_range
    )


def found_at(inside: Doubles, outside: Doubles, false_alarms: float) -> float:
    return float((inside > np.quantile(outside, 1 - false_alarms, method="weibull")).mean())


def percentiles(scores: Doubles, others: Doubles) -> Doubles:
    """The share of the others that each score beats. A tie counts half."""
    ordered = np.sort(others)
    below = np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")
    return np.asarray(below / (2 * max(1, len(ordered))))


def _share_range(share: float, count: int) -> tuple[float, float]:
    """Wilson's interval."""
    pull = SURENESS**2 / count
    margin = SURENESS * math.sqrt(share * (1 - share) / count + pull / (4 * count))
    return max(0.0, (share + pull / 2 - margin) / (1 + pull)), min(
        1.0, (share + pull / 2 + margin) / (1 + pull)
    )
