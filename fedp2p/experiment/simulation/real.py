"""The real learner inside the simulator. It computes in this process, and is charged virtual time."""

import asyncio
from collections.abc import Callable
from random import Random
from typing import Any, Concatenate

from fedp2p.learner.worker import Worker
from fedp2p.model import Doubles, Floats, Model
from fedp2p.protocol.concurrency import now
from fedp2p.strategies.learner import Holdings, LocalResult, LocalTraining, P, T, Turn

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

    async def gradient(self, model: Model, turn: Turn) -> Floats:
        return await self._after(TRAINED_ROW_S * turn.rows, lambda: self._worker.gradient(model, turn))

    async def train(self, model: Model, training: LocalTraining) -> LocalResult:
        seconds = TRAINED_ROW_S * training.turn.rows
        return await self._after(seconds, lambda: self._worker.train(model, training))

    async def score(self, model: Model, sample: Turn | None = None) -> Doubles:
        seconds = SCORED_ROW_S * self.holdings.validation_rows
        return await self._after(seconds, lambda: self._worker.score(model, sample))

    async def ask(self, call: Callable[Concatenate[Any, P], T], /, *arguments: P.args, **_: P.kwargs) -> T:
        method: Callable[..., T] = getattr(self._worker, call.__name__)
        return await self._after(0, lambda: method(*arguments))

    async def _after(self, seconds: float, work: Callable[[], T]) -> T:
        async with self._turn:
            await asyncio.sleep((CALL_S + seconds) * self._random.uniform(1 - JITTER, 1 + JITTER))
            return work()
