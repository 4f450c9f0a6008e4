"""Commands and child processes in a working folder that is deleted, or closed to their user."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fedp2p.cli.main import run_command
from fedp2p.config.plan import Plan, settle
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.learner.process.environment import child_environment
from fedp2p.learner.settings import LearnerSettings
from fedp2p.tasks.choice import built_in_task
from tests.harness.federation import TINY_MODEL

# Root enters any folder, until it gives up these capabilities.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    yield folder
    if folder.exists():
        folder.chmod(0o700)


def python(*words):
    command = [*UNPRIVILEGED, sys.executable, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=child_environment())


def test_a_command_works_in_a_closed_folder(folder, finished_demo):
    folder.chmod(0)
    assert "PermissionError" in python("-c", "import os; os.stat('.')").stderr
    result = python("-m", "fedp2p", "predict", f"--state-dir={finished_demo.state_dir}", "a text")
    assert result.returncode == 0 and result.stdout.endswith("\ta text\n"), result.stderr


def test_a_path_below_a_closed_folder_gets_one_line(folder, tmp_path):
    (tmp_path / "closed").mkdir(mode=0)
    result = python("-m", "fedp2p", "export", tmp_path / "closed" / "model")
    (tmp_path / "closed").rmdir()
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and "Permission denied" in result.stderr


@pytest.mark.parametrize(
    "words", [["export", "model"], ["peer", "--config=lan.toml"], ["key", "create", "key"]]
)
def test_a_relative_path_is_refused_and_never_taken_for_another(folder, words):
    folder.rmdir()
    with pytest.raises(BadInput, match=r"working folder is deleted.*give a whole path"):
        run_command(words)
    with pytest.raises(OSError):
        Path("stray").mkdir()


async def test_a_learner_starts_after_its_peers_folder_is_deleted(folder):
    plan = settle(Plan(model=TINY_MODEL, tune="head"))
    learner = LearnerProcess(
        built_in_task(plan), pretrained.locate(TINY_MODEL), LearnerSettings(None, "cpu", 1)
    )
    folder.rmdir()
    try:
        assert (await learner.start()).width
    finally:
        await learner.close()
