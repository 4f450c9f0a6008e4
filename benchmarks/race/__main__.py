"""Races fedp2p, Flower and p2pfl in turn, on a private LAN of an otherwise idle machine. Needs root.

    python -m benchmarks.race DATA_DIR [ENTRANT...]

DATA_DIR holds depression-train.csv and depression-test.csv. Flower and p2pfl are installed into
benchmarks/.venvs first. It takes over an hour on two cores.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.gauges import PeakMemory, interface_megabytes
from benchmarks.race.entrants import Course, Fedp2p, Rival, ask_trainer, install, plain_rows
from benchmarks.records import measured
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.learner.encoder import pretrained
from fedp2p.testbed.federation import scratch_folder, shards_of
from fedp2p.testbed.lan import beside_lan, inside, require_private_lan

TARGET_MACRO_F1 = 0.76
# Name: system, tuning, rounds of one local epoch.
RIVALS = {
    "flower-lora": ("flower", "lora", 3),
    "flower-full": ("flower", "full", 2),
    "p2pfl-full": ("p2pfl", "full", 2),
}
RATES = {"full": [3e-5, 6e-5, 1.2e-4], "lora": [3e-4, 1e-3, 3e-3]}
POLL_S = 0.5
PATIENCE_S = 3600.0


def best_rate(train: Path, model: str, tune: str, peers: int) -> float:
    """By validation loss, after one client's first round. Both files are cut from the training file."""

    def trial(rate: float) -> dict[str, float]:
        with scratch_folder() as folder:
            own, other, *_ = shards_of(train, peers, folder)
            validation = shards_of(other, 2, folder / "halves")[0]
            files = [plain_rows(file, file.parent) for file in (own, validation)]
            return ask_trainer("flower", "try", model, tune, rate, *files)

    return min(
        RATES[tune],
        key=lambda rate: measured("race", f"rate {model} {tune} {rate}", partial(trial, rate))["loss"],
    )


def run(entrant: Fedp2p | Rival, folder: Path, test: Path) -> dict[str, Any]:
    commands, memory = entrant.commands(), PeakMemory()
    hosts = range(1, len(commands) + 1)
    moved_before, began = [interface_megabytes(host) for host in hosts], time.time()
    with ExitStack() as running:
        processes = []
        for host, command in zip(hosts, commands, strict=True):
            log = running.enter_context((folder / f"h{host}.log").open("wb"))
            on_host = inside(host, *command)
            processes.append(
                running.enter_context(subprocess.Popen(on_host, stdout=log, stderr=log, cwd=folder))
            )
            running.callback(processes[-1].kill)
        while not entrant.finished():
            assert not any(process.poll() for process in processes), f"a node failed; see {folder}"
            assert time.time() - began < PATIENCE_S, f"it never ended; see {folder}"
            memory.sample(process.pid for process in processes)
            time.sleep(POLL_S)
        seconds = time.time() - began
    return {
        "seconds": seconds,
        "megabytes_moved": [interface_megabytes(host) - moved_before[host - 1] for host in hosts],
        "peak_megabytes": memory.megabytes,
        "curve": _scored(entrant, began, test),
    }


def _scored(entrant: Fedp2p | Rival, began: float, test: Path) -> list[dict[str, float]]:
    """Each model until one reaches the target, and the last."""
    models, curve = sorted(entrant.models().items()), []
    for ready_at, model in models:
        if model == models[-1][1] or all(point["macro_f1"] < TARGET_MACRO_F1 for point in curve):
            curve.append({"seconds": ready_at - began, **entrant.score(model, test)})
    return curve


def race(name: str, split: str, arguments: argparse.Namespace) -> dict[str, Any]:
    train, test = (arguments.data.resolve() / f"depression-{part}.csv" for part in ("train", "test"))
    with scratch_folder() as folder:
        course = Course(arguments.model, shards_of(train, arguments.peers, folder, split), folder)
        if name == "fedp2p":
            return run(Fedp2p(course), folder, test)
        system, tune, rounds = RIVALS[name]
        rate = vars(arguments)[f"{tune}_rate"] or best_rate(train, arguments.model, tune, arguments.peers)
        return run(Rival(course, system, tune, rounds, rate), folder, test) | {"rate": rate}


def described(result: dict[str, Any]) -> str:
    curve = result["curve"]
    reached = next((point for point in curve if point["macro_f1"] >= TARGET_MACRO_F1), None)
    best = max(point["macro_f1"] for point in curve)
    return "; ".join(
        [
            f"target in {reached['seconds']:.0f} s" if reached else f"no target, at best {100 * best:.1f}",
            f"{100 * curve[-1]['accuracy']:.1f} / {100 * curve[-1]['macro_f1']:.1f} "
            f"after {result['seconds']:.0f} s",
            "MB moved " + ", ".join(f"{moved:.0f}" for moved in result["megabytes_moved"]),
            "MB of memory " + ", ".join(f"{peak:.0f}" for peak in result["peak_megabytes"]),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("entrants", nargs="*", default=["fedp2p", *RIVALS])
    parser.add_argument("--splits", nargs="+", default=["iid", "one-class"])
    parser.add_argument("--peers", type=int, default=3, help="five full trainers need over 24 GB")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    for tune in RATES:
        parser.add_argument(f"--{tune}-rate", type=float, help="skips the search for the best")
    parser.add_argument("--on-lan", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    hosts = arguments.peers + 1
    if not arguments.on_lan:
        pretrained.locate(arguments.model)  # downloads it
        for system in ("flower", "p2pfl") if set(arguments.entrants) & set(RIVALS) else ():
            install(system)
        command = beside_lan(hosts, sys.executable, "-m", "benchmarks.race", *sys.argv[1:], "--on-lan")
        os.execvp(command[0], command)
    require_private_lan(hosts)
    for split in arguments.splits:
        for name in arguments.entrants:
            key = f"{name} {split} {arguments.peers} {arguments.model}"
            result = measured("race", key, partial(race, name, split, arguments))
            print(f"{name}, {split}: {described(result)}", flush=True)


if __name__ == "__main__":
    main()
