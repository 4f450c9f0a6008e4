"""Each system, as processes on the hosts of a private LAN that leave a model behind now and then."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np

from benchmarks.quality import fedp2p_json
from benchmarks.race.course import Course
from benchmarks.race.rivals.settings import BEST_SO_FAR, Setting, best, finished_trials
from benchmarks.records import measured
from fedp2p.config.plan import DEFAULT_MODEL, Plan
from fedp2p.data.partition import write_shards
from fedp2p.machine.resources import cores
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
from tests.harness.federation import scratch_folder
from tests.harness.lan import address_of

PORT = 7000
P2PFL_FEWEST_STEPS = 20  # each of its rounds waits for a vote and for gossip

Curve = list[dict[str, float]]  # each model's seconds, round and test accuracy, oldest first


class Entrant(Protocol):
    setting: str  # in words

    def commands(self, folder: Path, out: Path) -> list[list[str]]:
        """One for each host. The clock starts when this returns. Models go to `out`."""

    def finished(self, out: Path, began: float, seconds: float) -> bool: ...

    def curve(self, out: Path) -> Curve: ...


class Fedp2p:
    """With the flags that a user would give, and an empty cache. Like its rivals, it admits anyone."""

    setting = "default flags"

    def __init__(self, course: Course) -> None:
        self._course = course
        self._newest = Path()
        self._saved_at = 0.0
        self._served = ""

    def commands(self, folder: Path, out: Path) -> list[list[str]]:
        given, shards = self._course.arguments, write_shards(self._course.shards(self._course.train), folder)
        self._newest = folder / shards[0].stem / NEWEST
        start = [sys.executable, "-m", "fedp2p", "peer", "--open", f"--min-peers={given.peers}"]
        start += [] if given.model == DEFAULT_MODEL else [f"--model={given.model}"]
        return [[*start, f"--data={shard}", f"--state-dir={folder / shard.stem}"] for shard in shards]

    def finished(self, out: Path, began: float, seconds: float) -> bool:
        """Also keeps each checkpoint of the first peer that serves a new model."""
        with suppress(FileNotFoundError), self._newest.open("rb") as file:
            if (saved_at := os.fstat(file.fileno()).st_mtime) != self._saved_at:
                self._saved_at, copy = saved_at, out / "copy"
                copy.write_bytes(file.read())
                state = read_checkpoint(copy).state
                if state.served and state.served.hash != self._served:
                    self._served, kept = state.served.hash, out / f"{saved_at - began:09.2f}"
                    kept.mkdir()
                    copy.rename(kept / NEWEST)
                if state.done:
                    return True
        return seconds >= self._course.arguments.limit

    def curve(self, out: Path) -> Curve:
        kept = sorted(checkpoint.parent for checkpoint in out.glob(f"*/{NEWEST}"))
        if kept:
            self._compare(read_checkpoint(kept[0] / NEWEST).provenance.plan)
        return [measured("race", f"score {out.name} {one.name}", partial(self._point, one)) for one in kept]

    def _point(self, kept: Path) -> dict[str, float]:
        metrics = fedp2p_json("evaluate", "--data", self._course.test_file, "--state-dir", kept)
        return {"seconds": float(kept.name), "round": metrics["round"], "accuracy": metrics["accuracy"]}

    def _compare(self, plan: Plan) -> None:
        given = self._course.arguments
        theirs = {"pooling": "mean", "max_length": given.max_tokens, "prompt": given.prompt}
        for name, value in theirs.items():
            if (own := getattr(plan, name)) != value:
                print(f"Not like for like: fedp2p's {name} is {own!r}, and the others' is {value!r}.")


class FederatedLora:
    """Flower or p2pfl. Flower's server has the host after the clients'."""

    def __init__(self, course: Course, system: str, setting: Setting) -> None:
        self.setting = str(setting)
        self._course = course
        self._environment = course.environment(system)
        self._settings = asdict(setting)

    def commands(self, folder: Path, out: Path) -> list[list[str]]:
        course, system, peers = self._course, self._environment.system, self._course.arguments.peers
        addresses = [f"{address_of(host + 1)}:{PORT}" for host in range(peers + (system == "flower"))]
        shards, rest = course.shards(course.train), {"out": str(out), "settings": self._settings}
        orders = course.orders(folder, shards, course.test, addresses=addresses, **rest)
        return [
            self._environment.command(f"{system}_node", replace(orders, host=host), max(1, cores() // peers))
            for host in range(len(addresses))
        ]

    def finished(self, out: Path, began: float, seconds: float) -> bool:
        if newest := max(out.glob("*.npz"), default=None):
            with np.load(newest) as model:
                if model["round"] >= self._course.arguments.rounds:
                    return True
        return seconds >= self._course.arguments.limit

    def curve(self, out: Path) -> Curve:
        with scratch_folder() as folder:
            orders = self._course.orders(folder, [], self._course.test, out=str(out))
            return json.loads(subprocess.check_output(self._environment.command("scoring", orders, cores())))


class SetFit:
    """One process with every row and every core. It keeps its own clock, and ends by itself."""

    def __init__(self, course: Course) -> None:
        self._course = course
        self._settings = {"loss": course.arguments.setfit_loss, "rate": course.arguments.setfit_rate}
        self.setting = "pooled rows, {loss} loss, rate {rate:g}".format_map(self._settings)

    def commands(self, folder: Path, out: Path) -> list[list[str]]:
        course = self._course
        orders = course.orders(folder, [course.train], course.test, out=str(out), settings=self._settings)
        return [course.environment("setfit").command("setfit_node", orders, cores())]

    def finished(self, out: Path, began: float, seconds: float) -> bool:
        return False

    def curve(self, out: Path) -> Curve:
        return json.loads((out / "curve.json").read_bytes())


def entrant_of(name: str, course: Course) -> Entrant:
    if name in ("fedp2p", "setfit"):
        return (Fedp2p if name == "fedp2p" else SetFit)(course)
    trials = finished_trials(course.name)
    if name == "p2pfl":
        trials = {setting: accuracy for setting, accuracy in trials.items() if setting.strategy == "FedAvg"}
    if name == "flower" and not trials and course.arguments.model == DEFAULT_MODEL:
        return FederatedLora(course, name, BEST_SO_FAR)
    if not trials:
        sys.exit(f"{name} has no setting yet: run `python -m benchmarks.race.tuning` with the same flags")
    setting = best(trials)
    if name == "p2pfl":
        setting = replace(setting, local_steps=max(setting.local_steps, P2PFL_FEWEST_STEPS))
    return FederatedLora(course, name, setting)
