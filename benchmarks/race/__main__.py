"""Races systems in turn to 92% accuracy on skewed Banking77, on an otherwise idle machine. Needs root.

    python -m benchmarks.race.tuning DATA_DIR
    python -m benchmarks.race DATA_DIR [fedp2p] [flower] [p2pfl] [setfit]

The first command picks the setting of Flower and p2pfl; without it, Flower takes the best one so far. Both
install the other systems if need be, and then run on a private LAN. Models stay in benchmarks/out/race, and
are scored after the race.
"""

import hashlib
import shutil
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.gauges import PeakMemory, interface_megabytes
from benchmarks.race.course import MOST_ROUNDS, TARGET_ACCURACY, Course, course_parser
from benchmarks.race.entrants import Curve, Entrant, entrant_of
from benchmarks.records import OUT, measured
from tests.harness.federation import scratch_folder
from tests.harness.lan import inside

ENTRANTS = ("fedp2p", "flower", "p2pfl", "setfit")
POLL_S = 0.5


def run(entrant: Entrant, out: Path, peers: int) -> dict[str, Any]:
    shutil.rmtree(out, ignore_errors=True)  # what an interrupted run left
    out.mkdir(parents=True)
    moved_before, memory = {host: interface_megabytes(host) for host in range(1, peers + 2)}, PeakMemory()
    with scratch_folder() as folder, ExitStack() as running:
        commands, began, processes = entrant.commands(folder, out), time.time(), {}
        for host, command in enumerate(commands, start=1):
            log = running.enter_context((out / f"h{host}.log").open("wb"))
            process = subprocess.Popen(inside(host, *command), stdout=log, stderr=log, cwd=folder)
            processes[host] = running.enter_context(process)
            running.callback(process.kill)
        while not entrant.finished(out, began, time.time() - began):
            statuses = [process.poll() for process in processes.values()]
            assert not any(statuses), f"a node failed; see the logs in {out}"
            if None not in statuses:
                break
            memory.sample(process.pid for process in processes.values())
            time.sleep(POLL_S)
        return {
            "seconds": time.time() - began,
            "megabytes_moved": [interface_megabytes(host) - moved_before[host] for host in processes],
            "peak_megabytes": memory.megabytes,
        }


def verdict(curve: Curve, spent_s: float) -> str:
    if reached := next((point for point in curve if point["accuracy"] >= TARGET_ACCURACY), None):
        return f"{TARGET_ACCURACY:.0%} after {reached['seconds']:.0f} s"
    best = f"at best {max(point['accuracy'] for point in curve):.1%}" if curve else "no model"
    return f"short of {TARGET_ACCURACY:.0%} after {spent_s:.0f} s, with {best}"


def race(name: str, entrant: Entrant, course: Course) -> None:
    given = course.arguments
    key = f"{name}, {entrant.setting}; {course.name}, seed {given.seed}; {given.limit:g} s, {given.rounds}"
    out = OUT / "race" / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:8]}"
    result = measured("race", key, partial(run, entrant, out, given.peers))
    curve = measured("race", f"curve of {key}", partial(entrant.curve, out))
    spent_s = curve[-1]["seconds"] if name == "setfit" else result["seconds"]  # it scores as it goes
    print(f"{name} ({entrant.setting}): {verdict(curve, spent_s)}")
    for point in curve:
        print(f"  {point['seconds']:6.1f} s, round {point['round']}: {point['accuracy']:.2%}")
    moved, peaks = (
        ", ".join(f"{one:.0f}" for one in result[of]) for of in ("megabytes_moved", "peak_megabytes")
    )
    print(f"  In {spent_s:.0f} s, its hosts moved {moved} MB, and held at most {peaks} MB.", flush=True)


def main() -> None:
    parser = course_parser(__doc__, limit_s=600)
    parser.add_argument("entrants", nargs="*", default=ENTRANTS)
    parser.add_argument("--rounds", type=int, default=MOST_ROUNDS, help="the others' most rounds or steps")
    parser.add_argument("--setfit-loss", choices=["supcon", "cosine"], default="supcon")
    parser.add_argument("--setfit-rate", type=float, default=1e-4)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.entrants) - set(ENTRANTS):
        parser.error(f"{min(unknown)} is none of {', '.join(ENTRANTS)}")
    course = Course(arguments)
    course.enter_private_lan("benchmarks.race", [name for name in arguments.entrants if name != "fedp2p"])
    entrants = {name: entrant_of(name, course) for name in arguments.entrants}
    for name, entrant in entrants.items():
        race(name, entrant, course)


if __name__ == "__main__":
    main()
