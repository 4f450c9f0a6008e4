"""Invite-only peers on loopback, each with its real network in a thread, and with no learner."""

import asyncio
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from types import SimpleNamespace

import pytest

from fedp2p.cli.main import run_command
from fedp2p.daemon.network import open_network
from fedp2p.daemon.startup import acquire
from fedp2p.daemon.watcher import watch_commands
from fedp2p.errors import BadInput
from fedp2p.learner.encoder import pretrained
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import Signal
from tests.cli.peer_flags import configured
from tests.harness.federation import TINY_MODEL

PATIENCE_S = 60
READING_DIGEST = cache(pretrained.reading_digest)  # or it would be most of each start


class IdleNode:
    state, me = None, SimpleNamespace(relayed=False)
    handle = removed = needs_a_relay = heard_of = staticmethod(lambda *_: None)


class NetworkOnly:
    def __init__(self, folder, *flags):
        self.folder, self.ending = folder, None
        places = [f"--state-dir={folder}", f"--name={folder.name}", "--status=127.0.0.1:0"]
        plan, self.settings = configured(*places, "--listen=127.0.0.1:0", *flags)
        self._stack, self._stop, started = ExitStack(), threading.Event(), threading.Event()
        self.resources = self._stack.enter_context(acquire(plan, self.settings))
        self.address = "{}:{}".format(*self.resources.peer_socket.getsockname())
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run(started)))
        self._thread.start()
        assert started.wait(PATIENCE_S)

    @property
    def paths(self):
        async def look():
            return {one.name: one.via or one.path for one in self.network.status.members if not one.removed}

        return asyncio.run_coroutine_threadsafe(look(), self._loop).result(PATIENCE_S)

    def stop(self):
        self._stop.set()
        self._thread.join()
        self._stack.close()

    async def _run(self, started):
        self._loop, changed = asyncio.get_running_loop(), Signal()
        self.network = open_network(self.resources, self.settings, Meter(), changed)
        watching = asyncio.create_task(watch_commands(self.folder, changed))
        running = asyncio.create_task(self.network.run(IdleNode()))
        await asyncio.sleep(0)
        started.set()
        while not (self._stop.is_set() or running.done()):
            await asyncio.sleep(0.01)
        running.cancel()
        watching.cancel()
        try:
            with suppress(asyncio.CancelledError):
                await running
        except BadInput as error:
            self.ending = str(error)
        await self.network.close()


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "reading_digest", READING_DIGEST)
    with ExitStack() as running:

        def started(name, *flags):
            peer = NetworkOnly(tmp_path / name, *flags)
            running.callback(peer.stop)
            return peer

        yield started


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
            time.sleep(0.02)

    return wait


@pytest.fixture
def refused():
    @contextmanager
    def with_one_line(words):
        with pytest.raises(BadInput, match=words) as caught:
            yield
        assert "\n" not in str(caught.value)

    return with_one_line
