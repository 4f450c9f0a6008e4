"""A member's own head: a blend of a few heads, weighted as cross-validation on its rows favours.

Each is linear in the encoder's features and the random ones, so the blend is one more head of the usual form.
Here a head is a matrix of (labels, features), and every row of features ends with a 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from fedp2p.data.near_copies import Indexes
from fedp2p.model import Floats, Shape
from fedp2p.tasks.classifier.head import BLOCK_ROWS, SolvedHead
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import sigmoid, softmax
from fedp2p.tasks.classifier.truth import Marks, Truth

MOST_OUTPUTS = 256  # of other members' labels, that a head is solved on
PORTIONS = 4  # that the parts share
SHARPNESSES = (0.5, 1.0, 2.0)
MOST_WEIGHED = 2**17  # scores, that decide on the weights


def matrix_of(model: Classifier, features: int) -> Floats:
    (centre, scale), width = model.feature_scaling, model.shape.width
    matrix = np.zeros((len(model.labels), features), np.float32)
    matrix[:, :width] = model.head[:, :-1] * scale
    matrix[:, width : width + model.random_features] = model.wide.reshape(len(matrix), model.random_features)
    matrix[:, -1] = model.head[:, -1] - matrix[:, :width] @ centre
    return matrix


@dataclass(frozen=True, eq=False)
class Blender:
    task: SolvedHead
    width: int  # the encoder's own features
    wide: int  # the random ones that a head may be solved on
    features: Floats  # (rows, features)
    truth: Truth  # in this member's labels
    shared: Floats  # the shared head
    theirs: Marks  # those of its labels that other members hold
    places: Indexes  # of this member's labels among the shared head's, or -1

    def parts(self, rows: Indexes, with_shared: bool) -> list[Floats]:
        """From these rows. The first owes nothing to the shared head.

        That head has learnt the rows by heart, so its outputs for this member's labels are a part only
        `with_shared`, where other rows will judge it.
        """
        features, present = self.features[rows], self.truth.marks()[0][rows]
        parts = [own := self._solved(features, rows, self.width, self.wide)]
        if self.theirs.sum() > (not self._has_tags):
            parts += self._translated(features, rows, present)
        if with_shared and (known := self.places >= 0).sum() > 1:
            parts.append(own.copy())
            parts[-1][known] = self._centred(self.shared[self.places[known]]) + self._level(own[known])
        return [self._centred(part) for part in parts]

    def weights(self, logits: Sequence[Floats], rows: Indexes, tick: Callable[[], None]) -> Floats:
        """`logits` are each part's for these rows, which it was not fitted on. The weights add up to 1."""
        step = 1 + logits[0].size // MOST_WEIGHED
        present, stacked = self.truth.marks()[0][rows[::step]], np.stack([one[::step] for one in logits])

        def loss(weights: Floats) -> float:
            tick()
            blend = np.tensordot(weights, stacked, 1)
            return min(self._loss(sharpness * blend, present) for sharpness in SHARPNESSES)

        deals = combinations_with_replacement(range(len(logits)), PORTIONS)
        shares = [np.bincount(one, minlength=len(logits)) / PORTIONS for one in deals]
        return min((one.astype(np.float32) for one in shares), key=loss)

    def widened(self, own: Floats, listed: Marks) -> Floats:
        """The `listed` labels of the shared head, then this member's that it lacks, on the same scale."""
        known = self.places >= 0
        ours, theirs = own[known], self.shared[self.places[known]]
        added = own[~known] - self._level(ours)
        if not self._has_tags and len(ours) > 1:
            spreads = [(self.features @ self._centred(one).T).std() for one in (theirs, ours)]
            added *= spreads[0] / max(spreads[1], 1e-6)
        return np.vstack([self.shared[listed], added + self._level(theirs)])

    def outlier_basis(self, rows: Indexes) -> Floats:
        return self._model(self.features[rows], rows, self.width).outlier_basis

    @property
    def _has_tags(self) -> bool:
        return self.task.plan.multi_label

    def _translated(self, features: Floats, rows: Indexes, present: Marks) -> list[Floats]:
        """From the other members' labels: a head solved on their outputs, and the mean of the likeliest.

        The first suits labels that group theirs, and the second needs only a row or two of a synonym.
        """
        theirs = self.shared[self.theirs]
        scores = (sigmoid if self._has_tags else softmax)(features @ theirs.T)
        likeness = scores.T @ present / np.maximum(present.sum(axis=0), 1)  # (their labels, own labels)
        likeness = (likeness - self._has_tags * scores.mean(axis=0)[:, None]).clip(0)
        nearest = np.sort(np.argsort(-likeness.max(axis=1), kind="stable")[:MOST_OUTPUTS])
        theirs, likeness = self._centred(theirs[nearest]), likeness[nearest]
        on_outputs = self._solved(features @ theirs.T, rows, len(theirs))
        solved = on_outputs[:, : len(theirs)] @ theirs
        solved[:, -1] += on_outputs[:, -1]
        # A label of theirs counts mostly for the one of this member's that it is most like.
        likeness *= likeness / likeness.max(axis=1, keepdims=True).clip(1e-9)
        return [solved, (likeness / likeness.sum(axis=0).clip(1e-9)).T.astype(np.float32) @ theirs]

    def _solved(self, inputs: Floats, rows: Indexes, width: int, wide: int = 0) -> Floats:
        return matrix_of(self._model(inputs, rows, width, wide), max(inputs.shape[1], width + 1))

    def _model(self, inputs: Floats, rows: Indexes, width: int, wide: int = 0) -> Classifier:
        """Raises `ValueError` for under two rows."""
        task, labels = self.task, self.truth.labels
        truth = Truth(labels, [self.truth.tags[row] for row in rows], self.truth.annotated)
        spans = (slice(first, first + BLOCK_ROWS) for first in range(0, len(rows), BLOCK_ROWS))
        blocks = ((span, inputs[span, : width + wide]) for span in spans)
        statistics = task.statistics(truth, blocks, width + wide, np.ones(len(rows)))
        return task.solve(task.blank(Shape(0, width), labels, 0), statistics, wide)

    def _level(self, head: Floats) -> Floats:
        """What all logits share, and a softmax ignores."""
        return np.asarray(
            np.zeros_like(self.shared[0]) if self._has_tags or not len(head) else head.mean(axis=0)
        )

    def _centred(self, head: Floats) -> Floats:
        return head - self._level(head)

    def _loss(self, logits: Floats, present: Marks) -> float:
        if self._has_tags:
            return float(np.logaddexp(0, np.where(present, -logits, logits)).sum())
        return float(-np.log(softmax(logits)[present] + 1e-4).sum())
