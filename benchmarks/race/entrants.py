"""Each system, as processes on the hosts of a private LAN that leave a model behind now and then."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.quality import fedp2p_json
from fedp2p.algorithms.metrics import metrics_of
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.machine.resources import cores
from fedp2p.storage.checkpoint import NEWEST, read_checkpoint
from fedp2p.testbed.lan import address_of

HERE = Path(__file__).parent
ENVIRONMENTS = HERE.parent / ".venvs"
PORT = 7000
QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "RAY_USAGE_STATS_ENABLED": "0", "HF_HUB_OFFLINE": "1"}

Scores = dict[str, float]


@dataclass(frozen=True)
class Course:
    model: str
    shards: list[Path]
    folder: Path


class Fedp2p:
    """With the flags that a user would give, and an empty cache."""

    def __init__(self, course: Course) -> None:
        self._course = course
        self._models: dict[float, Path] = {}
        self._seen = 0
        self._served_round: int | None = None

    def commands(self) -> list[list[str]]:
        course = self._course
        flags = [f"--model={course.model}", f"--min-peers={len(course.shards)}"]
        return [
            [sys.executable, "-m", "fedp2p", "peer", f"--data={shard}", f"--state-dir={state}", *flags]
            for shard in course.shards
            for state in [course.folder / shard.stem]
        ]

    def finished(self) -> bool:
        """Also keeps each checkpoint of the first peer that serves a new model."""
        newest = self._course.folder / self._course.shards[0].stem / NEWEST
        with suppress(FileNotFoundError):
            if newest.stat().st_mtime_ns != self._seen:
                kept = self._course.folder / f"kept{len(self._models)}" / NEWEST
                kept.parent.mkdir(exist_ok=True)
                kept.unlink(missing_ok=True)
                kept.hardlink_to(newest)
                return self._note(kept)
        return False

    def models(self) -> dict[float, Path]:
        return self._models

    def score(self, model: Path, test: Path) -> Scores:
        metrics = fedp2p_json("evaluate", "--data", test, "--state-dir", model)
        return {name: metrics[name] for name in ("accuracy", "macro_f1")}

    def _note(self, kept: Path) -> bool:
        checkpoint, self._seen = read_checkpoint(kept), kept.stat().st_mtime_ns
        assert checkpoint is not None
        state = checkpoint.state
        served_round = state.progress.served_metrics.round if state.progress.served_metrics else 1
        if state.served and served_round != self._served_round:
            self._models[self._seen / 1e9], self._served_round = kept.parent, served_round
        return state.done


@dataclass(frozen=True)
class Rival:
    course: Course
    system: str
    tune: str
    rounds: int
    rate: float

    def commands(self) -> list[list[str]]:
        """Flower's server has the host after the clients'."""
        course = self.course
        shards = [
            *(plain_rows(shard, course.folder) for shard in course.shards),
            *([""] if self.system == "flower" else []),
        ]
        threads = max(1, cores() // len(course.shards))
        start = ["env", f"OMP_NUM_THREADS={threads}", *(f"{name}={value}" for name, value in QUIET.items())]
        start += [f"PYTHONPATH={HERE.parents[1]}", str(python_of(self.system))]
        start += ["-m", f"benchmarks.race.{self.system}_node", f"--leader={address_of(len(shards))}:{PORT}"]
        start += [f"--model={course.model}", f"--tune={self.tune}", f"--rate={self.rate}"]
        start += [f"--peers={len(course.shards)}", f"--rounds={self.rounds}", f"--out={course.folder}"]
        return [
            [*start, f"--address={address_of(host)}:{PORT}", f"--shard={shard}"]
            for host, shard in enumerate(shards, start=1)
        ]

    def finished(self) -> bool:
        return len(self.models()) >= self.rounds

    def models(self) -> dict[float, Path]:
        return {float(path.stem): path for path in self.course.folder.glob("*.npz")}

    def score(self, model: Path, test: Path) -> Scores:
        rows = plain_rows(test, self.course.folder)
        return ask_trainer(self.system, "predict", self.course.model, self.tune, model, rows)


def plain_rows(file: Path, folder: Path) -> Path:
    """The very texts that fedp2p reads from a file, as JSON."""
    dataset, copy = read_dataset([file], Reading()), folder / f"{file.stem}.json"
    rows = [{"text": text, "label": label} for text, label in zip(dataset.texts, dataset.labels, strict=True)]
    copy.write_text(json.dumps(rows))
    return copy


def ask_trainer(system: str, *words: object) -> Scores:
    """The last word is the file that it is scored on."""
    command = [python_of(system), "-m", "benchmarks.race.trainer", *map(str, words)]
    answer = subprocess.run(command, env=os.environ | QUIET, capture_output=True, text=True)
    assert answer.returncode == 0, answer.stderr
    truth = [row["label"] for row in json.loads(Path(str(words[-1])).read_bytes())]
    metrics = metrics_of(np.array(json.loads(answer.stdout)), ("0", "1"), truth, 0)
    return {"accuracy": metrics.accuracy, "macro_f1": metrics.macro_f1, "loss": metrics.loss}


def python_of(system: str) -> Path:
    return ENVIRONMENTS / system / "bin" / "python"


def install(system: str) -> None:
    subprocess.run([sys.executable, "-m", "venv", ENVIRONMENTS / system], check=True)
    subprocess.run([python_of(system), "-m", "pip", "install", "-qr", HERE / f"{system}.txt"], check=True)
