"""A learner for simulations: a linear classifier on a few made-up features, that takes virtual time."""

import asyncio
from collections.abc import Sequence

import numpy as np

from fedp2p.metrics import tally
from fedp2p.model import Doubles, Floats, Model, Shape
from fedp2p.protocol import private_head, ridge
from fedp2p.protocol.learner import Holdings, LocalResult, LocalTraining, Turn

WIDTH = 3
# The body's first value always gets this update, so every mean over updates must come to it too.
WITNESS = 1.0
TICK_S = 0.5


class ToyLearner:
    def __init__(self, labels: Sequence[str], rows: int, seed: int, call_s: float, body: int = 1) -> None:
        self.shape = Shape(body, WIDTH)
        self.call_s = call_s
        self.ticks = 0
        self.hung = False
        self.gain = 1.0  # on every update: NaN for a broken learner, negative or large for a hostile one
        self.turns: list[Turn] = []
        self.labels = [labels[row % len(labels)] for row in range(rows)]
        centres = np.array([np.cos(np.arange(1, WIDTH + 1) * sum(label.encode())) for label in self.labels])
        self.features = (1.5 * centres + np.random.default_rng(seed).normal(size=centres.shape)).astype(
            np.float32
        )
        self.holdings = Holdings(self.shape, tuple(sorted(set(self.labels))), rows, rows)

    async def statistics(self, model: Model) -> Doubles:
        await self._work()
        return ridge.statistics(self.features, self._truth(model, range(len(self.labels))), len(model.labels))

    async def gradient(self, model: Model, turn: Turn) -> Floats:
        self.turns.append(turn)
        await self._work()
        rows = np.arange(turn.start, turn.start + turn.rows) % len(self.labels)
        head = self._row_gradients(model, rows.tolist()).mean(axis=0)
        return np.concatenate([np.full(self.shape.body, WITNESS), head]).astype(np.float32) * np.float32(
            self.gain
        )

    async def train(self, model: Model, training: LocalTraining) -> LocalResult:
        gradient = await self.gradient(model, training.turn)
        change = gradient.copy() if training.correction is None else gradient + training.correction
        change[self.shape.body :] *= -training.rate
        return LocalResult(change, gradient)

    async def score(self, model: Model) -> Doubles:
        await self._work()
        return self.tally(model)

    async def clipped_features(self, model: Model) -> Doubles:
        await self._work()
        return np.zeros(private_head.features_size(WIDTH))

    async def clipped_gradient(self, model: Model) -> Doubles:
        await self._work()
        gradients = self._row_gradients(model, range(len(self.labels)))
        total: Doubles = (gradients / np.maximum(1, np.linalg.norm(gradients, axis=1, keepdims=True))).sum(
            axis=0
        )
        return np.concatenate([np.zeros(self.shape.body), total])

    def tally(self, model: Model) -> Doubles:
        rows = range(len(self.labels))
        return tally(self._forward(model, rows)[1], self._truth(model, rows))

    async def _work(self) -> None:
        left_s = self.call_s
        while left_s > 0 or self.hung:
            await asyncio.sleep(TICK_S if self.hung else min(left_s, TICK_S))
            if not self.hung:
                self.ticks, left_s = self.ticks + 1, left_s - TICK_S

    def _truth(self, model: Model, rows: Sequence[int]) -> np.ndarray:
        return np.array([model.labels.index(self.labels[row]) for row in rows])

    def _forward(self, model: Model, rows: Sequence[int]) -> tuple[Doubles, Doubles]:
        inputs = np.ones((len(rows), WIDTH + 1))
        inputs[:, :-1] = (self.features[list(rows)] - model.frame[0]) * model.frame[1]
        logits = inputs @ model.head.T  # (rows, labels)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return inputs, odds / odds.sum(axis=1, keepdims=True)

    def _row_gradients(self, model: Model, rows: Sequence[int]) -> Doubles:
        inputs, errors = self._forward(model, rows)
        errors[np.arange(len(rows)), self._truth(model, rows)] -= 1
        return (errors[:, :, None] * inputs[:, None, :]).reshape(len(rows), -1)
