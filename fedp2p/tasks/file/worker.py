"""The learner of a task file. It answers the calls of a `Worker`, with no encoder and no text."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from fedp2p.config.plug_in import PlugIn
from fedp2p.data.dataset import Dataset
from fedp2p.errors import BadInput
from fedp2p.learner.batching import BatchLoader
from fedp2p.learner.device import choose_device
from fedp2p.learner.encoder.tokens import Positions
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.rows import turn_positions
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.training import local_steps, seed_of
from fedp2p.model import Doubles, Floats, Model, Shape
from fedp2p.strategies.learner import Holdings, LocalResult, LocalTraining, Turn
from fedp2p.tasks.file.learner import split_rows
from fedp2p.tasks.file.model import ModuleWeights
from fedp2p.tasks.file.outline import TaskOutline, size_of
from fedp2p.tasks.file.program import TaskProgram, seed_all
from fedp2p.tasks.file.shards import PackedRows

TRIAL_ROWS = 4


class FileWorker:
    model_type = ModuleWeights

    def __init__(self, file: PlugIn, seed: int, settings: LearnerSettings, shared: SharedCounters) -> None:
        device = choose_device(settings.device)
        self._loader = BatchLoader(shared, device)
        self._loader.tick()
        self.program = TaskProgram(file, seed, device)
        self._initial = self.program.values()
        self._training: Sequence[str] = []
        self._validation: Sequence[str] = []
        self._test: Sequence[str] = []
        self._failed: tuple[str, str] | None = None  # a model's hash, and the fault

    def outline(self) -> TaskOutline:
        return self.program.outline

    def shape(self) -> Shape:
        return Shape(size_of(self.outline().layout), 1)

    def read(self, paths: list[Path]) -> PackedRows:
        """A few rows are tried, so that most faults show before the peer joins anyone. So are all that
        validate, as one that fails there would fail at every scoring."""
        read = self.program.read(paths)
        self.program.mean_gradient(read.rows[:TRIAL_ROWS], self._loader.tick)
        held_back = _at(read.rows, split_rows(read.as_dataset())[1])
        self.program.tally([*read.rows[:TRIAL_ROWS], *held_back], self._loader.tick)
        return read

    def prepare(
        self,
        texts: Sequence[str],
        labels: Sequence[str],
        extra_rows: int = 0,
        annotates: tuple[str, ...] | None = None,
        groups: Sequence[str] = (),
    ) -> Holdings:
        sides = split_rows(Dataset(list(texts), list(labels), groups=groups))
        self._training, self._validation = (_at(texts, side) for side in sides)
        self._failed = None
        return Holdings(self.shape(), (), len(self._training), len(self._validation))

    def prepare_test(self, texts: Sequence[str]) -> None:
        self._test = texts

    def clear_cache(self) -> None:
        self._test = []

    def initial_values(self) -> Floats:
        return self._initial.cpu().numpy()

    def gradient(self, model: Model, turn: Turn) -> Floats:
        with self._working_on(model, turn.rows) as values:
            gradient_of = self._gradients(values, turn)
            return gradient_of(turn_positions(turn, len(self._training))).cpu().numpy()

    def train(self, model: Model, training: LocalTraining) -> LocalResult:
        with self._working_on(model, training.turn.rows) as values:
            mean = local_steps(values, self._gradients(values, training.turn), len(self._training), training)
            return LocalResult(values.sub_(self._absolute(model)).cpu().numpy(), mean)

    def score(self, model: Model, sample: Turn | None = None) -> Doubles:
        rows = self._validation
        rows = _at(rows, turn_positions(sample, len(rows))) if sample else rows
        with self._working_on(model, len(rows)) as values:
            self.program.take(values)
            return self.program.tally(rows, self._loader.tick)

    def score_test(self, model: Model) -> Doubles:
        self._loader.begin(len(self._test))
        self.program.take(self._absolute(model))
        return self.program.tally(self._test, self._loader.tick)

    def _gradients(self, values: Tensor, turn: Turn) -> Callable[[Positions], Tensor]:
        def gradient_of(positions: Positions) -> Tensor:
            self.program.take(values)
            return self.program.mean_gradient(_at(self._training, positions), self._loader.tick)

        seed_all(seed_of(turn))  # for dropout
        return gradient_of

    def _absolute(self, model: Model) -> Tensor:
        """Before the members have agreed on initial values, only a trial asks for this."""
        device, initial = self.program.device, ModuleWeights.of(model).initial
        start = torch.tensor(initial, device=device) if initial.size else self._initial
        return start + torch.tensor(model.values, device=device)

    @contextmanager
    def _working_on(self, model: Model, rows: int) -> Iterator[Tensor]:
        """A fault stands until the model or the rows change. Otherwise a peer's trial, on a few other rows,
        would clear it each time, and a run that needs this peer would neither go on nor fail."""
        if self._failed and self._failed[0] == model.hash:
            raise BadInput(self._failed[1])
        self._loader.begin(rows)
        try:
            yield self._absolute(model)
        except BadInput as error:
            self._failed = model.hash, str(error)
            raise


def _at(rows: Sequence[str], positions: Positions) -> list[str]:
    return [rows[position] for position in positions]
