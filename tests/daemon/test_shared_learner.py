"""Rounds, predictions and test scores all go through one learner's process."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.federation import TINY_MODEL
from fedp2p.daemon.appraiser import Appraiser
from fedp2p.daemon.keeper import Keeper
from fedp2p.data.dataset import Dataset
from fedp2p.data.fingerprint import text_hash
from fedp2p.learning import pretrained
from fedp2p.learning.settings import LearnerSettings
from fedp2p.model import Model
from fedp2p.plan import Plan
from fedp2p.protocol.learner import Turn
from fedp2p.protocol.waiting import Signal

LABELS = ("a", "b")
HELD_BACK = next(text for number in range(100) if text_hash(text := f"note {number}") % 10 == 0)
PATIENCE_S = 300


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not condition():
            await asyncio.sleep(0.001)


@asynccontextmanager
async def peer_of_one_row(cache, **fields):
    """A real learner, under a protocol that only holds a state."""
    plan = Plan(model=TINY_MODEL, tune="head", max_length=64, **fields)
    offers = []
    context = SimpleNamespace(
        plan=plan,
        changed=Signal(),
        chain=SimpleNamespace(state=None),
        source=SimpleNamespace(offer=lambda _, holdings, tag: offers.append(holdings)),
        table=SimpleNamespace(me=SimpleNamespace(offer=True, labels=("a",))),
    )
    resources = SimpleNamespace(
        rules=SimpleNamespace(plan=plan),
        model_folder=pretrained.locate(TINY_MODEL),
        dataset=Dataset([HELD_BACK], ["a"]),
        folder=SimpleNamespace(identity=SimpleNamespace(rows_key=bytes(32))),
    )
    keeper = Keeper(resources, SimpleNamespace(learner=LearnerSettings(cache, "cpu", 1)), context)
    async with running(keeper.run()):
        await until(lambda: keeper.prepared)
        yield SimpleNamespace(keeper=keeper, context=context, holdings=offers[0], cache=cache)


@pytest.fixture
async def peer(tmp_path):
    async with peer_of_one_row(tmp_path) as peer:
        yield peer


def hold(peer, answer, done):
    """A new state, whose model gives every text this answer."""
    blank = Model.blank(peer.holdings.shape, LABELS)
    head = np.zeros_like(blank.head)
    head[LABELS.index(answer), -1] = 1
    model = blank.with_head(head, blank.frame)
    state = SimpleNamespace(model=model, served=model, done=done, progress=SimpleNamespace(round=1))
    peer.context.chain.state = state
    peer.context.changed.notify()
    return model


async def test_rounds_go_on_during_long_requests_and_each_request_has_one_model(peer):
    model, texts = hold(peer, "a", done=False), ["a long text " * 30] * 256
    requests = [asyncio.create_task(peer.keeper.predict(texts)) for _ in range(4)]
    await asyncio.sleep(0)  # all four are now ahead of the first round
    hold(peer, "b", done=False)
    rounds = 0
    while not any(request.done() for request in requests):
        await peer.keeper.process.gradient(model, Turn(0, rounds, 1))
        rounds += 1
    assert rounds > 2 * len(requests)
    for answers in await asyncio.gather(*requests):
        assert [answer.label for answer in answers] == ["a"] * len(texts)
    assert [answer.label for answer in await peer.keeper.predict(["later"])] == ["b"]


async def test_a_new_run_takes_the_learner_from_the_test_rows_which_are_scored_after_it(peer):
    test = Dataset([f"text {number} " * 30 for number in range(1500)], ["b"] * 1500)
    appraiser, process = Appraiser(peer.context, peer.keeper, test, peer.cache), peer.keeper.process
    async with running(appraiser.run()):
        os.kill(process.pid, signal.SIGSTOP)  # so that it can't finish before the new run begins
        hold(peer, "a", done=True)
        await until(lambda: process.busy)
        model = hold(peer, "a", done=False)
        os.kill(process.pid, signal.SIGCONT)
        await process.gradient(model, Turn(0, 0, 1))
        assert not (await process.predict_test(model)).size  # the test rows were dropped part-way

        del test.texts[3:], test.labels[3:]
        hold(peer, "b", done=True)
        await until(lambda: appraiser.current)
    assert appraiser.test.accuracy == 1


async def test_a_peer_of_one_row_has_a_test_score_and_no_comparison(peer, caplog):
    appraiser = Appraiser(peer.context, peer.keeper, Dataset(["one", "two"], ["a", "b"]), peer.cache)
    hold(peer, "a", done=True)
    async with running(appraiser.run()):
        await until(lambda: appraiser.current)
    assert "too few rows to fit a model alone" in caplog.text
    assert (appraiser.test.accuracy, appraiser.comparison) == (0.5, None)


async def test_a_private_peer_whose_rows_are_all_held_back_sums_zeros(tmp_path):
    async with peer_of_one_row(tmp_path, epsilon=1) as peer:
        assert not (await peer.keeper.process.clipped_features(hold(peer, "a", done=False))).any()
    assert (peer.holdings.training_rows, peer.holdings.labels) == (0, ("a",))
