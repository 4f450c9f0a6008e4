"""Makes tests/storage/released: what commit 245dd94 really writes and answers.

    git worktree add ../released 245dd94
    python tests/storage/make_released.py ../released

It imports nothing from this tree, and runs that checkout's command line on loopback. The key and the
identities that it makes guard nothing. The rows are those of the built-in sample. The state folders are:

    behind    stopped at the end of run 1
    midway    a copy taken during run 2, which `finished` asked for by coming back with more rows
    finished  at the end of run 2
    private   a federation of its own, at the end of a run under --epsilon
    adapted   another, with the default --tune lora

The first three train only a head, since a checkpoint of adapters in mid-run takes half a megabyte.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

RELEASED = Path(__file__).parent / "released"
SHARED = "model = 'google/bert_uncased_L-2_H-128_A-2'\nkey-file = 'key.txt'\nmax-length = 32\n"
CONFIGS = {
    "closed.toml": SHARED + "federation = 'closed'\ntune = 'head'\nepochs = 40\nmin-peers = 3\n",
    "private.toml": SHARED + "federation = 'private'\nepochs = 20\nmin-peers = 1\nepsilon = 8\n",
    "adapted.toml": SHARED + "federation = 'adapted'\nepochs = 3\nmin-peers = 1\n",
}
FOLDERS = ("behind", "midway", "finished", "private", "adapted")
TEXTS = [
    "You charged my card twice this month.",
    "My parcel has not arrived yet.",
    "The app crashes when I log in.",
    "Café RÉSUMÉ: où est ma facture?",
    "Please send the invoice again, because " + "the last one never came and " * 10,
]
LEFT_OUT = shutil.ignore_patterns("cache", "lock", ".*", "*.tmp")
READ_FACTS = """
import json, pathlib, sys
from fedp2p.storage.checkpoint import read_checkpoint
state = read_checkpoint(pathlib.Path(sys.argv[1])).state
facts = {"run": state.position.run, "round": state.progress.round, "hash": state.model_hash}
print(json.dumps(facts | {"done": state.done, "has_body": bool(state.served.body.any())}))
"""
SAVE_PAUSE_S = 3.0  # that commit's
PATIENCE_S = 600


class Release:
    """That commit's command line, in a scratch folder."""

    def __init__(self, checkout, scratch, stopping):
        self.scratch = scratch
        self._stopping = stopping
        paths = {"PYTHONPATH": str(checkout), "FEDP2P_HOME": str(scratch / "home")}
        self._options = {"cwd": scratch, "env": os.environ | paths}
        self._ports = {}

    def python(self, *words):
        return subprocess.check_output([sys.executable, *words], text=True, **self._options)

    def run(self, *words):
        return self.python("-m", "fedp2p", *words)

    def start(self, name, config, *flags):
        listen, status = self._ports.setdefault(name, (free_address(), free_address()))
        command = [sys.executable, "-m", "fedp2p", "peer", f"--config={config}", f"--name={name}", *flags]
        command += [f"--data={name}.csv", f"--state-dir={name}", f"--listen={listen}", f"--status={status}"]
        process = subprocess.Popen([*command, "--threads=1", "--device=cpu"], **self._options)
        self._stopping.callback(stop, process)
        return process

    def address(self, name):
        return self._ports[name][0]

    def status_when(self, name, condition):
        deadline, url = time.monotonic() + PATIENCE_S, f"http://{self._ports[name][1]}/status"
        while time.monotonic() < deadline:
            with suppress(OSError), build_opener(ProxyHandler({})).open(url) as reply:
                if condition(status := json.load(reply)):
                    return status
            time.sleep(0.05)
        sys.exit(f"{name} never got there")

    def end_of(self, name, run):
        return self.status_when(name, lambda status: (status["state"], status["run"]) == ("done", run))

    def keep(self, name):
        shutil.copytree(self.scratch / name, RELEASED / name, ignore=LEFT_OUT)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def stop(process):
    process.terminate()
    process.wait()


def make_closed(release, header, rows):
    def give(name, own_rows):
        (release.scratch / f"{name}.csv").write_text(header + "".join(own_rows))

    peers = {}
    for number, name in enumerate(["behind", "midway", "finished"]):
        give(name, rows[number::4])
        peers[name] = release.start(name, "closed.toml", *[f"--join={release.address(at)}" for at in peers])
    for name in peers:
        release.end_of(name, 1)
    for process in peers.values():
        stop(process)
    release.keep("behind")

    give("finished", rows[2::4] + rows[3::4])
    peers = {name: release.start(name, "closed.toml", "--min-peers=2") for name in ("midway", "finished")}
    release.status_when("midway", lambda status: status["run"] == 2 and (status["progress"] or 0) > 0.3)
    peers["finished"].send_signal(signal.SIGSTOP)  # holds the run until `midway` has saved it
    time.sleep(SAVE_PAUSE_S + 0.5)
    release.keep("midway")
    peers["finished"].send_signal(signal.SIGCONT)
    for name in peers:
        release.end_of(name, 2)
    for process in peers.values():
        stop(process)
    release.keep("finished")


def make_lone(release, name, header, rows):
    (release.scratch / f"{name}.csv").write_text(header + "".join(rows))
    peer = release.start(name, f"{name}.toml")
    status = release.end_of(name, 1)
    stop(peer)
    release.keep(name)
    return status


def facts_of(release, name):
    facts = json.loads(release.python("-c", READ_FACTS, str(RELEASED / name / "checkpoint")))
    answers = release.run("predict", "--json", "--device=cpu", f"--state-dir={RELEASED / name}", *TEXTS)
    return facts | {"address": release.address(name), "answers": json.loads(answers)}


def main(checkout):
    shutil.rmtree(RELEASED, ignore_errors=True)
    RELEASED.mkdir()
    header, *rows = (checkout / "fedp2p/data/tickets-train.csv").read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stopping:
        release = Release(checkout, Path(scratch), stopping)
        release.run("key", "create", "key.txt")
        for name, content in CONFIGS.items():
            (release.scratch / name).write_text(content)
        spent = make_lone(release, "private", header, rows[::2])["privacy"]["epsilon"]
        make_lone(release, "adapted", header, rows)
        (RELEASED / "adapted/checkpoint.previous").unlink()  # one of mid-run
        make_closed(release, header, rows)
        for path in release.scratch.glob("*.*"):
            shutil.copy(path, RELEASED)
        folders = {name: facts_of(release, name) for name in FOLDERS}
    stages = [(facts["run"], facts["done"]) for facts in folders.values()]
    assert stages == [(1, True), (2, False), (2, True), (1, True), (1, True)], stages
    assert folders["adapted"]["has_body"], "the solved head was served, so the adapters would go untested"
    recorded = {"texts": TEXTS, "epsilon_spent": spent, "folders": folders}
    (RELEASED / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
