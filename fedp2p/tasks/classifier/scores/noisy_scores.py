"""Scores from counts that carry Gaussian noise of a known size, each with its margin.

Counts are added and divided as they come. Cutting them off at zero first would leave only the noise that
points up, so only a finished score is brought into its range.
"""

import math
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from fedp2p.model import Doubles
from fedp2p.tasks.classifier.scores.metrics import MAX_ROW_LOSS, WIDEST_MARGIN, ClassScore, Margins, Metrics

DEVIATIONS = 2.58  # a margin holds in 99 of 100 draws of the noise
MOST_ROWS = 2**32


@dataclass(frozen=True, eq=False)
class Noisy:
    """Counts, and how far each of some independent draws of unit noise moves one of them."""

    value: Doubles
    noise: Doubles  # (draws,)

    @classmethod
    def apart(cls, values: Doubles, deviations: Doubles) -> tuple["Noisy", ...]:
        """One for each row of `values`, each with a draw of its own."""
        return tuple(map(cls, values, np.diag(deviations)))

    def __add__(self, other: "Noisy") -> "Noisy":
        return Noisy(self.value + other.value, self.noise + other.noise)

    def __sub__(self, other: "Noisy") -> "Noisy":
        return Noisy(self.value - other.value, self.noise - other.noise)

    @property
    def margin(self) -> float:
        return DEVIATIONS * math.hypot(*self.noise)

    def share_of(self, whole: "Noisy") -> tuple[Doubles, Doubles]:
        """The shares, which noise may take out of range, and their margins.

        For a true share `s`, the error is the noise of `self - s * whole` over the noisy whole. That is
        widest where `s` is 0 or 1, so the margin needs no estimate of `s`.
        """
        widest, size = max(self.margin, (whole - self).margin), np.maximum(whole.value, 1e-9)
        return self.value / size, np.minimum(widest / size, 1)


Outcomes = tuple[Noisy, Noisy, Noisy]  # how often a label is rightly given, given, and due


def noisy_metrics(
    each: Outcomes,
    pooled: Outcomes,
    rows: Noisy,
    loss: Noisy,
    labels: tuple[str, ...],
    round_number: int,
    *,
    multi_label: bool,
) -> Metrics | None:
    """`pooled` is counted apart, as the sum of `each` has every label's noise. None if no rows show."""
    if (size := float(rows.value)) < 0.5:
        return None
    right, given, due = pooled
    # The commonest label's count is off by no more than the furthest of all the labels' counts.
    commonest = float(np.clip(each[2].value.max(), 0, size))
    furthest = each[2].margin / DEVIATIONS * math.sqrt(DEVIATIONS**2 + 2 * math.log(len(labels)))
    chances = max(size, size + float(due.value) - commonest) if multi_label else size
    baseline_margin = (2 * furthest + due.margin if multi_label else furthest) + rows.margin
    classes, macro_f1 = _by_label(each, labels)
    baseline_f1 = 2 * commonest / (size + commonest) / len(labels)
    shares: dict[str, tuple[Doubles | float, Doubles | float]] = {
        "accuracy": right.share_of(given + due - right if multi_label else due),
        "macro_f1": macro_f1,
        "majority_accuracy": (commonest / chances, baseline_margin / chances),
        # It is a mean over the labels that have rows, so each label that may have none widens its margin.
        "majority_macro_f1": (
            baseline_f1,
            2 * (furthest + rows.margin) / size / len(labels)
            + baseline_f1 * (len(labels) / max(1, int((each[2].value > each[2].margin).sum())) - 1),
        ),
        **({"micro_f1": (right + right).share_of(given + due)} if multi_label else {}),
    }
    mean_loss = float(np.clip(loss.value / size, 0, MAX_ROW_LOSS))
    return Metrics(
        round=round_number,
        rows=min(max(1, round(size)), MOST_ROWS),
        loss=mean_loss,
        classes=classes,
        margins=Margins(
            rows=min(math.ceil(rows.margin), MOST_ROWS),
            loss=min(math.hypot(loss.margin, mean_loss * rows.margin) / size, MAX_ROW_LOSS),
            **{name: _in_range(margin) for name, (_, margin) in shares.items()},
        ),
        **{name: _in_range(share) for name, (share, _) in shares.items()},  # type: ignore[arg-type]
    )


def with_margins(metrics: Metrics) -> Metrics:
    """Noisy scores that were stored without margins are biased by an unknown amount, so none stands."""
    if metrics.margins:
        return metrics
    classes = tuple(structs.replace(one, margin=1.0) for one in metrics.classes)
    return structs.replace(metrics, classes=classes, margins=Margins(rows=metrics.rows))


def _by_label(each: Outcomes, labels: tuple[str, ...]) -> tuple[tuple[ClassScore, ...], tuple[float, float]]:
    """Each label's scores, then macro-F1 and its margin."""
    right, given, due = each
    scores, margins = np.array(
        [right.share_of(given), right.share_of(due), (right + right).share_of(given + due)]
    ).swapaxes(0, 1)
    rows = np.rint(due.value).clip(0, MOST_ROWS).astype(np.int64)
    classes = map(
        ClassScore, labels, *scores.clip(0, 1).tolist(), rows.tolist(), margins.max(axis=0).tolist()
    )
    # Errors cancel in the mean only among labels that stand clear of the noise. The others' may all lean.
    clear = margins[2] <= WIDEST_MARGIN
    margin = math.hypot(*margins[2, clear]) + math.fsum(margins[2, ~clear])
    total = math.fsum(np.where(clear, scores[2], scores[2].clip(0, 1)))
    return tuple(classes), (total / len(labels), margin / len(labels))


def _in_range(share: Doubles | float) -> float:
    return float(np.clip(share, 0, 1))
