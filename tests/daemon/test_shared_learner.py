"""Rounds and test scores go through the learner's process, and answers through another."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.daemon.evaluator import Evaluator, Subject
from fedp2p.daemon.own_rows import OwnRows
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.daemon.versions import answering
from fedp2p.data.dataset import Dataset
from fedp2p.data.fingerprint import text_hash
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.settings import LearnerSettings
from fedp2p.model import Shape
from fedp2p.protocol.concurrency import Signal
from fedp2p.storage.checkpoint import Checkpoint, Provenance
from fedp2p.storage.versions import VersionStore
from fedp2p.strategies.learner import Turn
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.model import Classifier
from tests.harness.federation import TINY_MODEL
from tests.storage import made_up
from tests.waiting import waiter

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


until = waiter(PATIENCE_S, poll_s=0.001)


@asynccontextmanager
async def peer_of_one_row(cache, **fields):
    """A real learner, under a protocol that only holds a state."""
    plan = Plan(model=TINY_MODEL, tune="head", max_length=64, wide=0, **fields)
    offers = []
    changed = Signal()
    node = SimpleNamespace(
        state=None,
        me=SimpleNamespace(offer=True, schema=("a",)),
        until=changed.until,
        view=lambda: resources,  # for its rules
        learner_loaded=lambda _: None,
        rows_withdrawn=offers.clear,
        learner_prepared=lambda _, holdings, tag: offers.append(holdings),
    )
    resources = SimpleNamespace(
        rules=SimpleNamespace(plan=plan, task=built_in_task(plan)),
        choice=SimpleNamespace(model_folder=pretrained.locate(TINY_MODEL)),
        settings=SimpleNamespace(learner=LearnerSettings(cache, "cpu", 1), task_file=None),
        rows=OwnRows(Dataset([HELD_BACK], ["a"])),
        folder=SimpleNamespace(identity=SimpleNamespace(rows_key=bytes(32))),
    )
    supervisor = LearnerSupervisor(resources, node, changed)
    provenance = Provenance(plan=plan, model_digest=pretrained.digest(resources.choice.model_folder))
    store = VersionStore(cache)
    answerer = answering.Answerer(
        node, store, supervisor, provenance, LearnerSettings(None, "cpu", 1), changed
    )
    async with running(supervisor.run()), running(answerer.run()):
        await until(lambda: supervisor.prepared)
        yield SimpleNamespace(
            supervisor=supervisor,
            node=node,
            changed=changed,
            holdings=offers[0],
            cache=cache,
            answerer=answerer,
            store=store,
            resources=resources,
            provenance=provenance,
        )


@pytest.fixture
async def peer(tmp_path):
    async with peer_of_one_row(tmp_path) as peer:
        yield peer


def answering_always(answer, shape, done=True):
    blank = Classifier.blank(shape, LABELS)
    head = np.zeros_like(blank.head)
    head[LABELS.index(answer), -1] = 1
    model = blank.with_head(head, blank.feature_scaling)
    state = replace(
        made_up.finished(1).state, model=model, served=model, ranges=np.ones(model.values.size, np.float32)
    )
    return replace(state, shape=shape).at_stage("done" if done else "step")


def hold(peer, answer, done):
    """A new state, whose model gives every text this answer."""
    peer.node.state = answering_always(answer, peer.holdings.shape, done)
    peer.changed.notify()
    return peer.node.state.model


def labels_in(scores):
    return [scores.labels[row.argmax()] for row in scores.probabilities]


def evaluator_of(peer, test):
    peer.resources.rows = replace(peer.supervisor.rows, test=test)

    def finished():
        return peer.node.state if peer.node.state and peer.node.state.done else None

    return Evaluator(
        peer.node, peer.supervisor, Subject(finished, peer.answerer.model_for), peer.cache, peer.changed
    )


async def test_a_second_process_answers_while_the_learner_is_held_up_and_for_another_plan(peer):
    hold(peer, "a", done=False)
    os.kill(peer.supervisor.process.pid, signal.SIGSTOP)
    assert labels_in(await peer.answerer.score(["held up"])) == ["a"]
    os.kill(peer.supervisor.process.pid, signal.SIGCONT)

    plan = structs.replace(peer.provenance.plan, pooling="minmax")
    wider = Shape(0, 2 * peer.holdings.shape.width)
    peer.store.keep(Checkpoint(structs.replace(peer.provenance, plan=plan), answering_always("b", wider)))
    scores = await peer.answerer.score(["of an earlier plan"])
    assert (labels_in(scores), scores.model) == (["b"], peer.store.serving().version)


async def test_rounds_go_on_during_long_requests_and_each_request_has_one_model(peer):
    model, texts = hold(peer, "a", done=False), ["a long text " * 30] * 256
    requests = [asyncio.create_task(peer.answerer.score(texts)) for _ in range(4)]
    await until(lambda: peer.answerer._process._child)
    hold(peer, "b", done=False)
    rounds = 0
    while not any(request.done() for request in requests):
        await peer.supervisor.process.gradient(model, Turn(0, rounds, 1))
        rounds += 1
    assert rounds > 2 * len(requests)
    for answers in await asyncio.gather(*requests):
        assert labels_in(answers) == ["a"] * len(texts)
    assert labels_in(await peer.answerer.score(["later"])) == ["b"]


async def test_a_new_run_takes_the_learner_from_the_test_rows_which_are_scored_after_it(peer):
    test = Dataset([f"text {number} " * 30 for number in range(1500)], ["b"] * 1500)
    evaluator, process = (evaluator_of(peer, test), peer.supervisor.process)
    async with running(evaluator.run()):
        os.kill(process.pid, signal.SIGSTOP)  # so that it can't finish before the new run begins
        hold(peer, "a", done=True)
        await until(lambda: process.busy)
        model = hold(peer, "a", done=False)
        os.kill(process.pid, signal.SIGCONT)
        await process.gradient(model, Turn(0, 0, 1))
        assert not (
            await process.ask(ClassifierCalls.predict_test, model)
        ).size  # the test rows were dropped part-way

        del test.texts[3:], test.labels[3:]
        hold(peer, "b", done=True)
        await until(lambda: evaluator.current)
    assert evaluator.test.accuracy == 1


async def test_a_peer_of_one_row_has_a_test_score_and_no_comparison(peer, caplog):
    evaluator = evaluator_of(peer, Dataset(["one", "two"], ["a", "b"]))
    hold(peer, "a", done=True)
    async with running(evaluator.run()):
        await until(lambda: evaluator.current)
    assert "too few rows to fit a model alone" in caplog.text
    assert (evaluator.test.accuracy, evaluator.comparison) == (0.5, None)


async def test_new_rows_outlast_a_start_within_the_same_process(peer):
    peer.supervisor.take_rows(rows := OwnRows(Dataset(["other"], ["b"])))
    assert LearnerSupervisor(peer.resources, peer.node, peer.changed).rows is rows


async def test_a_cache_is_cleared_though_that_is_asked_for_while_the_same_rows_are_prepared(peer):
    supervisor, cleared = peer.supervisor, []
    os.kill(supervisor.process.pid, signal.SIGSTOP)
    supervisor.take_rows(supervisor.rows)
    await until(lambda: supervisor.process.busy)
    supervisor.clear_cache(lambda: cleared.append(True))
    supervisor.take_rows(supervisor.rows)
    os.kill(supervisor.process.pid, signal.SIGCONT)
    await until(lambda: supervisor.prepared)
    assert cleared == [True]


async def test_a_private_peer_whose_rows_are_all_held_back_sums_zeros(tmp_path):
    async with peer_of_one_row(tmp_path, epsilon=1) as peer:
        assert not (
            await peer.supervisor.process.ask(ClassifierCalls.clipped_features, hold(peer, "a", done=False))
        ).any()
    assert (peer.holdings.training_rows, peer.holdings.schema) == (0, ("a",))
