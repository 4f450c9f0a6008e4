import os
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

from fedp2p.tasks.classifier import scatter
from tests.finished_demo import SHORT_PLAN, FinishedDemo
from tests.harness.federation import TINY_MODEL, Federation, agree_on_the_end, until


@pytest.fixture(scope="session", autouse=True)
def _environment_of_shared_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDP2P_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent / "harness" / "seeded"), prepend=os.pathsep)
        yield


@pytest.fixture(autouse=True)
def _home_of_each_test(tmp_path_factory, monkeypatch):
    """No test sees the user's key, peers or models, nor those of another test."""
    monkeypatch.setenv("FEDP2P_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="session")
def finished_demo(tmp_path_factory):
    """One demo of three peers, for every test and worker to read and none to change."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "finished-demo"
    with FileLock(folder.with_suffix(".lock")):
        return FinishedDemo.read(folder) or FinishedDemo.run(folder)


@pytest.fixture(scope="session")
def serving_url(finished_demo, tmp_path_factory):
    """The status address of a peer that serves the finished demo's model."""
    with closing(Federation(tmp_path_factory.mktemp("serving"), *SHORT_PLAN)) as federation:
        peer = finished_demo.serve_in(federation, "server")
        until([peer], agree_on_the_end, "the model served")
        yield peer.url


@pytest.fixture
def federation(tmp_path):
    """Its name keeps out another test's peer that is given the port of a killed one."""
    flags = [f"--model={TINY_MODEL}", f"--federation={tmp_path.name}", "--threads=1"]
    with closing(Federation(tmp_path, *flags)) as federation:
        yield federation


@pytest.fixture
def noiseless(monkeypatch):
    """The head's sums have no noise and no secret weights, in this process."""
    monkeypatch.setattr(scatter, "GRAM_NOISE", 0.0)
    monkeypatch.setattr(scatter, "WEIGHT_SPREAD", 0.0)
