"""Whether one version is clearly worse than another: by a gap that matters, and by more than chance."""

import math
from collections.abc import Sequence

from fedp2p.algorithms.metrics import ClassScore, Metrics
from fedp2p.algorithms.spelling import spaced

CLEAR_GAP = 0.05
STANDARD_ERRORS = 2.0


def worse_on_the_same_rows(before: Sequence[bool], after: Sequence[bool]) -> str:
    """Both say which rows were right. The two scores in words, or "" if it is not worse. McNemar's test."""
    lost = sum(was and not now for was, now in zip(before, after, strict=True))
    gained = sum(now and not was for was, now in zip(before, after, strict=True))
    if lost - gained <= max(CLEAR_GAP * len(before), STANDARD_ERRORS * math.sqrt(lost + gained)):
        return ""
    return f"{sum(after)} of {len(after)} are right, against {sum(before)}"


def worse_on_recorded_scores(before: Metrics | None, after: Metrics | None) -> str:
    """Each was scored on the validation rows of its day, so only the labels that both had rows of count."""
    if before is None or after is None:
        return ""
    was, now = ({spaced(one.label): one for one in scores.classes if one.rows} for scores in (before, after))
    if not (shared := sorted(was.keys() & now.keys())):
        return ""
    # Both are weighted by today's rows, or a label that has merely grown would look like a loss.
    rows = sum(now[label].rows for label in shared)
    weights = [now[label].rows / rows for label in shared]
    (old, old_variance), (new, new_variance) = (
        _weighted_f1([scores[label] for label in shared], weights) for scores in (was, now)
    )
    if old - new <= CLEAR_GAP + STANDARD_ERRORS * math.sqrt(old_variance + new_variance):
        return ""
    return f"its F1 on the labels that both have is {new:.1%}, against {old:.1%}"


def _weighted_f1(scores: Sequence[ClassScore], weights: Sequence[float]) -> tuple[float, float]:
    """The mean, and roughly its variance."""
    mean = sum(weight * one.f1 for weight, one in zip(weights, scores, strict=True))
    spread = sum(weight**2 / one.rows for weight, one in zip(weights, scores, strict=True))
    return mean, max(0.0, mean * (1 - mean)) * spread
