import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from filelock import FileLock

from fedp2p.learner.process.environment import child_environment
from fedp2p.machine.resources import lasting_objects
from fedp2p.tasks.classifier import scatter
from tests.finished_demo import SHORT_PLAN, FinishedDemo
from tests.harness.federation import TINY_MODEL, Federation, agree_on_the_end, until
from tests.harness.seeded import forks


def pytest_configure(config):
    """Workers inherit the environment, and so share the servers."""
    config.add_cleanup((stack := ExitStack()).close)
    patch = stack.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(subprocess, "Popen", forks.Popen)
    if not hasattr(config, "workerinput"):
        patch.setenv("PYTHONPATH", str(Path(forks.__file__).parent), prepend=os.pathsep)
        if sys.platform == "linux":
            patch.setenv(forks.SERVERS, stack.enter_context(forks.servers(child_environment())))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with lasting_objects():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def _environment_of_shared_fixtures(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDP2P_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def _homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def _home_of_each_test(_homes, monkeypatch):
    """No test sees the user's key, peers or models, nor those of another test."""
    monkeypatch.setenv("FEDP2P_HOME", tempfile.mkdtemp(dir=_homes))  # `mktemp` would list all earlier ones


@pytest.fixture(scope="session")
def finished_demo(tmp_path_factory):
    """One demo of three peers, for every test and worker to read and none to change.

    Its processes start as a user's do, so each has a hash seed of its own.
    """
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "finished-demo"
    with FileLock(folder.with_suffix(".lock")), pytest.MonkeyPatch.context() as patch:
        patch.delenv(forks.SERVERS, raising=False)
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
def unforked(monkeypatch):
    """Processes are their starter's own children, and take their time to import."""
    monkeypatch.delenv(forks.SERVERS, raising=False)


@pytest.fixture
def noiseless(monkeypatch):
    """The head's sums have no noise and no secret weights, in this process."""
    monkeypatch.setattr(scatter, "GRAM_NOISE", 0.0)
    monkeypatch.setattr(scatter, "WEIGHT_SPREAD", 0.0)
