"""What the race tells a process of another system, and how that process hands in its models."""

import json
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

KEPT_EVERY_S = 10  # rounds can be far shorter than scoring is
FINAL_RATE_SHARE = 0.1


@dataclass(frozen=True)
class Orders:
    """The process's one argument, as JSON. Each file of rows is a list of [text, label's number]."""

    encoder: str  # a folder
    max_tokens: int
    labels: int
    target: float
    limit_s: float
    rounds: int  # at most; for SetFit, steps
    began: float  # when the clock started
    out: str = ""  # the folder for models
    shards: list[str] = field(default_factory=list)
    test: str = ""  # for tuning, the validation rows
    host: int = 0  # counted from 0; it holds the shard of that number
    addresses: list[str] = field(default_factory=list)  # the last is the server's or the leader's
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return time.time() - self.began

    def progress(self, rounds_done: int) -> float:
        return max(self.seconds / self.limit_s, rounds_done / self.rounds)


def given_orders() -> Orders:
    return Orders(**json.loads(sys.argv[1]))


def read_rows(file: str) -> tuple[list[str], list[int]]:
    rows = json.loads(Path(file).read_bytes())
    return [text for text, _ in rows], [label for _, label in rows]


def rate_share(progress: float) -> float:
    """Level for half of the run and then falling, so that the model at the limit has settled."""
    return min(1.0, max(FINAL_RATE_SHARE, 2 * (1 - progress)))


def keep_model(orders: Orders, weights: list[np.ndarray], round_number: int, seconds: float) -> None:
    """The last model of every few seconds stays, to be scored after the race."""
    partial = Path(orders.out) / "partial"
    with partial.open("wb") as file:
        np.savez(file, *weights, round=round_number, seconds=seconds)
    partial.rename(partial.with_name(f"{int(seconds // KEPT_EVERY_S):05}.npz"))


def kept_models(orders: Orders) -> list[tuple[list[np.ndarray], int, float]]:
    """The weights, round and seconds of each, oldest first."""
    models = []
    for path in sorted(Path(orders.out).glob("*.npz")):
        with np.load(path) as arrays:
            weights = [array for name, array in arrays.items() if name.startswith("arr_")]
            models.append((weights, int(arrays["round"]), float(arrays["seconds"])))
    return models
