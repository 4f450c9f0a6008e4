"""Real peer processes to start, watch and harm. The benchmarks and the tests share them."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol
from unittest.mock import patch

import psutil

from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import Failure
from fedp2p.experiment.local_peer import LocalPeer
from fedp2p.status.report import Status
from fedp2p.storage.files import private_folder
from fedp2p.storage.places import state_home
from tests.harness.seeded.forks import name_of_forks

TINY_MODEL = "google/bert_uncased_L-2_H-128_A-2"
POLL_S = 0.2
PATIENCE_S = 300.0
WHOLE_RUN_S = 3600.0


class Watched(Protocol):
    process: subprocess.Popen[bytes]
    log_path: Path

    def status(self) -> Status: ...


class Federation:
    """Peers on loopback, by name. Each new one joins a running one. Close it to stop them all."""

    def __init__(self, folder: Path, *flags: str) -> None:
        self.folder = folder
        self.peers: dict[str, LocalPeer] = {}
        self._flags = flags
        self._restart_flags: dict[str, list[str]] = {}

    @property
    def running(self) -> list[LocalPeer]:
        return [peer for peer in self.peers.values() if peer.process.poll() is None]

    def start(self, name: str, *flags: str, launcher: Sequence[str] = ()) -> LocalPeer:
        join = [f"--join={peer.address}" for peer in self.running[:1]]
        self.peers[name] = peer = LocalPeer(self.folder / name, [*self._flags, *flags, *join], launcher)
        self._restart_flags[name] = [*self._flags, *flags, f"--listen={peer.address}"]
        return peer

    def restart(self, name: str, *flags: str) -> LocalPeer:
        """On its old port and with no --join, so it has only its state folder to go by."""
        self.peers[name].stop()
        self.peers[name] = LocalPeer(self.folder / name, [*self._restart_flags[name], *flags])
        return self.peers[name]

    def close(self) -> None:
        for peer in self.running:
            signal_with_learner(peer, signal.SIGCONT)
            peer.ask_to_stop()
        for peer in self.peers.values():
            peer.stop()


def in_its_own_home(home: Path) -> list[str]:
    """A launcher for another user's peer, which still lists its status port for this one."""
    if not home.exists():
        (private_folder(home) / "listings").symlink_to(private_folder(state_home() / "listings"))
    return ["env", f"FEDP2P_HOME={home}"]


def until(
    peers: Iterable[Watched],
    condition: Callable[[list[Status]], object],
    what: str,
    patience_s: float = PATIENCE_S,
    poll_s: float = POLL_S,
) -> list[Status]:
    """The peers' statuses, once they meet the condition."""
    peers, deadline = list(peers), time.monotonic() + patience_s
    while time.monotonic() < deadline and all(peer.process.poll() is None for peer in peers):
        with suppress(Failure):  # it does not listen yet
            if condition(statuses := [peer.status() for peer in peers]):
                return statuses
        time.sleep(poll_s)
    raise AssertionError(f"never saw {what}\n" + "\n".join(map(_log_ending, peers)))


def agree_on_the_end(statuses: list[Status]) -> bool:
    return {(status.state, status.model_hash) for status in statuses} == {("done", statuses[0].model_hash)}


def all_see_each_other(statuses: list[Status]) -> bool:
    names = sorted(status.name for status in statuses)
    return all(sorted(member.name for member in status.members) == names for status in statuses)


def past_round(number: int) -> Callable[[list[Status]], bool]:
    return lambda statuses: all(status.round > number for status in statuses)


def processes_of(peer: Watched) -> list[psutil.Process]:
    """The daemon, then its learner."""
    return [psutil.Process(peer.process.pid), *children_of(peer.process.pid)]


def children_of(pid: int) -> list[psutil.Process]:
    """With those that a server has forked for it, or for one of them."""
    own = psutil.Process(pid).children()
    names = {name_of_forks(one) for one in (pid, *(child.pid for child in own))}
    return own + [one for one in psutil.process_iter(["name"]) if one.info["name"] in names]


def signal_with_learner(peer: Watched, number: signal.Signals) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in processes_of(peer):
            process.send_signal(number)


def kill(*peers: Watched) -> None:
    for peer in peers:
        peer.process.kill()
    for peer in peers:
        assert peer.process.wait() == -signal.SIGKILL, f"it had ended by itself: {_log_ending(peer)}"


def shards_of(data: Path, peers: int, folder: Path, kind: str = "iid") -> list[Path]:
    return write_shards(partition(read_dataset([data], Reading()), Split(peers, kind), seed=0), folder)


def few_sample_rows(folder: Path) -> Path:
    """Forty rows, with every label."""
    return shards_of(SAMPLE_TRAIN, 9, folder / "few")[0]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """It hides the user's key and peers. After a failure it stays, for its logs."""
    folder = Path(tempfile.mkdtemp(prefix="fedp2p-benchmark-"))
    with patch.dict(os.environ, FEDP2P_HOME=str(folder / "home")):
        yield folder
    shutil.rmtree(folder)


def _log_ending(peer: Watched) -> str:
    lines = peer.log_path.read_text(errors="replace").splitlines()[-15:]
    return "\n  ".join([f"{peer.log_path} (exit status {peer.process.poll()}):", *lines])
