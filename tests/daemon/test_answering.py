"""A peer's serving process, when it can't start, dies, hangs or idles, on a clock that the test moves."""

import asyncio
import errno
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import structs

from fedp2p.answers import Predictions
from fedp2p.daemon import watcher
from fedp2p.daemon.versions import answering
from fedp2p.errors import BadInput, Failure
from fedp2p.learner.settings import LearnerSettings
from fedp2p.model import Model, Shape
from fedp2p.protocol.concurrency import Signal
from fedp2p.serving import process
from fedp2p.storage.versions import Version, VersionStore
from fedp2p.strategies.learner import LearnerError
from fedp2p.tasks.entities.model import Tagger
from tests.storage import made_up
from tests.waiting import waiter

until = waiter(patience_s=60, poll_s=0.001)


@pytest.fixture
async def start(tmp_path, monkeypatch):
    """A peer that serves one kept version, and whose own provenance may differ from that one's."""
    peer = SimpleNamespace(time=0.0, starts=[], loads=[], fault=None, child=None)

    class Child:
        def __init__(self):
            peer.child, self.alive, self.stalled_s = self, False, 0

        async def host(self, *_):
            peer.starts.append(peer.time)
            if isinstance(peer.fault, Exception):
                raise peer.fault
            self.alive = peer.fault != "dies"

        async def call(self, name, given):
            await until(lambda: peer.fault != "hangs" or not self.alive)
            if not self.alive:
                raise LearnerError("the process has ended")
            if name == "load":
                return peer.loads.append(given)
            about = peer.loads[-1].about
            scores = Predictions(about.version, about.labels, np.ones((len(given), len(about.labels))))
            return vars(scores)

        async def close(self):
            self.alive = False

    def start(**own):
        provenance = structs.replace(peer.served.provenance, **own)
        peer.answerer = answering.Answerer(
            peer.node, peer.store, None, provenance, LearnerSettings(), changed
        )
        running.append(asyncio.create_task(peer.answerer.run()))
        running.append(asyncio.create_task(watcher.watch_commands(tmp_path, changed)))
        return peer

    monkeypatch.setattr(process, "TorchProcess", Child)
    monkeypatch.setattr(process, "now", lambda: peer.time)
    for module, pause in [(process, "CHECK_S"), (answering, "RETRY_S"), (watcher, "WATCH_S")]:
        monkeypatch.setattr(module, pause, 0.001)
    peer.store, peer.served = VersionStore(tmp_path), made_up.finished(1)
    peer.node, running, changed = SimpleNamespace(state=None), [], Signal()
    peer.store.keep(peer.served)
    yield start
    for task in running:
        task.cancel()
    await asyncio.wait(running)
    assert not (peer.child and peer.child.alive)


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (LearnerError("the learner ran out of memory"), "has failed"),
        (OSError(errno.EMFILE, "Too many open files", "/private"), "has failed"),
        (BadInput("/private is not a folder"), "encoder is gone"),
        ("dies", "has failed"),
    ],
)
async def test_it_is_started_after_growing_pauses_and_says_so_once(start, caplog, fault, told):
    peer = start()
    peer.fault = fault
    for peer.time in range(0, 1000, 5):
        with pytest.raises(Failure, match=f"{told}.*next try is in") as refusal:
            await peer.answerer.score(["a text"])
    assert peer.starts == [0, 5, 15, 35, 75, 155, 315, 615, 915]
    assert len(caplog.records) == 1 and (fault == "dies" or str(fault) in caplog.text)
    assert "/private" not in str(refusal.value) and told in peer.answerer.problem

    peer.fault, peer.time = None, 1215
    assert len((await peer.answerer.score(["a text"])).probabilities) == 1 and not peer.answerer.problem


async def test_one_that_dies_after_an_answer_is_replaced_at_once(start):
    peer = start()
    for _ in range(3):
        await peer.answerer.score(["a text"])
        peer.child.alive = False
    assert peer.starts == [0, 0, 0]


async def test_it_runs_only_while_it_is_used_and_gets_each_model_once(start):
    peer = start()
    await until(lambda: peer.answerer.kept)
    for peer.time in (1, 100):
        await peer.answerer.score(["a text"])
    assert (peer.starts, len(peer.loads)) == ([1], 1)
    peer.time += process.IDLE_S + 1
    await until(lambda: not peer.child.alive)
    await peer.answerer.score(["a text"])
    assert (len(peer.starts), len(peer.loads)) == (2, 2)


async def test_its_usage_is_of_the_served_version_and_leaves_out_its_own_trials(start):
    peer = start()
    first = (await peer.answerer.score(["a text"])).model
    assert (peer.answerer.usage().answers.version, peer.answerer.usage().answers.texts) == (first, 0)
    peer.store.keep(made_up.finished(2))
    second = peer.store.use("2").version
    await until(lambda: peer.answerer.usage().answers.version == second != first)


async def test_a_new_version_of_entities_has_its_own_usage_before_anyone_asks_it(start, monkeypatch):
    peer, tagger = start(), Tagger.blank(Shape(4, 2), ("name",))
    first = (await peer.answerer.score(["a text"])).model
    peer.answerer.meter.note_answers("", [], [], Predictions(first, (), np.zeros((0, 0))))
    saved = made_up.finished(2)
    second = Version.of(replace(saved, state=replace(saved.state, model=tagger, served=tagger)))
    monkeypatch.setattr(answering.Answerer, "kept", second)
    assert peer.answerer.usage().answers.version == second.name != first


async def test_one_that_hangs_is_ended(start):
    peer = start()
    await peer.answerer.score(["a text"])
    peer.fault, peer.child.stalled_s = "hangs", process.HUNG_AFTER_S
    with pytest.raises(Failure, match="has failed"):
        await peer.answerer.score(["a text"])


async def test_an_earlier_plans_lost_encoder_is_told_unasked_and_another_choice_holds_at_once(start):
    peer = start(model_digest="e" * 32)
    peer.fault = BadInput("it is not a folder")
    await until(lambda: "encoder is gone" in peer.answerer.problem)
    peer.fault = None
    peer.store.keep(made_up.finished(2))
    chosen = peer.store.use("2").version
    assert (await peer.answerer.score(["a text"])).model == chosen and not peer.answerer.problem


async def test_an_encoder_that_has_moved_is_found_where_the_peer_has_it(start):
    peer = start(plan=structs.replace(made_up.finished(1).provenance.plan, model="/moved"))
    await peer.answerer.score(["a text"])
    assert peer.loads[0].plan.model == "/moved"


async def test_a_model_of_another_task_is_refused_with_no_process(start):
    peer, plain = start(), Model((), np.zeros(3, np.float32))
    peer.store.serving = lambda: SimpleNamespace(version="")
    peer.node.state = replace(peer.served.state, model=plain, served=plain)
    with pytest.raises(Failure, match="a task file"):
        await peer.answerer.score(["a text"])
    assert not peer.starts
