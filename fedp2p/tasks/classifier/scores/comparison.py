"""Whether one version is clearly worse than another: by a gap that matters, and by more than chance."""

import math
from collections.abc import Sequence

from fedp2p.data.spelling import spaced
from fedp2p.tasks.classifier.scores.metrics import CLEAR_GAP, WIDEST_MARGIN, ClassScore, Metrics

STANDARD_ERRORS = 2.0


def worse_on_the_same_rows(before: Sequence[bool], after: Sequence[bool]) -> str:
    """Both say which rows were right. The two scores in words, or "" if it is not worse. McNemar's test."""
    lost = sum(was and not now for was, now in zip(before, after, strict=True))
    gained = sum(now and not was for was, now in zip(before, after, strict=True))
    if lost - gained <= max(CLEAR_GAP * len(before), STANDARD_ERRORS * math.sqrt(lost + gained)):
        return ""
    return f"{sum(after)} of {len(after)} are right, against {sum(before)}"


def worse_on_recorded_scores(before: Metrics | None, after: Metrics | None) -> str:
    """Each was scored on the validation rows of its day, so only the labels that both had rows of count.

    Under `--epsilon` the gap must pass the margins too, and a score that noise swamps doesn't count.
    """
    if before is None or after is None:
        return ""
    was, now = ({spaced(one.label): one for one in scores.classes} for scores in (before, after))
    if (before.margins or after.margins) and was.keys() == now.keys():
        return _worse_on_all_labels(before, after)
    added = now.keys() - was.keys() if was.keys() <= now.keys() else set()
    was, now = (
        {label: one for label, one in scores.items() if one.rows and one.margin <= WIDEST_MARGIN}
        for scores in (was, now)
    )
    if not (shared := sorted(was.keys() & now.keys())):
        return ""
    # Both are weighted by today's rows, or a label that has merely grown would look like a loss.
    rows = sum(now[label].rows for label in shared)
    weights = [now[label].rows / rows for label in shared]
    (old, old_variance), (new, new_variance) = (
        _weighted_f1([scores[label] for label in shared], weights) for scores in (was, now)
    )
    noise = math.hypot(
        *(now[label].rows / rows * scores[label].margin for label in shared for scores in (was, now))
    )
    # The earlier version gets no row of a new label right, and a new label takes some rows from the others.
    # Where one has gone too, it may only have been renamed.
    gain = sum(now[label].rows * now[label].f1 for label in sorted(added & now.keys())) / rows
    if old - new <= max(gain, CLEAR_GAP + STANDARD_ERRORS * math.sqrt(old_variance + new_variance) + noise):
        return ""
    return f"its F1 on the labels that both have is {new:.1%}, against {old:.1%}"


def _worse_on_all_labels(before: Metrics, after: Metrics) -> str:
    """The score of all labels together has far less noise than any label's own."""
    has_tags = before.micro_f1 is not None and after.micro_f1 is not None
    figure, name = ("micro_f1", "micro-F1") if has_tags else ("accuracy", "accuracy")
    if before.withholds(figure) or after.withholds(figure):
        return ""
    old, new = getattr(before, figure), getattr(after, figure)
    chance = math.sqrt(old * (1 - old) / before.rows + new * (1 - new) / after.rows)
    if old - new <= CLEAR_GAP + STANDARD_ERRORS * chance + before.margin(figure) + after.margin(figure):
        return ""
    return f"its {name} is {after.stated(figure)}, against {before.stated(figure)}"


def _weighted_f1(scores: Sequence[ClassScore], weights: Sequence[float]) -> tuple[float, float]:
    """The mean, and roughly its variance."""
    mean = sum(weight * one.f1 for weight, one in zip(weights, scores, strict=True))
    spread = sum(weight**2 / one.rows for weight, one in zip(weights, scores, strict=True))
    return mean, max(0.0, mean * (1 - mean)) * spread
