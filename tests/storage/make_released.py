"""Makes tests/storage/released/COMMIT: what a released commit really writes and answers.

    git worktree add ../released COMMIT
    python tests/storage/make_released.py COMMIT ../released

It imports nothing from this tree, and runs that checkout's command line on loopback. The keys, invitations
and identities that it makes guard nothing. The rows are those of the built-in sample.

The state folders of 245dd94 are:

    behind    stopped at the end of run 1
    midway    a copy taken during run 2, which `finished` asked for by coming back with more rows
    finished  at the end of run 2
    private   a federation of its own, at the end of a run under --epsilon
    adapted   another, with the default --tune lora

The first three train only a head, since a checkpoint of adapters in mid-run takes half a megabyte.

Those of 1f7da35 have two versions each, and the first of each federation is pinned to the older one:

    eraser, asker   open, with adapters; `eraser` asked for version 2 with --erase, and `asker` for version 3
    keyed           alone, under a key and --epsilon, which was raised for version 2
    founder, south  invite-only; `south` has used its invitation, and that of `east` is open

Its exports are of a made-up encoder, since one of the smallest pretrained encoder takes 18 MB.
"""

import json
import os
import re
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
MODEL = "google/bert_uncased_L-2_H-128_A-2"
SHARED = f"model = '{MODEL}'\nkey-file = 'key.txt'\nmax-length = 32\n"
CONFIGS = {
    "closed.toml": SHARED + "federation = 'closed'\ntune = 'head'\nepochs = 40\nmin-peers = 3\n",
    "private.toml": SHARED + "federation = 'private'\nepochs = 20\nmin-peers = 1\nepsilon = 8\n",
    "adapted.toml": SHARED + "federation = 'adapted'\nepochs = 3\nmin-peers = 1\n",
}
FOLDERS = ("behind", "midway", "finished", "private", "adapted")
PLANS = {
    "open": ["--epochs=3"],
    "keyed": ["--epochs=5", "--epsilon=4"],
    "invited": ["--tune=head"],
}
EXPORTS = {"transformers": [], "onnx": ["--format=onnx", "--bits=8"]}
PLACE = "/srv/fedp2p"  # stands for the scratch folder, wherever a file names it
TEXTS = [
    "You charged my card twice this month.",
    "My parcel has not arrived yet.",
    "The app crashes when I log in.",
    "Café RÉSUMÉ: où est ma facture?",
    "Please send the invoice again, because " + "the last one never came and " * 10,
]
LEFT_OUT = shutil.ignore_patterns("cache", "lock", "*.lock", ".*", "*.tmp")
READ_FACTS = """
import json, pathlib, sys
from fedp2p.storage.checkpoint import read_checkpoint
state = read_checkpoint(pathlib.Path(sys.argv[1])).state
facts = {"run": state.position.run, "round": state.progress.round, "hash": state.model_hash}
print(json.dumps(facts | {"done": state.done, "has_body": bool(state.served.body.any())}))
"""
MAKE_ENCODER = r"""
import collections, pathlib, re, torch, transformers
words = collections.Counter(re.findall(r"[a-z]+", pathlib.Path("exporter.csv").read_text().lower()))
tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(word for word, _ in words.most_common(300))]
size = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
config = transformers.BertConfig(**size, vocab_size=len(tokens), max_position_embeddings=32)
torch.manual_seed(0)
transformers.BertModel(config).save_pretrained("made-up")
pathlib.Path("made-up/vocab.txt").write_text("\n".join(tokens) + "\n")
"""
SAVE_PAUSE_S = 3.0  # in both commits
PATIENCE_S = 600


class Release:
    """That commit's command line, in a scratch folder."""

    def __init__(self, checkout, kept, scratch, stopping):
        self.kept, self.scratch = kept, scratch
        self._header, *self.rows = (checkout / "fedp2p/data/tickets-train.csv").read_text().splitlines(True)
        self._stopping = stopping
        paths = {"PYTHONPATH": str(checkout), "FEDP2P_HOME": str(scratch / "home")}
        self._options = {"cwd": scratch, "env": os.environ | paths}
        self._ports = {}

    def python(self, *words):
        return subprocess.check_output([sys.executable, *words], text=True, **self._options)

    def run(self, *words):
        return self.python("-m", "fedp2p", *words)

    def give(self, name, rows):
        (self.scratch / f"{name}.csv").write_text(self._header + "".join(rows))

    def answers(self, folder, *flags):
        words = ["predict", "--json", "--device=cpu", "--threads=1", f"--state-dir={folder}", *flags]
        return json.loads(self.run(*words, *TEXTS))

    def start(self, name, *flags):
        listen, status = self._ports.setdefault(name, (free_address(), free_address()))
        command = [sys.executable, "-m", "fedp2p", "peer", f"--name={name}", *flags]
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

    def version_on(self, names, number):
        def is_served(status):
            return status["state"] == "done" and (status["served_version"] or "").startswith(f"{number}-")

        return [self.status_when(name, is_served) for name in names]

    def keep(self, name):
        shutil.copytree(self.scratch / name, self.kept / name, ignore=LEFT_OUT)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def stop(process):
    process.terminate()
    process.wait()


def make_closed(release):
    peers, rows, config = {}, release.rows, "--config=closed.toml"
    for number, name in enumerate(["behind", "midway", "finished"]):
        release.give(name, rows[number::4])
        peers[name] = release.start(name, config, *[f"--join={release.address(at)}" for at in peers])
    for name in peers:
        release.end_of(name, 1)
    for process in peers.values():
        stop(process)
    release.keep("behind")

    release.give("finished", rows[2::4] + rows[3::4])
    peers = {name: release.start(name, config, "--min-peers=2") for name in ("midway", "finished")}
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


def make_lone(release, name, rows):
    release.give(name, rows)
    peer = release.start(name, f"--config={name}.toml")
    status = release.end_of(name, 1)
    stop(peer)
    release.keep(name)
    return status


def facts_of(release, name):
    facts = json.loads(release.python("-c", READ_FACTS, str(release.kept / name / "checkpoint")))
    return facts | {"address": release.address(name), "answers": release.answers(release.kept / name)}


def make_245dd94(release):
    for name, content in CONFIGS.items():
        (release.scratch / name).write_text(content)
    spent = make_lone(release, "private", release.rows[::2])["privacy"]["epsilon"]
    make_lone(release, "adapted", release.rows)
    (release.kept / "adapted/checkpoint.previous").unlink()  # one of mid-run
    make_closed(release)
    folders = {name: facts_of(release, name) for name in FOLDERS}
    stages = [(facts["run"], facts["done"]) for facts in folders.values()]
    assert stages == [(1, True), (2, False), (2, True), (1, True), (1, True)], stages
    assert folders["adapted"]["has_body"], "the solved head was served, so the adapters would go untested"
    return {"epsilon_spent": spent, "folders": folders}


def start_in(release, federation, name, *flags):
    plan = [f"--federation={federation}", f"--model={MODEL}", "--max-length=32", *PLANS[federation]]
    return release.start(name, *plan, *flags)


def pin_and_keep(release, peers, number):
    """Pins the first of the peers, and gives what is recorded of each."""
    release.run("models", "use", str(number), f"--state-dir={next(iter(peers))}")
    time.sleep(SAVE_PAUSE_S + 0.5)
    statuses = {name: release.status_when(name, bool) for name in peers}
    for process in peers.values():
        stop(process)
    folders = {}
    for name, status in statuses.items():
        versions = json.loads(release.run("models", "--json", f"--state-dir={name}"))
        assert [one["number"] for one in versions] == [number, number + 1], versions
        folders[name] = {
            "address": release.address(name),
            "status": {field: status[field] for field in ("run", "served_version", "pinned", "erasure")},
            "epsilon_spent": status["privacy"]["epsilon"],
            "versions": versions,
            "events": [
                one["event"] for one in json.loads(release.run("audit", "--json", f"--state-dir={name}"))
            ],
            "answers": {
                one["version"]: release.answers(name, f"--version={one['version']}") for one in versions
            },
        }
        release.keep(name)
    return folders


def make_open(release):
    release.give("eraser", release.rows[::2])
    release.give("asker", release.rows[1::2])
    peers = {"eraser": start_in(release, "open", "eraser")}
    peers["asker"] = start_in(release, "open", "asker", f"--join={release.address('eraser')}")
    release.version_on(peers, 1)
    release.give("eraser", release.rows[::2][10:])
    release.run("retrain", "--erase", "--state-dir=eraser")
    release.version_on(peers, 2)
    for name in peers:
        release.status_when(name, lambda status: status["erasure"] and not status["erasure"]["holding"])
    release.give("asker", release.rows[1::2] + release.rows[:10:2])
    release.run("retrain", "--state-dir=asker")
    release.version_on(peers, 3)
    folders = pin_and_keep(release, peers, 2)
    for name in peers:
        (release.kept / name / "checkpoint.previous").unlink()  # one of mid-run
        assert all((release.kept / name / file).exists() for file in ("request.json", "erasure.json"))
    return folders


def make_keyed(release):
    release.give("keyed", release.rows)
    flags = ["--key-file=key.txt", "--min-peers=1"]
    first = start_in(release, "keyed", "keyed", *flags)
    release.version_on(["keyed"], 1)
    stop(first)
    peers = {"keyed": release.start("keyed", *flags, "--epsilon=8")}
    release.version_on(peers, 1)
    release.run("retrain", "--state-dir=keyed")
    release.status_when("keyed", lambda status: len(status["versions"]) == 2)
    return pin_and_keep(release, peers, 1)


def make_invited(release):
    release.give("founder", release.rows[::4])
    release.give("south", release.rows[1::4])
    peers = {"founder": start_in(release, "invited", "founder", "--invite-only")}
    release.status_when("founder", bool)
    codes = {
        name: release.run("invite", name, "--expires=36500d", "--state-dir=founder").strip()
        for name in ("south", "east")
    }
    peers["south"] = release.start("south", f"--invitation={codes['south']}")
    release.version_on(peers, 1)
    release.give("south", release.rows[1::4] + release.rows[2::4])
    release.run("retrain", "--state-dir=south")
    release.version_on(peers, 2)
    folders = pin_and_keep(release, peers, 1)
    members = json.loads(release.run("members", "--json", "--state-dir=founder"))
    return folders, {
        "invitations": codes,
        "fingerprints": {one["name"]: one["fingerprint"] for one in members},
    }


def make_exports(release):
    release.give("exporter", release.rows)
    release.python("-c", MAKE_ENCODER)
    plan = [
        "--model=made-up",
        "--max-length=32",
        "--pooling=mean",
        "--wide=64",
        "--epochs=3",
        "--min-peers=1",
    ]
    peer = release.start("exporter", *plan)
    release.version_on(["exporter"], 1)
    stop(peer)
    for name, flags in EXPORTS.items():
        release.run("export", name, *flags, "--threads=1", "--state-dir=exporter")
        release.keep(name)
    (release.scratch / "exporter.csv").unlink()
    return {name: release.answers(name) for name in EXPORTS}


def make_1f7da35(release):
    invited, membership = make_invited(release)
    folders = invited | make_open(release) | make_keyed(release)
    return {"place": PLACE, "folders": folders, **membership, "exports": make_exports(release)}


def leave_no_paths(release, checkout):
    """Only files with no checksum are changed."""
    for path in filter(Path.is_file, release.kept.rglob("*")):
        if path.suffix in (".json", ".jsonl", ".md"):
            path.write_text(path.read_text().replace(str(release.scratch), PLACE))
            assert not re.search(rf"\b{re.escape(socket.gethostname())}\b", path.read_text()), path
        for word in (release.scratch, checkout, sys.prefix, f"{Path.home()}/"):
            assert str(word).encode() not in path.read_bytes(), f"{path} names {word}"


def main(commit, checkout):
    kept = RELEASED / commit
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stopping:
        release = Release(checkout, kept, Path(scratch).resolve(), stopping)
        release.run("key", "create", "key.txt")
        recorded = {"texts": TEXTS, **MAKERS[commit](release)}
        for path in release.scratch.glob("*.*"):
            shutil.copy(path, kept)
    (kept / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")
    leave_no_paths(release, checkout)


MAKERS = {"245dd94": make_245dd94, "1f7da35": make_1f7da35}

if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in MAKERS:
        sys.exit(__doc__)
    main(sys.argv[1], Path(sys.argv[2]).resolve())
