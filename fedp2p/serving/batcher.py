"""Requests that wait at the same time go through the model together."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from fedp2p.answers import Predictions

BATCH_CHARS = 4096  # about a thousand tokens; larger batches are no quicker, and keep others waiting
LEAST_CHARS = 16  # that even an empty text costs
M = TypeVar("M")  # a model, in the form that its runner takes


@dataclass(frozen=True)
class _Slice(Generic[M]):
    model: M
    texts: list[str]
    scored: asyncio.Future[Predictions]


class Batcher(Generic[M]):
    """No request waits for company: a batch is whatever arrived while the model was busy."""

    def __init__(self, score: Callable[[M, list[str]], Awaitable[Predictions]]) -> None:
        self._score = score
        self._waiting: deque[_Slice[M]] = deque()
        self._arrived = asyncio.Event()

    async def score(self, model: M, texts: list[str]) -> Predictions:
        """A long request queues one slice at a time, so that short ones get their turn."""
        return Predictions.joined([await self._in_turn(model, part) for part in _slices(texts)])

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while batch := self._next_batch():
                await self._answer(batch)

    async def _in_turn(self, model: M, texts: list[str]) -> Predictions:
        scored: asyncio.Future[Predictions] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Slice(model, texts, scored))
        self._arrived.set()
        return await scored

    def _next_batch(self) -> list[_Slice[M]]:
        batch, chars = list[_Slice[M]](), 0
        while self._waiting and chars < BATCH_CHARS:
            if batch and self._waiting[0].model != batch[0].model:
                break
            if not (one := self._waiting.popleft()).scored.cancelled():
                batch.append(one)
                chars += sum(map(_chars, one.texts))
        return batch

    async def _answer(self, batch: list[_Slice[M]]) -> None:
        try:
            scores = await self._score(batch[0].model, [text for one in batch for text in one.texts])
        except Exception as error:
            for one in batch:
                if not one.scored.cancelled():
                    one.scored.set_exception(error)
            return
        start = 0
        for one in batch:
            rows, start = slice(start, start + len(one.texts)), start + len(one.texts)
            if not one.scored.cancelled():
                one.scored.set_result(scores.of(rows))


def _slices(texts: list[str]) -> Iterator[list[str]]:
    start = chars = 0
    for end, text in enumerate(texts, start=1):
        chars += _chars(text)
        if chars >= BATCH_CHARS or end == len(texts):
            yield texts[start:end]
            start, chars = end, 0


def _chars(text: str) -> int:
    return max(len(text), LEAST_CHARS)
