import asyncio
import os
import signal
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from filelock import FileLock

from fedp2p.config.plan import Plan
from fedp2p.data.dataset import Dataset
from fedp2p.data.holdout import split_for_validation
from fedp2p.errors import BadInput
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.process.child import Server
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.worker import Worker
from fedp2p.machine import stall
from fedp2p.protocol.rounds.backoff import FIRST_PATIENCE_S
from fedp2p.strategies.learner import LearnerError, LocalTraining, Turn
from fedp2p.tasks.classifier import ridge
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.lists import CROSSINGS
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.labels.tally import LabelTally
from fedp2p.tasks.labels.task import OneLabel
from fedp2p.tasks.own.records import Company
from tests.waiting import waiter

ORPHANING_PARENT = """
import asyncio, pathlib, sys
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.learner.settings import LearnerSettings
from fedp2p.tasks.labels.task import OneLabel
from fedp2p.config.plan import Plan

async def main():
    learner = LearnerProcess(OneLabel(Plan(wide=0)), pathlib.Path(sys.argv[1]), LearnerSettings(device="cpu"))
    await learner.start()
    print(learner.pid, flush=True)
    await asyncio.Event().wait()

asyncio.run(main())
"""


until = waiter(patience_s=120, poll_s=0.01)


@pytest.fixture
async def learner(folders, tmp_path):
    settings = LearnerSettings(tmp_path / "cache", "cpu", 1, tmp_path / "slots")
    process = LearnerProcess(OneLabel(Plan(tune="full", wide=0)), folders["distilbert"], settings)
    await process.start()
    yield process
    await process.close()


async def blank_model(learner, task):
    holdings = await learner.prepare(task.texts, task.labels)
    return Classifier.blank(holdings.shape, holdings.schema)


async def test_every_call_crosses_to_the_child_and_back(learner, task):
    blank = await blank_model(learner, task)
    assert learner.progress == (len(task.texts), len(task.texts))
    assert psutil.Process(learner.pid).nice() >= min(19, os.nice(0) + 1)
    os.kill(learner.pid, signal.SIGINT)
    learner.set_threads(2)

    model, turn = ridge.solve(blank, await learner.ask(ClassifierCalls.statistics, blank)), Turn(2**63, 0, 8)
    assert np.array_equal((await learner.ask(ClassifierCalls.fit_alone, model)).values, model.values)
    gradient = await learner.gradient(model, turn)
    result = await learner.train(model, LocalTraining(turn, 1e-3, 8, 0.1, np.zeros_like(gradient)))
    np.testing.assert_allclose(result.mean_gradient, gradient, atol=1e-6)
    assert (await learner.score(model)).shape == (LabelTally(model.labels).size + CROSSINGS,)
    assert (await learner.ask(ClassifierCalls.clipped_features, model)).shape == (16,)
    assert (await learner.ask(ClassifierCalls.clipped_gradient, model)).shape == (3 * 17,)

    texts = ["rain", "a café 😀"]
    await learner.prepare_test(texts)
    scores = await learner.ask(ClassifierCalls.predict_test, model)
    assert scores.shape == (2, 3) and scores[0].argmax() == task.names.index("weather")
    with pytest.raises(BadInput, match="doesn't fit"):
        await learner.score(model.with_values(model.values[1:]))
    assert learner.alive

    groups = [str(row % 30) for row in range(len(task.texts))]
    held = split_for_validation(Dataset(task.texts, task.labels, groups=groups))[1]
    holdings = await learner.prepare(task.texts, task.labels, groups=groups)
    assert holdings.validation_rows == len(held)
    assert len(held) != len(split_for_validation(Dataset(task.texts, task.labels))[1])
    heads = await learner.ask(ClassifierCalls.fit_own, model, Company(), False)
    assert (heads.auto, heads.heads["own"].on(model).labels) == ("shared", task.names)


async def test_a_wait_for_a_trainer_slot_shows_life_and_can_be_cancelled(learner, task, tmp_path):
    model = await blank_model(learner, task)
    with FileLock(tmp_path / "slots" / "0.lock"):
        ticks, waiting = learner.ticks, asyncio.create_task(learner.gradient(model, Turn(0, 0, 4)))
        await until(lambda: learner.ticks > ticks + 3)
        assert not waiting.done()
        waiting.cancel()
        assert (await learner.score(model)).shape == (LabelTally(model.labels).size + CROSSINGS,)
    assert (await learner.gradient(model, Turn(0, 0, 4))).shape == model.values.shape


@pytest.mark.parametrize("end", ["killed", "stopped, then closed"])
async def test_calls_fail_once_the_child_is_gone(end, learner, task):
    model = await blank_model(learner, task)
    ticks, endless = learner.ticks, asyncio.create_task(learner.gradient(model, Turn(0, 0, 300_000)))
    await until(lambda: learner.ticks > ticks)
    os.kill(learner.pid, signal.SIGKILL if end == "killed" else signal.SIGSTOP)
    if end != "killed":
        await learner.close()
    for call in (endless, learner.score(model)):
        with pytest.raises(LearnerError, match="has ended"):
            await call
    assert not learner.alive


@pytest.mark.usefixtures("unforked")
async def test_a_starved_learner_shows_life_and_a_stuck_or_spinning_one_does_not(folders, monkeypatch):
    learner = LearnerProcess(OneLabel(Plan(wide=0)), folders["bert"], LearnerSettings(device="cpu"))
    host = SimpleNamespace(time=0.0, cpu_s=0.0, runnable=0)
    monkeypatch.setattr(stall, "time", SimpleNamespace(monotonic=lambda: host.time))
    monkeypatch.setattr(stall, "_activity", lambda _: (host.cpu_s, host.runnable))

    def watch(seconds, share, runnable):
        """The longest that its ticks stood still, and the watchdog's count."""
        learner._stall, host.runnable = None, runnable
        ticks, still_s, longest_s = learner.ticks, 0, 0
        for _ in range(seconds):
            host.time, host.cpu_s = host.time + 1, host.cpu_s + share * runnable
            ticks, still_s = learner.ticks, still_s + 1 if learner.ticks == ticks else 0
            longest_s = max(longest_s, still_s)
        return longest_s, round(learner.stalled_s)

    starting = asyncio.create_task(learner.start())
    await until(lambda: learner.busy)
    os.kill(learner.pid, signal.SIGSTOP)  # so that it finishes no batch
    try:
        for threads in (1, 4):
            still_s, stalled_s = watch(300, share=0.02, runnable=threads)
            assert still_s <= 1
            assert stalled_s == 6
        assert watch(200, share=0, runnable=0) == (200, 200)
        assert watch(200, share=1, runnable=1) == (200, 200)
        still_s, stalled_s = watch(800, share=0.25, runnable=1)  # it spins on a busy host
        assert still_s >= 800 - 4 * FIRST_PATIENCE_S
        assert stalled_s == 200
    finally:
        await learner.close()
    with pytest.raises(LearnerError):
        await starting


@pytest.mark.usefixtures("unforked")
async def test_the_child_dies_with_a_killed_parent(folders):
    parent = await asyncio.create_subprocess_exec(
        sys.executable, "-c", ORPHANING_PARENT, folders["bert"], stdout=asyncio.subprocess.PIPE
    )
    child = psutil.Process(int(await parent.stdout.readline()))
    parent.kill()
    await parent.wait()

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await until(ended)


@pytest.mark.parametrize("device", ["cuda:99", "quantum"])
def test_an_unusable_device_is_bad_input(device, worker):
    with pytest.raises(BadInput, match=f"--device {device}"):
        worker(device=device)


async def test_the_process_starts_with_no_room_for_a_temporary_file(folders, monkeypatch):
    if hasattr(os, "memfd_create"):  # macOS does need a file
        monkeypatch.setattr(
            "tempfile.TemporaryFile", Mock(side_effect=OSError(28, "No space left on device"))
        )
    process = LearnerProcess(OneLabel(Plan(wide=0)), folders["bert"], LearnerSettings(device="cpu"))
    await process.start()
    ticks = process.ticks
    await process.close()
    assert ticks > 0


def test_errors_name_a_full_disk_and_never_quote_a_text(folders, monkeypatch):
    server = Server(SharedCounters())
    assert (
        server.answer(
            "start", [f"{OneLabel.__module__}:OneLabel", {}, str(folders["bert"]), "", {"device": "cpu"}]
        )[0]
        == "answer"
    )

    def failing_with(error):
        def write(*_):
            raise error

        monkeypatch.setattr(Worker, "read", write)
        return server.answer("prepare", [["a secret"], ["a"]])

    full = failing_with(OSError(28, "No space left on device"))
    assert full == ("bad input", "can't use the cache (No space left on device): free some space")
    assert "secret" not in failing_with(ValueError("a secret"))[1]
