"""What a task must say so that its head can be solved and scored. Its sums and its worker ask this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Protocol

from fedp2p.model import Doubles, Floats, Shape
from fedp2p.protocol.state.task import Task
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.truth import Truth

BLOCK_ROWS = 1024  # rows whose features are worked on at once
FeatureBlocks = Iterable[tuple[slice, Floats]]  # some rows' places in a `Truth`, and their features


class Tally(Protocol):
    """What members count of a model's raw outputs, and the scores and calibration that its sum gives."""

    @property
    def size(self) -> int: ...

    def count(self, truth: Truth, outputs_for: Callable[[slice], Floats]) -> Doubles: ...

    def rows_in(self, term: Doubles) -> float:
        """The most rows that a term speaks for. Infinite if no rows could give it."""

    def read(self, total: Doubles, round_number: int) -> tuple[Metrics, Calibration] | None:
        """None if the sum covers no row."""


class NoisyTally(Protocol):
    """Under `--epsilon`. Its `size` is that of what is sent."""

    @property
    def size(self) -> int: ...

    def count(self, truth: Truth, outputs_for: Callable[[slice], Floats]) -> Doubles: ...

    def for_noise(self, counts: Doubles) -> tuple[Doubles, Doubles]:
        """What is sent of the counts, and units in which one row moves that by at most 1 in L2."""

    def read(self, total: Doubles, round_number: int, noise: float) -> tuple[Metrics, Calibration] | None:
        """`noise` is the sum's deviation, in its units. None if no rows show."""


class SolvedHead(Task, ABC):
    @staticmethod
    def of(task: Task) -> "SolvedHead":
        assert isinstance(task, SolvedHead)
        return task

    @abstractmethod
    def blank(self, shape: Shape, schema: tuple[str, ...], seed: int) -> Classifier:
        """`seed` picks its random features, so that two versions' sums of those can't be compared."""

    @abstractmethod
    def statistics_size(self, width: int, labels: int) -> int: ...

    @abstractmethod
    def statistics(self, truth: Truth, blocks: FeatureBlocks, width: int, weights: Doubles) -> Doubles:
        """They begin with `ridge.statistics` of its `classes`."""

    @abstractmethod
    def classes(self, labels: int) -> int:
        """Each row is in exactly one."""

    @abstractmethod
    def label_sums(self, moments: Doubles, width: int, labels: int) -> tuple[Doubles, Doubles]:
        """Each label's rows and their summed features, from the statistics less their Gram matrix."""

    @abstractmethod
    def solve(self, model: Classifier, statistics: Doubles, wide: int, estimated: bool = False) -> Classifier:
        """Raises `ValueError` if the sums are unusable."""

    @abstractmethod
    def tally(self, labels: tuple[str, ...]) -> Tally: ...

    @abstractmethod
    def noisy_tally(self, labels: tuple[str, ...]) -> NoisyTally: ...
