"""Bad calls of `fedp2p peer`, from its command line to its exit status."""

import errno
import os
import re
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest
from msgspec import structs

from fedp2p.cli import main, peer
from fedp2p.config.plan import Plan, settle
from fedp2p.daemon import peer as daemon
from fedp2p.daemon.startup import acquire
from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.learner.encoder import pretrained
from fedp2p.storage.checkpoint import write_checkpoint
from fedp2p.storage.places import default_state_dir
from fedp2p.storage.state_folder import StateFolder
from tests.storage import made_up

TINY_MODEL = "google/bert_uncased_L-2_H-128_A-2"
LOOPBACK = ["--listen=127.0.0.1:0", "--status=127.0.0.1:0"]


@pytest.fixture
def start(tmp_path, monkeypatch, capsys):
    """Runs a peer up to the point where it would join. Gives its complaint, if it has one."""

    def only_acquire(plan, settings):
        with acquire(plan, settings):
            pass

    def run(*flags):
        words = ["fedp2p", "peer", *LOOPBACK, f"--model={TINY_MODEL}", "--state-dir=state", *flags]
        monkeypatch.setattr(sys, "argv", words)
        try:
            return main.main()
        except SystemExit as ending:
            output = capsys.readouterr()
            assert (ending.code, output.out, output.err.count("\n")) == (2, "", 1)
            return output.err

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(peer, "log_to_stderr", lambda: None)
    monkeypatch.setattr(daemon, "run_peer", only_acquire)
    return run


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data=none.csv"], r"none\.csv"),
        (["--data=two\nlines.csv"], r"two\\nlines\.csv"),
        (["--data=."], "folder"),
        (["--task=entities", "--answers=own"], "drop --answers own"),
        (["--data=loop"], "loop"),
        (["--test=none.csv"], r"none\.csv"),
        ([f"--data={SAMPLE_TRAIN}", "--text-column=body"], "body.*--text-column"),
        (["--model=./none"], "is not a folder: give --model"),
        (["--model=."], r"config\.json"),
        (["--strategy=mean"], "choose from sync, average, fedavg"),
        (["--epochs=0"], "--epochs can't be '0'"),
        (["--mode=gossip", "--robust=clip"], "needs --mode aggregate"),
        (["--key-file=file"], "is damaged"),
        (["--key-file=none"], "fedp2p key create"),
        (["--config=file"], "not valid TOML"),
        (["--state-dir=file"], "file is not a folder"),
        (["--nonsense"], "--help"),
    ],
)
def test_a_bad_call_gets_one_line_and_makes_no_state(start, tmp_path, flags, message):
    (tmp_path / "file").write_text("no key")
    (tmp_path / "loop").symlink_to("loop")
    assert re.match(f"fedp2p: .*{message}", start(*flags))
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("flag", ["--listen", "--status"])
def test_a_taken_port_is_an_error_that_comes_before_fresh_discards_anything(start, tmp_path, flag):
    before = made_up.files_in(made_up.fill(tmp_path / "state"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        complaint = start(f"{flag}=127.0.0.1:{port}", "--fresh")
    assert f"port {port} is taken: stop what uses it, or give {flag} another" in complaint
    assert made_up.files_in(tmp_path / "state") == before


@pytest.mark.parametrize("exists", [False, True])
def test_a_read_only_home_names_both_ways_out(start, exists, monkeypatch):
    folder = default_state_dir("default", [])
    if exists:
        folder.mkdir(parents=True)
        monkeypatch.setattr(os, "access", lambda path, *_, **__: path != folder)
    else:
        monkeypatch.setattr(os, "mkdir", Mock(side_effect=OSError(errno.EROFS, "Read-only file system")))
    assert re.search(r"(?i)read-only.*--state-dir.*FEDP2P_HOME", start(f"--state-dir={folder}") or "")


def test_windows_gets_a_sentence(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["fedp2p", "status"])
    monkeypatch.setattr(sys, "platform", "win32")
    with pytest.raises(SystemExit):
        main.main()
    assert re.fullmatch(r"fedp2p: Windows is not supported: .*WSL.*\n", capsys.readouterr().err)


def test_a_folder_in_use_is_refused(start, tmp_path):
    with closing(StateFolder(tmp_path / "state", fresh=False)):
        assert "another peer is using" in start()
    assert start() is None


def test_a_saved_plan_that_differs_is_named_with_both_values_until_fresh(start, tmp_path):
    digest = pretrained.digest(pretrained.locate(TINY_MODEL))
    path = made_up.fill(tmp_path / "state")
    write_checkpoint(path, made_up.checkpoint(3, settle(Plan(model="its old name", seed=1)), digest))
    before = made_up.files_in(path)
    assert re.search(r"--seed was 1, and is now 2.*--fresh", start("--seed=2"))
    assert made_up.files_in(path) == before
    assert start("--seed=1") is None
    assert start("--seed=2", "--fresh") is None


def saved_with(path, **provenance):
    saved = made_up.checkpoint(3, settle(Plan()), pretrained.digest(pretrained.locate(TINY_MODEL)))
    write_checkpoint(
        made_up.fill(path), replace(saved, provenance=structs.replace(saved.provenance, **provenance))
    )


def test_a_model_whose_tokenizer_has_changed_is_refused(start, tmp_path):
    saved_with(tmp_path / "state", reading_digest="of another tokenizer")
    assert "tokenizer or config has changed" in start()


@pytest.mark.parametrize(
    ("words", "exit_status"),
    [(["--help"], 0), (["peer", "--help"], 0), (["status"], 1), (["peer", *LOOPBACK, "--data=none.csv"], 2)],
)
def test_help_status_and_a_refusal_load_no_torch(words, exit_status):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fedp2p", *words], capture_output=True, text=True
    )
    imported = set(re.findall(r"(?m)^import time:.*\| +(\w+)", result.stderr))
    assert (result.returncode, "Traceback" in result.stderr) == (exit_status, False)
    assert imported & {"fedp2p", "torch", "transformers"} == {"fedp2p"}
