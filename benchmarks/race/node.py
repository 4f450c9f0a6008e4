"""What the race tells a node of another system, and how that node hands in its models."""

import argparse
import time
from pathlib import Path

import numpy as np


def node_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for flag in ("address", "leader", "model", "tune", "shard", "out"):
        parser.add_argument(f"--{flag}")
    for flag, kind in [("peers", int), ("rounds", int), ("rate", float)]:
        parser.add_argument(f"--{flag}", type=kind)
    return parser.parse_args()


def keep_model(folder: str, arrays: list[np.ndarray], ready_at: float | None = None) -> None:
    """The file's name says when the model was ready. It is scored after the race."""
    ready_at, partial = ready_at or time.time(), Path(folder) / "partial"
    with partial.open("wb") as file:
        np.savez(file, *arrays)
    partial.rename(Path(folder) / f"{ready_at:.2f}.npz")
