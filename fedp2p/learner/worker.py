"""The learner itself, as plain blocking calls. `LearnerProcess` runs one in a child process."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from fedp2p.data.dataset import Dataset
from fedp2p.data.holdout import split_for_validation
from fedp2p.learner.backbone import Backbone, Parameters
from fedp2p.learner.batching import BatchLoader
from fedp2p.learner.device import choose_device
from fedp2p.learner.encoder.tokens import Positions, Tokens
from fedp2p.learner.pieces import pieces_of
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.rows import Rows
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.training import Trainer
from fedp2p.machine.resources import return_freed_memory
from fedp2p.model import Doubles, Floats, Model, Shape
from fedp2p.protocol.state.task import Task
from fedp2p.strategies.learner import Holdings, LocalResult, LocalTraining, Turn

CACHE_FORMAT = 1


class Worker(ABC):
    """`Learner` and `LearnerProcess` say what each call answers. A task's subclass has the loss."""

    backbone_type: ClassVar[type[Backbone]] = Backbone

    def __init__(
        self, task: Task, folder: Path, digest: str, settings: LearnerSettings, shared: SharedCounters
    ) -> None:
        device, cache_folder = choose_device(settings.device), _cache_folder(settings.cache_dir, digest)
        self.task = task
        self.loader = BatchLoader(shared, device)
        self.loader.tick()
        self.backbone = self.backbone_type(task.plan, folder, cache_folder, device, digest)
        self.training = self.validation = Rows([], [])
        self.given, self.given_tokens = Dataset([], []), list[Tokens]()  # all rows, as they came
        self.held_back: Positions = np.zeros(0, np.intp)  # those of them that validate
        self.test: Sequence[Tokens] = []
        self.schema: tuple[str, ...] = ()  # of this peer's rows
        self.annotates: tuple[str, ...] | None = None  # as in `Dataset`
        self._settings = settings
        self._trainer = Trainer(self.backbone, self.loader, self.loss)

    @abstractmethod
    def loss(
        self, model: Model, parameters: Parameters, features: Tensor, rows: Rows, random: torch.Generator
    ) -> Tensor:
        """Summed over a few rows, whose `features` are (rows, width)."""

    @abstractmethod
    def score(self, model: Model, sample: Turn | None = None) -> Doubles: ...

    def schema_of(self, labels: Sequence[str]) -> tuple[str, ...]:
        return ()

    def rows_for(self, model: Model, rows: Rows) -> Rows:
        """Those that may go into it."""
        return rows

    def shape(self) -> Shape:
        return self.backbone.body.shape

    def prepare(
        self,
        texts: Sequence[str],
        labels: Sequence[str],
        extra_rows: int = 0,
        annotates: tuple[str, ...] | None = None,
        groups: Sequence[str] = (),
    ) -> Holdings:
        tokens, long_rows = self.read(texts)
        labels = list(map(sys.intern, labels))  # each row's came as a string of its own
        # Of all rows, since under --epsilon a name may have no training row.
        self.schema, self.annotates = self.schema_of(labels), annotates
        settings = self._settings
        self.backbone.frozen.make_room(settings.cache_dir, settings.cache_bytes, self._pieces(tokens))
        rows = Rows(self._cached(tokens), labels)
        given = Dataset(list(texts), list(labels), extra_rows=extra_rows, groups=groups)
        sides = split_for_validation(given, private=self.task.plan.private, tick=self.loader.tick)
        self.training, self.validation = map(rows.at, sides)
        self.given, self.given_tokens, self.held_back = given, tokens, sides[1]
        return Holdings(self.shape(), self.schema, len(self.training), len(self.validation), long_rows)

    def prepare_test(self, texts: Sequence[str]) -> None:
        self.test = self._cached(self.read(texts)[0])

    def clear_cache(self) -> None:
        self.test = []
        if self._settings.cache_dir:
            held = [*self.training.tokens, *self.validation.tokens]
            self.backbone.frozen.keep_only(self._settings.cache_dir, self._pieces(held))

    def gradient(self, model: Model, turn: Turn) -> Floats:
        self.loader.begin(turn.rows)
        with self._trainer_slot():
            return self._trainer.mean_gradient(self.rows_for(model, self.training), model, turn)

    def train(self, model: Model, training: LocalTraining) -> LocalResult:
        self.loader.begin(training.turn.rows)
        with self._trainer_slot():
            return self._trainer.train_locally(self.rows_for(model, self.training), model, training)

    def read(self, texts: Sequence[str]) -> tuple[list[Tokens], int]:
        """Each text's tokens, and how many texts were too long to be read whole."""
        self.loader.begin(len(texts))
        rows, long_rows = [], 0
        for text in texts:
            tokens, was_cut = self.backbone.reader.read(text)
            rows.append(tokens)
            long_rows += was_cut
            self.loader.tick()
        return rows, long_rows

    def _pieces(self, rows: Sequence[Tokens]) -> list[Tokens]:
        return pieces_of(rows, self.backbone.max_tokens)

    def _cached(self, tokens: list[Tokens]) -> list[Tokens]:
        return_freed_memory()  # what an earlier run has left, as all the weights are mapped next
        _ = self.backbone.standardizer  # computed now, so that no later call needs the frozen layers
        with self.backbone.quickest_frozen_work():
            self.backbone.pretrained.release_pages()  # the pass may use a narrower copy of the weights
            for _positions, batch in self.loader.batches(tokens):
                self.backbone.frozen.refresh()  # another peer on this host may have the same texts
                self.backbone.pretrained_vectors(batch)
        self.backbone.pretrained.release_pages()  # the frozen layers have done their work
        return tokens

    def _trainer_slot(self) -> AbstractContextManager[None]:
        folder = self._settings.trainer_slots if self.task.plan.tune == "full" else None
        return self.loader.trainer_slot(folder, self._settings.trainers)


def worker_for(
    task: Task, folder: Path, digest: str, settings: LearnerSettings, shared: SharedCounters
) -> Worker:
    worker: Worker = resolve_name(task.worker)(task, folder, digest, settings, shared)
    return worker


def _cache_folder(cache_dir: Path | None, digest: str) -> Path | None:
    if cache_dir is None:
        return None
    folder = cache_dir / f"{digest}-{CACHE_FORMAT}"
    try:
        cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError:  # such as a full disk: slower, but the same results
        return None
    return folder
