"""A standby learner that can't start, or that dies, on a clock that the test moves."""

import errno
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec import structs

from fedp2p.daemon.versions import answering, standby
from fedp2p.errors import BadInput, Failure
from fedp2p.learner.settings import LearnerSettings
from fedp2p.storage.versions import VersionStore
from fedp2p.strategies.learner import LearnerError
from tests.storage import made_up


@pytest.fixture
def peer(tmp_path, monkeypatch):
    """It serves a version of an earlier plan, for which only a standby can answer."""
    peer = SimpleNamespace(time=0.0, starts=[], fault=None, process=None)

    def locate(*_):
        peer.starts.append(peer.time)
        if isinstance(peer.fault, BadInput):
            raise peer.fault

    class Process:
        def __init__(self, *_):
            peer.process, self.alive = self, False

        async def start(self):
            if isinstance(peer.fault, Exception):
                raise peer.fault
            self.alive = peer.fault != "dies"

        async def predict(self, model, texts):
            if not self.alive:
                raise LearnerError("the learner's process has ended")
            return np.ones((len(texts), len(model.labels)))

        async def close(self):
            self.alive = False

    monkeypatch.setattr(standby, "LearnerProcess", Process)
    monkeypatch.setattr(standby.pretrained, "locate_same", locate)
    monkeypatch.setattr(standby, "now", lambda: peer.time)
    store, served = VersionStore(tmp_path), made_up.finished(1)
    store.keep(served)
    own = structs.replace(served.provenance, model_digest="e" * 32)
    peer.answerer = answering.Answerer(SimpleNamespace(state=None), store, None, own, LearnerSettings(None))
    return peer


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (LearnerError("the learner ran out of memory"), "can't start.*next try is in"),
        (OSError(errno.EMFILE, "Too many open files", "/private"), "can't start.*next try is in"),
        (BadInput("/private is not a folder"), "encoder is gone.*next try is in"),
        ("dies", "has ended"),
    ],
)
async def test_it_is_started_after_growing_pauses_and_says_so_once(peer, caplog, fault, told):
    peer.fault = fault
    for peer.time in range(0, 1000, 5):
        with pytest.raises(Failure, match=told) as refusal:
            await peer.answerer.score(["a text"])
    assert peer.starts == [0, 5, 15, 35, 75, 155, 315, 615, 915]
    assert len(caplog.records) == 1 and (fault == "dies" or str(fault) in caplog.text)
    assert "/private" not in str(refusal.value) and (fault == "dies" or peer.answerer.problem)

    peer.fault, peer.time = None, 1215
    assert len((await peer.answerer.score(["a text"])).probabilities) == 1 and not peer.answerer.problem


async def test_one_that_dies_after_an_answer_is_replaced_at_once(peer):
    for _ in range(3):
        await peer.answerer.score(["a text"])
        peer.process.alive = False
    assert peer.starts == [0, 0, 0]
