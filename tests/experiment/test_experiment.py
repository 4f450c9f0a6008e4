"""Whole experiments, with a tiny model on the built-in sample."""

import csv
import hashlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from fedp2p.data.dataset import SAMPLE_TEST, SAMPLE_TRAIN
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import Failure
from fedp2p.experiment.pools import RayPool
from tests.harness.federation import TINY_MODEL, children_of
from tests.harness.lan import address_of, beside_lan, can_make_hosts

QUICK = Path(__file__).parents[2] / "examples" / "quick.toml"
SMALL = f'data = "sample"\nbaselines = []\n[grid]\nmodel = "{TINY_MODEL}"\nepochs = 1\n'
MARKUP = "<script>alert(1)</script>"
FAILING = f"""
import os
from fedp2p.strategy import Strategy

class Failing(Strategy):
    def apply(self, *_):
        print("a plug-in may print")
        if self.plan.seed:
            os._exit(9)
        raise RuntimeError("={MARKUP}")
"""


def command(file, out, *flags):
    return [sys.executable, "-m", "fedp2p", "experiment", str(file), f"--out={out}", *flags]


def experiment(file, out, *flags, status=0):
    ended = subprocess.run(command(file, out, *flags), capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (status, f"{out / 'report.html'}\n"), ended.stderr
    assert "Traceback" not in ended.stderr
    return ended.stderr


def sheet(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def written(folder, content):
    (folder / "study.toml").write_text(content)
    return folder / "study.toml"


def heed_ctrl_c():
    """A shell has its background jobs ignore it, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_the_quick_example_is_interrupted_resumes_and_reports(tmp_path):
    with subprocess.Popen(
        command(QUICK, tmp_path), stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c
    ) as first:
        next(line for line in first.stderr if "[1 of 8]" in line)
        children = children_of(first.pid)
        first.send_signal(signal.SIGINT)
        assert "Traceback" not in first.stderr.read()
    assert first.returncode == 130 and not psutil.wait_procs(children, timeout=10)[1]
    done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cells/*.json")}
    assert 0 < len(done) < 8 and not (tmp_path / "report.html").exists()

    assert f"8 cells, of which {len(done)} are done already" in experiment(QUICK, tmp_path)
    assert {path: path.stat().st_mtime_ns for path in done} == done
    rows = sheet(tmp_path / "summary.csv")
    assert [row["kind"] for row in rows] == ["federation"] * 4 + ["pooled", "alone", "alone", "majority"]
    assert all(float(row["macro_f1"]) > 0.6 for row in rows[:5])
    assert [float(row["accuracy"]) for row in rows[5:]] == pytest.approx([1 / 3] * 3)
    served = [float(row["served_round"]) for row in rows[:4]]
    assert served[1] == served[3] == 1 < max(served)  # local epochs fail on one-class peers
    page = (tmp_path / "report.html").read_text()
    assert page.count("data:image/svg+xml") == 4 and "Confusion" in page and "label mix" in page
    assert page.count("solved head served") == served.count(1) + (float(rows[4]["served_round"]) == 1)
    assert hashlib.sha256(SAMPLE_TRAIN.read_bytes()).hexdigest() in page and "torch " in page
    texts = read_dataset([SAMPLE_TRAIN, SAMPLE_TEST], Reading()).texts
    stored = "".join(path.read_text() for path in tmp_path.glob("cells/*.json"))
    assert not any(text in page or text in stored for text in texts)


def test_cells_that_fail_or_die_are_marked_and_the_rest_go_on(tmp_path):
    (tmp_path / "failing.py").write_text(FAILING)
    file = written(tmp_path, f"title = '{MARKUP}'\n{SMALL}seed = [0, 1]\nstrategy = ['failing.py', 'sync']")
    assert "2 of 4 cells failed" in experiment(file, tmp_path, status=1)
    errors = [row["error"] for row in sheet(tmp_path / "cells.csv")]
    assert MARKUP in errors[0] and "failing.py:10" in errors[0] and "status 9" in errors[1]
    assert errors[2:] == ["", ""]
    failing, sound = sheet(tmp_path / "summary.csv")
    assert (failing["failed"], failing["accuracy"], sound["seeds"]) == ("2", "", "2")
    assert float(sound["validation_loss_sd"]) > 0
    page = (tmp_path / "report.html").read_text()
    assert "raised RuntimeError: =&lt;script&gt;" in page and "<script" not in page


def test_both_runners_train_on_extra_rows_and_validate_on_none(tmp_path):
    extra = [f"I was billed twice for order {number},money" for number in range(70)]
    (tmp_path / "extra.csv").write_text("\n".join(["text,label", *extra]))
    label = min(read_dataset([SAMPLE_TRAIN], Reading()).labels)
    more = f"[augmentations.more]\nfile = 'extra.csv'\nlabel-map = {{ money = '{label}' }}"
    results, grid = [], f"{SMALL}peers = 2\nstart = 'zero'\n"  # as a solved head has secret noise
    for runner, augmentation in [("simulator", "none"), ("simulator", "more"), ("processes", "more")]:
        content = f"runner = '{runner}'\n{grid}augmentation = '{augmentation}'\n{more}"
        experiment(written(tmp_path, content), tmp_path / f"{runner}-{augmentation}")
        (stored,) = tmp_path.glob(f"{runner}-{augmentation}/cells/*.json")
        results.append(json.loads(stored.read_text()))
    plain, simulated, real = results
    assert plain["validation"]["rows"] == simulated["validation"]["rows"] == real["validation"]["rows"]
    assert plain["curve"][-1]["round"] < simulated["curve"][-1]["round"] == real["curve"][-1]["round"]
    assert real["validation"]["loss"] == pytest.approx(simulated["validation"]["loss"], abs=0.01)


def run_on_a_ray_cluster(file, out):
    with tempfile.TemporaryDirectory() as folder:  # Ray's sockets need a short path
        start = [Path(sys.executable).with_name("ray"), "start", "--head", "--include-dashboard=false"]
        start += [f"--node-ip-address={address_of(254)}", f"--temp-dir={folder}", "--disable-usage-stats"]
        subprocess.run([*start, "--num-cpus=2", "--object-store-memory=100000000"], check=True)
        experiment(file, out, f"--ray={address_of(254)}:6379")
        logs = Path(folder).glob("session_*/logs/worker-*")
        assert any("_on_ray_worker" in log.read_text() for log in logs), "no worker had a task"


def test_a_ray_cluster_gets_the_results_of_a_plain_run(tmp_path, pytestconfig):
    """The cluster lives on a private LAN, and ends with it."""
    if "CI" not in os.environ and not can_make_hosts():
        pytest.skip("network namespaces need root and iproute2")
    file = written(tmp_path, SMALL + "mode = 'gossip'\nstrategy = ['sync', 'average']")
    experiment(file, tmp_path / "plain")
    on_lan = beside_lan(
        1, sys.executable, "-m", "tests.experiment.test_experiment", str(file), str(tmp_path / "ray")
    )
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    inside = subprocess.run(
        on_lan, cwd=pytestconfig.rootpath, env=os.environ | token, capture_output=True, text=True
    )
    assert inside.returncode == 0, inside.stderr
    plain, ray = (
        [row | {"seconds": ""} for row in sheet(tmp_path / out / "cells.csv")] for out in ("plain", "ray")
    )
    assert ray == plain and len({row["model_hash"] for row in ray}) == 2


def test_a_ray_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as unused, pytest.raises(Failure, match=r"can't use the Ray cluster .*refused"):
        unused.bind(("127.0.0.1", 0))
        RayPool(f"127.0.0.1:{unused.getsockname()[1]}", None)


if __name__ == "__main__":
    run_on_a_ray_cluster(*map(Path, sys.argv[1:]))
