"""The time and memory of `fedp2p suggest` as its file grows, with a stand-in that scores in no time.

    python -m benchmarks.suggest.scale

A real model adds its own memory, and its time for each scored text. Each case runs in a process of its own.
"""

import csv
import os
import resource
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from benchmarks.records import measured
from fedp2p.cli.main import run_command
from fedp2p.export.manifest import About
from fedp2p.serving.predictor import Predictor

CASES = ((1_000_000, ()), (100_000, ()), (100_000, ("--sample=all",)), (20_000, ("--sample=all",)))
LABELS = tuple(f"label {number}" for number in range(77))


def write_texts(path: Path, count: int) -> None:
    random = Random(0)
    words = ["".join(random.choices("abcdefghiklmnoprstuvw", k=random.randint(2, 8))) for _ in range(20_000)]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text"])
        writer.writerows((number, " ".join(random.choices(words, k=12))) for number in range(count))


def suggest_from(path: Path, flags: Sequence[str]) -> dict[str, float]:
    random, counts = np.random.default_rng(0), []

    def probabilities(texts: Sequence[str]) -> np.ndarray:
        counts.append(len(texts))
        odds = random.random((len(texts), len(LABELS)), np.float32) ** 16
        return odds / odds.sum(axis=1, keepdims=True)

    model = Predictor(About(version="1-abcdef", labels=LABELS), probabilities)
    source = SimpleNamespace(folder=path.parent, predictor=lambda: model)
    stand_in = patch("fedp2p.cli.suggest.source_from", return_value=source)
    with stand_in, Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        run_command(["suggest", f"--data={path}", *flags])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return {"scored": sum(counts), "cpu_s": round(time.process_time(), 1), "peak_mb": round(megabytes)}


def measure(rows: int, flags: Sequence[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
        write_texts(path := Path(folder) / "texts.csv", rows)
        return pool.submit(suggest_from, path, flags).result()


def main() -> None:
    for rows, flags in CASES:
        key = " ".join([f"{rows:,} rows", *flags])
        print(key, measured("suggest-scale", key, partial(measure, rows, flags)), flush=True)


if __name__ == "__main__":
    main()
