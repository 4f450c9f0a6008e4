"""From an attack's scores for some rows to what the report says of it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import structs

from fedp2p.data.dataset import Dataset, split_tags
from fedp2p.leaks.figures import CURVE, Figures, figures_of, found_at, percentiles
from fedp2p.leaks.report import ExposedRow, LeakFinding, too_few
from fedp2p.leaks.sums import Attempt
from fedp2p.tasks.classifier.truth import Marks

MOST_EXPOSED = 10


@dataclass(frozen=True, eq=False)
class Findings:
    labels: tuple[str, ...]
    rows: Dataset  # the training rows, then the validation rows
    training: int
    marks: Marks
    show_text: bool

    def finding(self, attack: str, about: str, attempts: Sequence[Attempt]) -> LeakFinding:
        pooled = joined(attempts)
        figures = figures_in(pooled)
        finding = LeakFinding(
            attack=attack, about=f"{about} {too_few(figures)}".strip(), **structs.asdict(figures)
        )
        if figures.auc is None:
            return finding
        inside, outside = pooled.scores[pooled.is_inside], pooled.scores[~pooled.is_inside]
        by_label = {
            label: figures_in(pooled, has_it)
            for label, has_it in zip(self.labels, self.marks[pooled.rows].T, strict=True)
            if has_it.any()
        }
        shown = CURVE[figures.outside * CURVE >= 0.5].tolist()
        curve = tuple((round(alarms, 4), round(found_at(inside, outside, alarms), 4)) for alarms in shown)
        return structs.replace(
            finding, curve=curve, by_label=by_label, most_exposed=self._most_exposed(pooled)
        )

    def _most_exposed(self, pooled: Attempt) -> tuple[ExposedRow, ...]:
        counts = pooled.is_inside & (pooled.rows < self.training)
        rows, scores = pooled.rows[counts], pooled.scores[counts]
        highest = np.argsort(-scores, kind="stable")
        beats, exposed = percentiles(scores, pooled.scores[~pooled.is_inside]), dict[int, ExposedRow]()
        for place in highest[: 10 * MOST_EXPOSED].tolist():
            row = int(rows[place])
            label, text = ", ".join(split_tags(self.rows.labels[row])), self.rows.texts[row]
            one = ExposedRow(
                self.rows.positions[row],
                label,
                round(float(beats[place]), 4),
                text if self.show_text else None,
            )
            exposed.setdefault(row, one)
        return tuple(exposed.values())[:MOST_EXPOSED]


def joined(attempts: Sequence[Attempt]) -> Attempt:
    parts = zip(*((one.rows, one.is_inside, one.scores) for one in attempts), strict=True)
    return Attempt(*map(np.concatenate, parts))


def figures_in(attempt: Attempt, chosen: np.ndarray | bool = True) -> Figures:
    """The `chosen` rows inside stand against all rows outside, as one threshold serves for every label."""
    inside, outside = attempt.is_inside & chosen, ~attempt.is_inside
    distinct = len(np.unique(attempt.rows[inside])), len(np.unique(attempt.rows[outside]))
    return figures_of(attempt.scores[inside], attempt.scores[outside], distinct)
