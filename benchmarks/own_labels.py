"""What members with label lists of their own are served, beside training alone.

    python -m benchmarks.own_labels DATA_DIR [CASE...]

Members with the real learner run the real protocol in the simulator, and then fit their heads as a peer
does. DATA_DIR has own-labels/north.csv, south.csv and east.csv with a -test.csv for each, and the training
and test files of banking, depression and emotion.
"""

from functools import partial
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any

import numpy as np

from benchmarks.records import OUT, case_parser, measured
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.daemon.planning.completion import new_plan
from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import Split, partition
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.experiment.simulation.real import RealLearner
from fedp2p.experiment.simulation.world import Simulation
from fedp2p.leaks.figures import found_at
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.worker import worker_for
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier.scores.metrics import Scoresheet
from fedp2p.tasks.own.records import Company

THREE = ("north", "south", "east")
MEMBERS = {"three": THREE, "four": (*THREE, "emotion"), **{name: (name,) for name in THREE}}
SPLITS = {"banking": Split(5, "dirichlet", 0.1), "depression": Split(10, "one-class")}
PARTS = {"banking-parts": 3, "emotion-parts": 2}  # members, who have no label in common
CASES = [f"{name}{tuning}" for name in (*MEMBERS, *SPLITS, *PARTS) for tuning in ("-head", "")]
EMOTION_ROWS = 1000


def by_label(rows: Dataset, members: int, seed: int) -> list[Dataset]:
    labels = Random(seed).sample(sorted(set(rows.labels)), len(set(rows.labels)))
    hands = [np.isin(rows.labels, labels[first::members]) for first in range(members)]
    return [rows.select(np.flatnonzero(hand).tolist()) for hand in hands]


def rows_of(data: Path, case: str, seed: int) -> dict[str, tuple[Dataset, Dataset]]:
    """Each member's own rows and test rows."""

    def read(*names: str) -> tuple[Dataset, ...]:
        return tuple(read_dataset([data / f"{name}.csv"], Reading()) for name in names)

    if case not in MEMBERS:
        task = case.removesuffix("-parts")
        rows, test = read(f"{task}-train", f"{task}-test")
        shards = partition(rows, SPLITS[case], seed) if case in SPLITS else by_label(rows, PARTS[case], seed)
        return {f"peer{number}": (shard, test) for number, shard in enumerate(shards, 1)}
    found = {name: read(f"own-labels/{name}", f"own-labels/{name}-test") for name in THREE}
    found["emotion"] = tuple(one.select(range(EMOTION_ROWS)) for one in read("emotion-train", "emotion-test"))
    return {name: found[name] for name in MEMBERS[case]}


def trained(members: dict[str, tuple[Dataset, Dataset]], flags: dict[str, Any]) -> tuple[Simulation, list]:
    folder = pretrained.locate(DEFAULT_MODEL)
    world, workers = Simulation(new_plan(flags, folder), flags["seed"], len(members)), []
    for name, (rows, _) in members.items():
        settings, digest = LearnerSettings(OUT / "cache"), pretrained.digest(folder)
        worker = worker_for(built_in_task(world.plan), folder, digest, settings, SharedCounters())
        world.add_host(RealLearner(worker, worker.prepare(rows.texts, rows.labels), Random(0))).name = name
        world.shape = worker.shape()
        workers.append(worker)

    async def finish() -> None:
        for host in world.hosts:
            host.start()
        await world.until(lambda: world.settled, 1e5)

    run_in_virtual_time(finish())
    return world, workers


def found_by_scores(worker: Any, model: Any, inside: Dataset, outside: Dataset) -> float:
    """The share of a member's rows that the shared model's scores give away, at 5% false alarms.

    The reader tries a text's best score, and its best among the labels of that member alone.
    """
    scores = [worker.predict(model, rows.texts) for rows in (inside, outside)]
    own = np.isin(model.labels, list(inside.label_counts()))
    tries = [np.ones_like(own), *([own] if own.any() else [])]
    return max(found_at(*(one[:, labels].max(axis=1) for one in scores), 0.05) for labels in tries)


def run_case(data: Path, case: str, seed: int) -> dict[str, Any]:
    members = rows_of(data, case.removesuffix("-head"), seed)
    world, workers = trained(members, {"seed": seed, "tune": "head" if case.endswith("-head") else "lora"})
    results = {}
    for host, worker, (rows, test) in zip(world.hosts, workers, members.values(), strict=True):
        shared = host.state.served
        heads = worker.fit_own(shared, Company.of(host.state, host.node.me, host.node.live_members), False)
        served = heads.heads[heads.auto].on(shared) if heads.auto != "shared" else shared
        worker.prepare_test(test.texts)
        sheet = Scoresheet.of(served.labels, test.labels)
        sheet.add(worker.predict_test(served))
        scores, gain = sheet.metrics(0), heads.comparisons[heads.auto].gain
        results[host.name] = {
            "answers": heads.auto,
            "labels": len(served.labels),
            "accuracy": scores.accuracy,
            "macro-F1": scores.macro_f1,
            "majority": scores.majority_accuracy,
            "calibration error": scores.calibration_error,
            "stated gain": gain.shared - gain.alone,
            "margin": gain.margin,
        } | ({"found": found_by_scores(worker, shared, rows, test)} if host.name == "east" else {})
    return results


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for case in arguments.cases:
        runs = [
            measured("own-labels", f"{case} {seed}", partial(run_case, arguments.data, case, seed))
            for seed in range(arguments.seeds)
        ]
        for name, first in runs[0].items():
            served = "/".join(f"{run[name]['labels']} {run[name]['answers']}" for run in runs)
            figures = [f"{key} {mean(run[name][key] for run in runs):.1%}" for key in list(first)[2:]]
            print(f"{case}, {name}: {served} labels, {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
