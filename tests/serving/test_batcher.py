import asyncio

import numpy as np
import pytest

from fedp2p.answers import Predictions
from fedp2p.serving import batcher
from fedp2p.serving.batcher import Batcher


class SlowModel:
    """Scores a text with its own number. Its first batch lasts until it is freed."""

    def __init__(self):
        self.batches = []
        self.busy, self.freed = asyncio.Event(), asyncio.Event()

    async def score(self, version, texts):
        self.batches.append(texts)
        self.busy.set()
        await self.freed.wait()
        return Predictions(version, ("only",), np.array([[float(text)] for text in texts]))


@pytest.fixture
async def busy(monkeypatch):
    """A batcher of up to four texts, whose model is at work on the first slice of a long request."""
    monkeypatch.setattr(batcher, "BATCH_CHARS", 4 * batcher.LEAST_CHARS)
    model = SlowModel()
    batching = Batcher(model.score)
    running = asyncio.create_task(batching.run())
    long = asyncio.create_task(batching.score("1", list("12345678")))
    await model.busy.wait()
    yield model, batching, long
    running.cancel()


async def queued(batching, *requests, version="1"):
    tasks = [asyncio.create_task(batching.score(version, texts)) for texts in requests]
    await asyncio.sleep(0)
    return tasks


async def test_waiting_requests_share_a_batch_ahead_of_the_rest_of_a_long_one(busy):
    model, batching, long = busy
    short = await queued(batching, ["10"], ["11", "12"], ["13"])
    model.freed.set()
    scored = [one.probabilities[:, 0].tolist() for one in await asyncio.gather(long, *short)]
    assert scored == [[1, 2, 3, 4, 5, 6, 7, 8], [10], [11, 12], [13]]
    assert model.batches == [list("1234"), ["10", "11", "12", "13"], list("5678")]


async def test_one_version_answers_a_whole_request(busy):
    model, batching, long = busy
    (old,), (new,) = await queued(batching, ["10"]), await queued(batching, ["11"], version="2")
    model.freed.set()
    assert [one.model for one in await asyncio.gather(long, old, new)] == ["1", "1", "2"]
    assert model.batches == [list("1234"), ["10"], ["11"], list("5678")]


async def test_a_caller_that_has_gone_costs_nothing_and_a_failure_ends_only_its_batch(busy):
    model, batching, long = busy
    gone, failing = await queued(batching, ["10"], ["not", "any", "number", "here"])
    gone.cancel()
    model.freed.set()
    with pytest.raises(ValueError, match="not"):
        await failing
    assert len((await long).probabilities) == 8
    assert ["10"] not in [batch[:1] for batch in model.batches]
