"""Test scores of whole federations of real peers.

    python -m benchmarks.quality DATA_DIR [CASE...]

DATA_DIR holds TASK-train.csv and TASK-test.csv for depression, emotion, banking and german-news.
Cases share one feature cache, so their seconds are no measure of speed.
"""

import csv
import json
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path
from random import Random
from statistics import mean
from typing import Any

from benchmarks.records import OUT, case_parser, measured

ONE_CLASS = "--peers 10 --split one-class"
SKEWED = "--peers 5 --split dirichlet --alpha 0.1"
MPNET = "--model sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "--peers 3 --tune head --model sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MADE_UP = "pairs"
MISTYPED, MISTYPED_TASK_LABELS = "mistyped-", 8
OPENINGS = ("I saw a", "There was a", "We fed a", "Someone lost a", "They drew a")
ANIMALS = """ant bat bear bee camel cat cow crab crow deer dog duck eagle eel fox frog goat goose horse lion
mole monkey mouse otter owl panda parrot pig rabbit rat seal shark sheep snail snake spider swan tiger whale
wolf"""
CITIES = """Accra Athens Baghdad Bangkok Beijing Berlin Bogota Boston Brussels Budapest Cairo Chicago Dakar
Delhi Denver Dhaka Dubai Dublin Geneva Hanoi Havana Helsinki Istanbul Jakarta Kabul Lagos Lima Lisbon London
Madrid Manila Miami Moscow Mumbai Nairobi Oslo Ottawa Paris Prague Quito Riga Rome Santiago Seoul Sydney
Tehran Tokyo Tunis Vienna Warsaw"""
# Name: task, flags of `fedp2p demo`, seeds.
CASES = {
    "banking": ("banking", SKEWED, 3),
    "banking-pooled": ("banking", "--peers 1", 3),
    "banking-head": ("banking", f"{SKEWED} --tune head", 3),
    "banking-mpnet": ("banking", f"{SKEWED} {MPNET}", 1),
    "banking-mpnet-head": ("banking", f"{SKEWED} {MPNET} --tune head", 1),
    "banking-minilm-head": (
        "banking",
        f"{SKEWED} --model sentence-transformers/all-MiniLM-L6-v2 --tune head",
        1,
    ),
    "banking-epsilon-1": ("banking", f"{SKEWED} --epsilon 1", 3),
    "banking-epsilon-3": ("banking", f"{SKEWED} --epsilon 3", 3),
    "banking-epsilon-8": ("banking", f"{SKEWED} --epsilon 8", 3),
    "depression": ("depression", ONE_CLASS, 3),
    "depression-pooled": ("depression", "--peers 1", 3),
    "depression-epsilon-3": ("depression", f"{ONE_CLASS} --epsilon 3", 3),
    "emotion": ("emotion", "--peers 4 --split one-class", 3),
    "many-labels": (MADE_UP, "--peers 3", 1),
    **{
        f"{MISTYPED}{rows}{name}": (f"{MISTYPED}{rows}", f"--peers 1 {flags}", 1)
        for name, flags in (("-head", "--tune head"), ("", ""))
        for rows in (0, 1, 3, 6)
    },
    "german-cut": ("german-news", MULTILINGUAL, 1),
    "german-pieces": ("german-news", f"{MULTILINGUAL} --pieces 4", 1),
}


def fedp2p_json(*words: object) -> Any:
    command = [sys.executable, "-m", "fedp2p", *map(str, words), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def write_pairs(folder: Path) -> Path:
    """A made-up task of 2,000 labels: which two of 90 words a short text holds."""
    random = Random(0)
    for part, rows_each in (("train", 5), ("test", 1)):
        with (folder / f"{MADE_UP}-{part}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["text", "label"])
            for animal, city in product(ANIMALS.split(), CITIES.split()):
                for _ in range(rows_each):
                    text = f"{random.choice(OPENINGS)} {animal} in {city} at {random.randrange(1, 13)}"
                    writer.writerow([text, f"{animal} {city}"])
    return folder


def write_mistyped(data: Path, folder: Path, task: str) -> Path:
    """Banking77's first few labels. Some training rows' labels lack a letter, each a different one."""
    parts = {}
    for part in ("train", "test"):
        with (data / f"banking-{part}.csv").open(newline="", encoding="utf-8") as file:
            parts[part] = list(csv.DictReader(file))
    labels = list(dict.fromkeys(row["label"] for row in parts["train"]))[:MISTYPED_TASK_LABELS]
    parts = {part: [row for row in rows if row["label"] in labels] for part, rows in parts.items()}
    for place, row in enumerate(Random(0).sample(parts["train"], int(task.removeprefix(MISTYPED)))):
        letter = [at for at, char in enumerate(row["label"]) if char.isalpha()][place]
        row["label"] = row["label"][:letter] + row["label"][letter + 1 :]
    for part, rows in parts.items():
        with (folder / f"{task}-{part}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([("text", "label"), *((row["text"], row["label"]) for row in rows)])
    return folder


def run_case(data: Path, name: str, seed: int) -> dict[str, Any]:
    task, flags, _ = CASES[name]
    data = write_pairs(OUT) if task == MADE_UP else data
    data = write_mistyped(data, OUT, task) if task.startswith(MISTYPED) else data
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


def results(data: Path, name: str, most_seeds: int) -> list[dict[str, Any]]:
    seeds = range(min(most_seeds, CASES[name][2]))
    return [measured("quality", f"{name} {seed}", partial(run_case, data, name, seed)) for seed in seeds]


def main() -> None:
    parser = case_parser(__doc__, CASES)
    parser.add_argument("--seeds", type=int, default=3, help="at most")
    arguments = parser.parse_args()
    for name in arguments.cases:
        runs = results(arguments.data, name, arguments.seeds)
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
