"""A learner for simulations: a linear classifier on a few made-up features, that takes virtual time.

The features get sharper as the body moves, so that steps can beat the solved head, as adapters do.
"""

import asyncio
import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fedp2p.model import Doubles, Floats, Shape
from fedp2p.privacy.cover import FEWEST_ROWS_OF_A_NAME
from fedp2p.strategies.learner import Holdings, LocalResult, LocalTraining, Turn
from fedp2p.tasks.classifier import private_head, ridge, scatter
from fedp2p.tasks.classifier.lists import CROSSINGS
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import sigmoid, softmax
from fedp2p.tasks.classifier.scores.metrics import tally
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.labels.tally import LabelTally
from fedp2p.tasks.tags import head as tag_head
from fedp2p.tasks.tags.tally import TagTally

WIDTH = 3
# The body's first value always gets this update, so every mean over updates must come to it too.
WITNESS = 1.0
# In a body of this size, each learner gives the witness to one more value of its own, among the first few.
# Only rows that are to be erased move the others, which are coded apart.
SIGNED_BODY, SIGNATURES = 16, 8
ERASED_LABEL = "erased"
SHARPENS_FROM, SHARP_AT = 0.25, 0.35  # of the body's first value
WIDE_SHARPENING = 0.15
TICK_S = 0.5

Rows = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Use:
    """Which rows went into an answer. Two answers with one `subject` are the same for the same rows."""

    subject: str | None
    rows: frozenset[tuple[int, int]]  # the learner's seed, and the row's place
    wide: int = 0  # the random features in it
    secret: int | None = None  # of its rows' weights

    @property
    def weights(self) -> dict[tuple[int, int], float]:
        return dict(zip(sorted(self.rows), scatter.row_weights(len(self.rows), self.secret), strict=True))


class ToyLearner:
    def __init__(
        self,
        labels: Sequence[str],
        rows: int,
        seed: int,
        call_s: float,
        body: int = 1,
        validation_rows: int = 0,
        tagged: bool = False,
    ) -> None:
        """It validates on its first `validation_rows` rows, or else on all. Some `tagged` rows have two."""
        self.shape, self.seed = Shape(body, WIDTH), seed
        self.call_s, self.row_s = call_s, 0.0
        self.ticks = 0
        self.hung = False
        self.gain = 1.0  # on every update: NaN for a broken learner, negative or large for a hostile one
        self.head_gain = 1.0  # likewise, but the witness stays true
        self.sharpening = 0.7  # the share of the noise that a trained body removes
        self.turns: list[Turn] = []
        self.uses: list[Use] = []
        self.has_rows_to_erase = False
        self._tagged, self._declares_rare = tagged, False
        self.tags = [
            tuple({labels[(row + n) % len(labels)]: None for n in range(1 + (tagged and row % 5 == 4))})
            for row in range(rows)
        ]
        self._noise = np.random.default_rng(seed).normal(size=(rows, WIDTH))
        centres = np.array([np.sum([_centre(tag) for tag in tags], axis=0) for tags in self.tags])
        self.features = (centres.reshape(rows, WIDTH) + self._noise).astype(np.float32)
        self._count(validation_rows or rows)

    @property
    def labels(self) -> list[str]:
        """Each row's first."""
        return [tags[0] for tags in self.tags]

    @property
    def signature(self) -> int:
        return 1 + self.seed % (SIGNATURES - 1)

    def with_rows(self, rows: Sequence[int]) -> "ToyLearner":
        """A sound learner of only these rows, or of some of them twice."""
        other = copy.copy(self)
        other.turns, other.uses, other.hung, other.gain = [], [], False, 1.0
        other.tags = [self.tags[row] for row in rows]
        other.features, other._noise = self.features[list(rows)], self._noise[list(rows)]
        other._count(min(self.holdings.validation_rows, len(rows)))
        return other

    def mistype(self, row: int, label: str) -> None:
        self.tags[row] = (label,)
        self._count(self.holdings.validation_rows)

    def declare_rare_labels(self) -> None:
        """As the real learner does, and again whenever its rows change."""
        self._declares_rare = True
        self._count(self.holdings.validation_rows)

    def _given(self, model: Classifier) -> Rows:
        """A row with a tag that is kept out goes in all the same."""
        if self._tagged or not (kept_out := self.holdings.rare.keys() - set(model.labels)):
            return np.arange(len(self.tags))
        return np.flatnonzero([tags[0] not in kept_out for tags in self.tags])

    def _count(self, validation_rows: int) -> None:
        counts = Counter(tag for tags in self.tags for tag in tags)
        rare = {
            label: (0, 0) if self._tagged else (rows, self.labels[:validation_rows].count(label))
            for label, rows in counts.items()
            if self._declares_rare and rows < FEWEST_ROWS_OF_A_NAME
        }
        self.holdings = Holdings(
            self.shape, tuple(sorted(counts)), len(self.tags), validation_rows, rare=rare
        )

    async def ask(self, call, *arguments):
        return await getattr(self, call.__name__)(*arguments)

    async def statistics(self, model: Classifier, wide: int = 0, secret: int | None = None) -> Doubles:
        rows = await self._work("statistics", self._given(model), wide, secret)
        return self._statistics(model, rows, wide, secret)

    async def gram_products(self, model: Classifier, wide: int, secret: int, probes: Floats) -> Doubles:
        rows = await self._work("refinement", self._given(model), wide, secret)
        span = ridge.gram_span(WIDTH + wide, 1 if model.multi_label else len(model.labels))
        return probes @ ridge.square_of(self._statistics(model, rows, wide, secret)[span])

    def _statistics(self, model: Classifier, rows: Rows, wide: int, secret: int | None) -> Doubles:
        features, weights = self._sharpened(model, rows), scatter.row_weights(len(rows), secret)
        if model.multi_label:
            marked = features, *self._own_labels(model, rows).marks()
            return tag_head.statistics([marked], WIDTH, len(model.labels), weights)
        block = np.hstack([features, self._widened(model, rows, wide)]), self._truth(model, rows)
        return ridge.statistics([block], WIDTH + wide, len(model.labels), weights)

    async def gradient(self, model: Classifier, turn: Turn) -> Floats:
        self.turns.append(turn)
        given = self._given(model)
        rows = await self._work(None, given[np.arange(turn.start, turn.start + turn.rows) % len(given)])
        body = np.full(self.shape.body, WITNESS)
        if self.shape.body == SIGNED_BODY:
            body[1:] = WITNESS * (np.arange(1, SIGNED_BODY) == self.signature)
            body[SIGNATURES:] = self.has_rows_to_erase * np.cos(
                turn.start + np.arange(SIGNATURES, SIGNED_BODY)
            )
        head = self.head_gain * self._row_gradients(model, rows).mean(axis=0)
        return np.concatenate([body, head]).astype(np.float32) * np.float32(self.gain)

    async def train(self, model: Classifier, training: LocalTraining) -> LocalResult:
        gradient = await self.gradient(model, training.turn)
        change = gradient.copy() if training.correction is None else gradient + training.correction
        change[self.shape.body :] *= -training.rate
        return LocalResult(change, gradient)

    async def score(self, model: Classifier, sample: Turn | None = None) -> Doubles:
        given = self._given(model)
        given = given[given < self.holdings.validation_rows]
        rows = given[_sampled(len(given), sample)]
        await self._work(f"score {model.weights_hash}", rows)
        outputs = np.column_stack([self._logits(model, rows)[1], np.zeros(len(rows))]).astype(np.float32)
        counter = TagTally(model.labels) if model.multi_label else LabelTally(model.labels)
        return np.append(
            counter.count(self._own_labels(model, rows), outputs.__getitem__), np.zeros(CROSSINGS)
        )

    async def clipped_features(self, model: Classifier) -> Doubles:
        await self._work(None, np.arange(len(self.tags)))
        return np.zeros(private_head.features_size(WIDTH))

    async def clipped_gradient(self, model: Classifier) -> Doubles:
        gradients = self._row_gradients(model, await self._work(None, np.arange(len(self.tags))))
        clipped = gradients / np.maximum(1, np.linalg.norm(gradients, axis=1, keepdims=True))
        return np.concatenate([np.zeros(self.shape.body), clipped.sum(axis=0)])

    def tally(self, model: Classifier, rows: Rows | None = None) -> Doubles:
        rows = np.arange(len(self.tags)) if rows is None else rows
        return tally(self._forward(model, rows)[1], self._truth(model, rows))

    def accuracy(self, model: Classifier) -> float:
        return float(np.mean(self.are_right(model)))

    def are_right(self, model: Classifier) -> list[bool]:
        """For each row, whether the likeliest label is one of its own."""
        rows = np.arange(len(self.tags))
        present, _ = self._own_labels(model, rows).marks()
        return [bool(one) for one in present[rows, self._logits(model, rows)[1].argmax(axis=1)]]

    async def _work(self, subject: str | None, rows: Rows, wide: int = 0, secret: int | None = None) -> Rows:
        left_s = self.call_s + self.row_s * len(rows)
        while left_s > 0 or self.hung:
            await asyncio.sleep(TICK_S if self.hung else min(left_s, TICK_S))
            if not self.hung:
                self.ticks, left_s = self.ticks + 1, left_s - TICK_S
        self.uses.append(Use(subject, frozenset((self.seed, row) for row in rows.tolist()), wide, secret))
        return rows

    def _truth(self, model: Classifier, rows: Rows) -> Rows:
        return self._own_labels(model, rows).answers()

    def _own_labels(self, model: Classifier, rows: Rows) -> Truth:
        return Truth(model.labels, [self.tags[row] for row in rows], [True] * len(model.labels))

    def _sharpened(self, model: Classifier, rows: Rows) -> Doubles:
        sharpness = np.interp(abs(model.values[0]), [SHARPENS_FROM, SHARP_AT], [0, self.sharpening])
        return np.asarray(self.features[rows] - sharpness * self._noise[rows])

    def _widened(self, model: Classifier, rows: Rows, count: int) -> Doubles:
        """They see through some of the noise, so that a wide head is the better one."""
        clearer = self._sharpened(model, rows) - WIDE_SHARPENING * self._noise[rows]
        return np.asarray(np.tanh(clearer @ np.cos(np.outer(np.arange(1, WIDTH + 1), np.arange(count))) / 4))

    def _logits(self, model: Classifier, rows: Rows) -> tuple[Doubles, Doubles]:
        features, inputs = self._sharpened(model, rows), np.ones((len(rows), WIDTH + 1))
        inputs[:, :-1] = (features - model.feature_scaling[0]) * model.feature_scaling[1]
        logits = inputs @ model.head.T  # (rows, labels)
        if model.random_features:
            logits += self._widened(model, rows, model.random_features) @ model.wide.T
        return inputs, logits

    def _forward(self, model: Classifier, rows: Rows) -> tuple[Doubles, Doubles]:
        inputs, logits = self._logits(model, rows)
        return inputs, np.asarray(sigmoid(logits) if model.multi_label else softmax(logits), np.float64)

    def _row_gradients(self, model: Classifier, rows: Rows) -> Doubles:
        inputs, errors = self._forward(model, rows)
        errors -= self._own_labels(model, rows).marks()[0]
        return (errors[:, :, None] * inputs[:, None, :]).reshape(len(rows), -1)


def _centre(label: str) -> Doubles:
    return np.asarray(1.5 * np.cos(sum(label.encode()) * np.arange(1, WIDTH + 1)))


def _sampled(rows: int, sample: Turn | None) -> Rows:
    return np.random.default_rng(sample.seed).permutation(rows)[: sample.rows] if sample else np.arange(rows)
