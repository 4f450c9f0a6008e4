"""Scores of tags. A row counts for a tag only if it has the tag, or its holder annotates that tag."""

from collections.abc import Sequence

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from fedp2p.model import Doubles
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.metrics import MAX_ROW_LOSS, ClassScore, Metrics
from fedp2p.tasks.classifier.scores.profile import ScoreProfile
from fedp2p.tasks.classifier.truth import Marks, Truth


class TagSheet:
    """Takes a model's scores a block of rows at a time. A tag that the model lacks counts as missed."""

    def __init__(
        self,
        answers: tuple[str, ...],
        calibration: Calibration,
        tags: Sequence[Sequence[str]],
        annotated: Sequence[bool],
    ) -> None:
        unknown = sorted(
            {tag for row in tags for tag in row}.difference(Truth(answers, tags, annotated).places)
        )
        self.labels = (*answers, *unknown)
        self._truth = Truth(self.labels, tags, [*annotated, *[True] * len(unknown)])
        self._calibration = calibration
        self._counts = np.zeros((3, len(self.labels)))
        self._wrong = np.zeros(len(tags), bool)
        self._best = np.zeros(len(tags))
        self._loss = 0.0
        self._done = 0

    def blocks(self) -> list[slice]:
        return self._truth.blocks()

    def add(self, scores: NDArray[np.floating], given: Marks | None = None) -> None:
        """Those of the next rows, as (rows, the model's labels). By default the thresholds give the tags."""
        block = slice(self._done, self._done + len(scores))
        present, known = self._truth.marks(block)
        spare = (0, 0), (0, len(self.labels) - scores.shape[1])
        given = np.pad(self._calibration.chosen(scores) if given is None else given, spare) & known
        self._counts += [part.sum(axis=0) for part in (given & present, given, present)]
        self._wrong[block] = (given != present).any(axis=1)
        self._best[block] = scores.max(axis=1, initial=0)
        self._loss += summed_loss(np.pad(scores, spare), present, known)
        self._done = block.stop

    def wrong(self) -> Marks:
        """For each row, whether a tag is missed or wrongly given."""
        return self._wrong

    def metrics(self, round_number: int) -> Metrics:
        metrics = tag_metrics(self._counts, self._loss, len(self._truth), self.labels, round_number)
        return structs.replace(metrics, profile=ScoreProfile.of(self._best))


def summed_loss(scores: NDArray[np.floating], present: Marks, known: Marks) -> float:
    chances = np.maximum(np.where(present, scores, 1 - scores), np.exp(-MAX_ROW_LOSS))
    return float(np.minimum(-(np.log(chances) * known).sum(axis=1, dtype=np.float64), MAX_ROW_LOSS).sum())


def tag_metrics(
    counts: Doubles, loss: float, rows: int, labels: tuple[str, ...], round_number: int
) -> Metrics:
    """`counts` is (3, labels): how often each tag is rightly given, given, and due.

    The accuracy is the share of right ones among the tags that are given or due. The baseline gives every
    text the commonest tag.
    """
    right, given, due = _consistent(counts)
    all_right, all_given, all_due = _consistent(counts.sum(axis=1)).tolist()
    f1, occurs = 2 * right / np.maximum(given + due, 1), given + due > 0
    precision, recall = right / np.maximum(given, 1), right / np.maximum(due, 1)
    commonest = int(min(due.max(), rows, all_due))
    return Metrics(
        round=round_number,
        loss=float(np.clip(loss / rows, 0, MAX_ROW_LOSS)),
        accuracy=all_right / max(all_given + all_due - all_right, 1),
        macro_f1=float(f1.sum() / max(occurs.sum(), 1)),
        micro_f1=2 * all_right / max(all_given + all_due, 1),
        majority_accuracy=float(commonest / (rows + all_due - commonest)),
        majority_macro_f1=float(2 * commonest / (rows + commonest) / max(int((due > 0).sum()), 1)),
        rows=rows,
        classes=tuple(
            map(ClassScore, labels, precision.tolist(), recall.tolist(), f1.tolist(), due.tolist())
        ),
    )


def _consistent(counts: Doubles) -> NDArray[np.int64]:
    """Whole counts, even from a sum that no rows could give."""
    right, given, due = np.rint(counts).clip(0, 2**32).astype(np.int64)
    return np.array([np.minimum(right, np.minimum(given, due)), given, due])
