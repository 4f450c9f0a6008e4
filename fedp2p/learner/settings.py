"""What a learner is told about its machine, and about a model that it exports."""

from dataclasses import dataclass
from pathlib import Path

from fedp2p.tasks.classifier.scores.metrics import Metrics


@dataclass(frozen=True)
class LearnerSettings:
    cache_dir: Path | None = None  # None keeps the cache in a nameless temporary file
    device: str | None = None  # None takes a GPU if there is one
    threads: int | None = None
    trainer_slots: Path | None = None  # a folder of locks, shared by the peers on one host
    trainers: int = 1  # how many of them may train every weight at once
    cache_bytes: int = 10**10


@dataclass(frozen=True)
class ModelCard:
    base_model: str
    federation: str
    metrics: Metrics | None = None
    guarantee: str = ""  # of the model's privacy
    statement: tuple[str, ...] = ()  # of the exporting peer's
    version: str = ""
    round: int = 0
    members: tuple[str, ...] = ()
    epsilon: float | None = None  # spent on the rows of this version, over all versions so far
    text_columns: tuple[str, ...] = ()
