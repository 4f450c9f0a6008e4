"""Test scores of whole federations of real peers.

    python -m benchmarks.quality DATA_DIR [CASE...]

DATA_DIR holds depression-train.csv, depression-test.csv, emotion-train.csv and emotion-test.csv.
Cases share one feature cache, so their seconds are no measure of speed.
"""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from benchmarks.records import OUT, case_parser, measured

ONE_CLASS = "--peers 10 --split one-class"
# Name: task, flags of `fedp2p demo`, seeds.
CASES = {
    "one-class": ("depression", ONE_CLASS, 3),
    "pooled": ("depression", "--peers 1", 3),
    "gossip-one-class": ("depression", f"{ONE_CLASS} --mode gossip", 3),
    "gossip-dirichlet": ("depression", "--peers 5 --split dirichlet --mode gossip", 1),
    "gossip-average": ("depression", f"{ONE_CLASS} --mode gossip --strategy average", 1),
    "emotion-one-class": ("emotion", "--peers 5 --split one-class", 1),
    "emotion-pooled": ("emotion", "--peers 1", 1),
    "emotion-head": ("emotion", "--peers 5 --split one-class --tune head", 1),
    "emotion-gossip": ("emotion", "--peers 5 --split one-class --mode gossip", 1),
    "fedavg": ("depression", "--peers 5 --strategy fedavg", 1),
    "8-bit": ("depression", f"{ONE_CLASS} --bits 8", 1),
    "epsilon-1": ("depression", "--peers 10 --epsilon 1", 1),
    "epsilon-3": ("depression", "--peers 10 --epsilon 3", 1),
    "epsilon-8": ("depression", "--peers 10 --epsilon 8", 1),
    "robust-one-class": ("depression", f"{ONE_CLASS} --robust trimmed", 1),
    "bert": ("depression", "--peers 3 --epochs 1 --model google-bert/bert-base-uncased", 1),
    "roberta": ("depression", "--peers 3 --epochs 1 --model FacebookAI/roberta-base", 1),
    "full": ("depression", "--peers 3 --epochs 1 --tune full", 1),
}


def fedp2p_json(*words: object) -> Any:
    command = [sys.executable, "-m", "fedp2p", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def run_case(data: Path, name: str, seed: int) -> dict[str, Any]:
    task, flags, _ = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        places = ["--data", data / f"{task}-train.csv", "--out", folder, "--cache-dir", OUT / "cache"]
        demo = fedp2p_json("demo", *places, "--seed", seed, *flags.split())
        test = fedp2p_json("evaluate", "--data", data / f"{task}-test.csv", "--state-dir", f"{folder}/peer1")
    peers = demo["peers"]
    moved = sorted(peer["traffic"]["sent_bytes"] + peer["traffic"]["received_bytes"] for peer in peers)
    return {
        **{
            score: test[score] for score in ("accuracy", "macro_f1", "majority_accuracy", "majority_macro_f1")
        },
        "validation": peers[0]["history"],
        "served_round": peers[0]["metrics"] and peers[0]["metrics"]["round"],
        "rounds": peers[0]["round"],
        "hashes": len({peer["model_hash"] for peer in peers}),
        "aggregators": sorted({str(peer["aggregator"]) for peer in peers}),
        "epsilon": peers[0]["privacy"]["epsilon"],
        "median_megabytes": moved[(len(moved) - 1) // 2] / 1e6,
        "most_megabytes": moved[-1] / 1e6,
        "seconds": demo["seconds"],
    }


def results(data: Path, name: str) -> list[dict[str, Any]]:
    seeds = range(CASES[name][2])
    return [measured("quality", f"{name} {seed}", partial(run_case, data, name, seed)) for seed in seeds]


def main() -> None:
    arguments = case_parser(__doc__, CASES).parse_args()
    for name in arguments.cases:
        runs = results(arguments.data, name)
        accuracy, f1 = (100 * mean(run[score] for run in runs) for score in ("accuracy", "macro_f1"))
        each = ", ".join(f"{100 * run['accuracy']:.1f} / {100 * run['macro_f1']:.1f}" for run in runs)
        first = runs[0]
        print(
            f"{name}: {accuracy:.1f} / {f1:.1f} (seeds: {each}; "
            f"majority {100 * first['majority_accuracy']:.1f} / "
            f"{100 * first['majority_macro_f1']:.1f}), {max(run['hashes'] for run in runs)} hash, "
            f"{first['median_megabytes']:.0f} MB a peer, {first['most_megabytes']:.0f} MB the busiest",
            flush=True,
        )


if __name__ == "__main__":
    main()
