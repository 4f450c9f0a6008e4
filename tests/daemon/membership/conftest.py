"""Peers on loopback, each whole but for its learner, in a thread and with a home of its own."""

import asyncio
import os
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from unittest.mock import patch

import pytest

from fedp2p.api import RunningPeer
from fedp2p.cli.main import run_command
from fedp2p.daemon import peer as daemon
from fedp2p.daemon.membership import network
from fedp2p.daemon.supervisor import LearnerSupervisor
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.status.client import status_if_any
from tests.cli.peer_flags import configured
from tests.daemon.planning.conftest import fetched  # noqa: F401 (a fixture)
from tests.harness.federation import TINY_MODEL

PATIENCE_S = 60
READING_DIGEST = cache(pretrained.reading_digest)  # or it would be most of each start


class ThreadPeer(RunningPeer):
    """Its home gives it its keys. Its status port is listed in the test's."""

    def __init__(self, folder, home, flags, daemons):
        self.folder, self._daemons = folder, daemons
        places = [f"--state-dir={folder}", f"--name={folder.name}", "--status=127.0.0.1:0"]
        with patch.dict(os.environ, FEDP2P_HOME=str(home)):
            plan, self.settings = configured(*places, "--listen=127.0.0.1:0", *flags)
        super().__init__(plan, self.settings)
        self.address = "{}:{}".format(*self.resources.peer_socket.getsockname())

    @property
    def resources(self):
        return self._daemons[self.folder]._resources

    @property
    def network(self):
        return self._daemons[self.folder]._network

    @property
    def ending(self):
        return self._error and str(self._error)

    @property
    def fingerprint(self):
        return next(one.fingerprint for one in self.seen.membership.members if one.path == "self")

    @property
    def seen(self):
        """Its status, once any restart for another plan is over."""
        while (status := status_if_any(self.url)) is None:
            assert self._is_running()
        return status

    @property
    def paths(self):
        return {one.name: one.via or one.path for one in self.seen.membership.members if not one.removed}

    @property
    def members(self):
        return sorted(one.name for one in self.seen.members)

    @property
    def waiting(self):
        return sorted(one.name for one in self.seen.pending)


@pytest.fixture
def start(tmp_path, monkeypatch):
    daemons, run = {}, daemon.Peer.run

    def noted_run(self, embedding):
        daemons[self._settings.state_dir] = self
        return run(self, embedding)

    monkeypatch.setattr(daemon.Peer, "run", noted_run)
    monkeypatch.setattr(LearnerSupervisor, "run", lambda _: asyncio.Event().wait())
    monkeypatch.setattr(pretrained, "reading_digest", READING_DIGEST)
    monkeypatch.setattr(network, "LOOK_S", 0.05)
    with ExitStack() as running:
        peers = []

        def started(name, *flags, home=None):
            peers.append(ThreadPeer(tmp_path / name, home or tmp_path / f"home of {name}", flags, daemons))
            running.callback(peers[-1].stop)
            return peers[-1]

        yield started
        for peer in peers:  # all at once, before any is waited for
            peer._stop.set()


@pytest.fixture
def founder(start):
    return start("founder", "--invite-only", f"--model={TINY_MODEL}", "--epochs=7", "--min-peers=3")


@pytest.fixture
def fedp2p(capsys):
    """Runs a command on a peer, and gives what it printed."""

    def run(peer, *words):
        capsys.readouterr()
        run_command([*words, *([f"--state-dir={peer.folder}"] if peer else [])])
        return capsys.readouterr().out.strip()

    return run


@pytest.fixture
def join(start, fedp2p):
    def joined(issuer, name, *flags, admin=False):
        return start(name, f"--invitation={fedp2p(issuer, 'invite', name, *['--admin'] * admin)}", *flags)

    return joined


@pytest.fixture
def until():
    def wait(condition):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return wait


@pytest.fixture
def refused():
    @contextmanager
    def with_one_line(words):
        with pytest.raises(BadInput, match=words) as caught:
            yield
        assert "\n" not in str(caught.value)

    return with_one_line
