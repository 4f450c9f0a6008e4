"""The real learner inside the simulator. It computes in this process, and is charged virtual time."""

import asyncio
from collections.abc import Callable
from random import Random
from typing import TypeVar

from fedp2p.learner.worker import Worker
from fedp2p.model import Doubles, Floats
from fedp2p.protocol.concurrency import now
from fedp2p.strategies.learner import Holdings, LocalResult, LocalTraining, Turn
from fedp2p.tasks.classifier.model import Classifier

T = TypeVar("T")
# About what DistilBERT takes on one core, for short texts. Only gossip's results depend on it.
CALL_S = 0.02
TRAINED_ROW_S = 0.01
SCORED_ROW_S = 0.005
JITTER = 0.3


class RealLearner:
    def __init__(self, worker: Worker, holdings: Holdings, random: Random) -> None:
        self.holdings = holdings
        self._worker = worker
        self._random = random
        self._turn = asyncio.Lock()

    @property
    def ticks(self) -> int:
        """It never hangs, as far as the other peers can tell: their time stands still while it works."""
        return int(1000 * now())

    async def statistics(self, model: Classifier, sample: Turn | None = None, wide: int = 0) -> Doubles:
        return await self._after(0, lambda: self._worker.statistics(model, sample, wide))

    async def gradient(self, model: Classifier, turn: Turn) -> Floats:
        return await self._after(TRAINED_ROW_S * turn.rows, lambda: self._worker.gradient(model, turn))

    async def train(self, model: Classifier, training: LocalTraining) -> LocalResult:
        seconds = TRAINED_ROW_S * training.turn.rows
        return await self._after(seconds, lambda: self._worker.train(model, training))

    async def score(self, model: Classifier, sample: Turn | None = None) -> Doubles:
        seconds = SCORED_ROW_S * self.holdings.validation_rows
        return await self._after(seconds, lambda: self._worker.score(model, sample))

    async def clipped_features(self, model: Classifier) -> Doubles:
        return await self._after(0, lambda: self._worker.clipped_features(model))

    async def clipped_gradient(self, model: Classifier) -> Doubles:
        return await self._after(0, lambda: self._worker.clipped_gradient(model))

    async def _after(self, seconds: float, work: Callable[[], T]) -> T:
        async with self._turn:
            await asyncio.sleep((CALL_S + seconds) * self._random.uniform(1 - JITTER, 1 + JITTER))
            return work()
