"""What a learner is told about its machine."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LearnerSettings:
    cache_dir: Path | None = None  # None keeps the cache in a nameless temporary file
    device: str | None = None  # None takes a GPU if there is one
    threads: int | None = None
    trainer_slots: Path | None = None  # a folder of locks, shared by the peers on one host
    trainers: int = 1  # how many of them may train every weight at once
    cache_bytes: int = 10**10
