"""Slips in a task file that raise no error, and would give a wrong model."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from fedp2p.model import Doubles
from fedp2p.task import TorchTask

OTHER_NAMES = {
    "rate": ("lr", "learning_rate"),
    "epochs": ("epoch", "num_epochs", "n_epochs"),
    "batch_size": ("batchsize", "batch"),
    "scores": ("score", "metrics"),
    "group": ("groups",),
}
FEWEST_ROWS, MOST_COLUMNS = 20, 1024
SCALED_BY_FILE = (
    "some numbers in the rows have a mean of exactly 0 and a spread of exactly 1. If each member scales by "
    "its own file, one number means different things, and the model will be wrong: scale by agreed constants"
)


def misnamed(kind: type) -> str:
    """An attribute that nothing reads, though its name is close to one that the class leaves out."""
    for name, others in OTHER_NAMES.items():
        if getattr(kind, name) is getattr(TorchTask, name) and name not in vars(kind):
            for other in filter(lambda one: hasattr(kind, one), others):
                return f"has {other}, which fedp2p does not read: name it {name}"
    return ""


class Moments:
    """Of each number in rows of one shape."""

    def __init__(self) -> None:
        self._sums: Doubles | None = None
        self._rows, self._are_alike = 0, True

    def add(self, row: object) -> None:
        if not self._are_alike:
            return
        numbers = np.concatenate([[], *_numbers(row)])[:MOST_COLUMNS]
        self._sums = np.zeros((3, len(numbers))) if self._sums is None else self._sums
        self._are_alike = len(numbers) == self._sums.shape[1]
        if self._are_alike:
            with np.errstate(all="ignore"):
                self._sums += [numbers, numbers**2, np.abs(numbers)]
            self._rows += 1

    @property
    def are_standardized(self) -> bool:
        """A column of as many -1 as +1 is not."""
        if self._sums is None or not self._are_alike or self._rows < FEWEST_ROWS:
            return False
        mean, squares, size = self._sums / self._rows
        gaps = np.abs([squares - 1, squares - (self._rows - 1) / self._rows]).min(axis=0)
        return bool(((np.abs(mean) < 1e-5) & (gaps < 1e-4) & (size < 0.999)).any())


def _numbers(part: object) -> Iterator[Doubles]:
    if isinstance(part, Tensor) and part.is_floating_point():
        yield part.detach().to_dense().flatten()[:MOST_COLUMNS].double().cpu().numpy()
    elif isinstance(part, float | np.floating | np.ndarray) and np.asarray(part).dtype.kind == "f":
        yield np.ravel(part)[:MOST_COLUMNS].astype(np.float64)
    elif isinstance(part, tuple | list | dict):
        inner: Sequence[object] = list(part.values()) if isinstance(part, dict) else part
        for one in inner[:MOST_COLUMNS]:
            yield from _numbers(one)
