"""Gossip beside aggregate mode, with real peers: scores, time and traffic.

    python -m benchmarks.modes DATA_DIR [CASE...] [--modes MODE...] [--seeds N]

The clock runs from the first round to the last peer's end, so start-up and the feature cache don't count.
"""

import sys
import time
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.quality import fedp2p_json
from benchmarks.records import OUT, case_parser, measured
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from tests.harness.federation import WHOLE_RUN_S, Federation, agree_on_the_end, scratch_folder, until

MODES = ["aggregate", "gossip"]
SLOWED = [sys.executable, "-m", "benchmarks.slowed_peer"]
# Name: task, split, whether the last peer is slow, seeds.
CASES = {
    "one-class": ("depression", Split(10, "one-class"), False, 3),
    "dirichlet": ("depression", Split(10, "dirichlet", 0.3), False, 3),
    "banking": ("banking", Split(10, "dirichlet", 0.1), False, 3),
    "slow": ("depression", Split(10, "one-class"), True, 3),
    "twenty": ("depression", Split(20, "one-class"), False, 1),
}


def run_case(data: Path, name: str, mode: str, seed: int) -> dict[str, Any]:
    task, split, has_slow_peer, _ = CASES[name]
    rows = read_dataset([data / f"{task}-train.csv"], Reading())
    flags = [f"--mode={mode}", f"--seed={seed}", f"--min-peers={split.peers}", "--threads=1"]
    with scratch_folder() as folder:
        federation = Federation(folder, *flags, f"--cache-dir={OUT / 'cache'}")
        try:
            for number, shard in enumerate(write_shards(partition(rows, split, seed), folder), start=1):
                launcher = SLOWED if has_slow_peer and number == split.peers else ()
                federation.start(f"peer{number}", f"--data={shard}", launcher=launcher)
            peers = federation.running
            until(peers[:1], lambda seen: seen[0].state == "training", "the start", WHOLE_RUN_S, 0.5)
            began = time.monotonic()
            until(peers[:1], lambda seen: seen[0].state == "done", "the end", WHOLE_RUN_S, 0.5)
            statuses = until(peers, agree_on_the_end, "one model")
            seconds = time.monotonic() - began
        finally:
            federation.close()
        test = fedp2p_json("evaluate", "--data", data / f"{task}-test.csv", "--state-dir", folder / "peer1")
    moved = [(one.traffic.sent_bytes + one.traffic.received_bytes) / 1e6 for one in statuses]
    return {
        "accuracy": 100 * test["accuracy"],
        "macro-F1": 100 * test["macro_f1"],
        "seconds": seconds,
        "median MB": median(moved),
        "busiest MB": max(moved),
        "hidden among": min(one.privacy.hidden_among for one in statuses),
        "masked": all(one.privacy.masked for one in statuses),
        "warnings": sorted({warning for one in statuses for warning in one.warnings}),
    }


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--modes", nargs="+", default=MODES, choices=MODES)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.cases:
        for mode in arguments.modes:
            runs = [
                measured(
                    "modes", f"{name} {mode} {seed}", partial(run_case, arguments.data, name, mode, seed)
                )
                for seed in range(min(arguments.seeds, CASES[name][3]))
            ]
            means = (f"{key} {mean(run[key] for run in runs):.1f}" for key in runs[0] if key != "warnings")
            warnings = [warning for run in runs for warning in run["warnings"]]
            print(f"{name}, {mode}:", ", ".join(means), *warnings, flush=True)


if __name__ == "__main__":
    main()
