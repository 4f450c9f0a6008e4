import asyncio
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from fedp2p.cli import status as command
from fedp2p.cli.main import run_command
from fedp2p.errors import Failure
from fedp2p.storage.registry import register
from tests.status.made_up import HOSTILE, MadeUpPeer, hostile, training


@pytest.fixture
async def peers(monkeypatch):
    """The peers that this machine is said to run. A test may take some off the list."""
    started = [MadeUpPeer(), MadeUpPeer()]
    for number, peer in enumerate(started, 1):
        peer.status = training(name=f"ward-{number}")
        await peer.start()
    listed = list(started)
    monkeypatch.setattr(command, "running_peers", lambda: [peer.url for peer in listed])
    yield listed
    for peer in started:
        await peer.stop()


async def status(*words):
    await asyncio.to_thread(run_command, ["status", *words])


async def test_with_no_url_every_peer_here_is_shown(peers, capsys):
    await status()
    shown = capsys.readouterr().out
    assert all(f"{peer.status.name} in federation" in shown and peer.url in shown for peer in peers)


async def test_a_state_folder_names_one_peer(peers, capsys, tmp_path):
    with pytest.raises(Failure, match="no running peer uses"):
        await status(f"--state-dir={tmp_path}")
    register(tmp_path, peers[1].url)
    await status(f"--state-dir={tmp_path}", "--json")
    assert json.loads(capsys.readouterr().out)["name"] == "ward-2"


async def test_piped_lines_end_with_their_last_word(peers, capsys):
    await status()
    lines = capsys.readouterr().out.split("\n")
    assert len(lines) > 20 and lines[-2] and lines == [line.rstrip() for line in lines]


async def test_json_is_a_list_only_for_several_peers(peers, capsys):
    await status("--json")
    assert [peer["name"] for peer in json.loads(capsys.readouterr().out)] == ["ward-1", "ward-2"]
    await status(peers.pop().url, "--json")
    assert json.loads(capsys.readouterr().out)["name"] == "ward-2"
    await status("--json")
    assert json.loads(capsys.readouterr().out)["name"] == "ward-1"


async def test_json_keeps_names_whole_and_harmless(peers, capsys):
    peers[0].status = hostile()
    await status(peers[0].url, "--json")
    shown = capsys.readouterr().out
    assert shown.isascii() and json.loads(shown)["name"] == HOSTILE


async def test_a_silent_peer_does_not_hide_the_others(peers, capsys):
    await peers[0].stop()
    await status("--json")
    shown = capsys.readouterr()
    assert [peer["name"] for peer in json.loads(shown.out)] == ["ward-2"]
    assert f"can't reach {peers[0].url}" in shown.err
    with pytest.raises(Failure, match="can't reach"):
        await status(peers[0].url)


async def test_no_peer_says_how_to_start_one(peers):
    peers.clear()
    with pytest.raises(Failure, match="fedp2p peer --data FILE"):
        await status()


class Interrupted(Exception):
    pass


@pytest.mark.parametrize(
    ("flags", "terminal", "marks"),
    [
        (["--json"], False, ['"detail": "round 1 of 60"', "can't reach", '"detail": "round 2 of 60"']),
        ([], False, ["round 1 of 60", "can't reach", "round 2 of 60"]),
        ([], True, ["round 1 of 60", "can't reach", "round 2 of 60"]),
    ],
)
def test_a_watch_shows_each_change_and_outlasts_a_restart(monkeypatch, capsys, flags, terminal, marks):
    answers = [training(1), training(1), None, None, training(2)]

    def fetch_status(url):
        if not answers:
            raise Interrupted
        if answer := answers.pop(0):
            return answer
        raise Failure("can't reach it")

    monkeypatch.setattr(command, "fetch_status", fetch_status)
    monkeypatch.setattr(command, "time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    with pytest.raises(Interrupted):
        run_command(["status", "127.0.0.1:8470", "--watch", *flags])
    shown = "".join(capsys.readouterr())
    # A terminal's last screen is drawn once more on leaving.
    assert [shown.count(mark) for mark in marks] == [1, 1, 1 + terminal]


def test_the_command_imports_nothing_slow():
    check = (
        "import sys, fedp2p.cli.status; assert not {'torch', 'transformers', 'aiohttp'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
