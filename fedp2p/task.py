"""The public Python API: all that your own task needs. See docs/how-to/train-your-own-model.md."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Literal, TypeVar

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

__all__ = ["Score", "TorchTask"]

ModuleT = TypeVar("ModuleT", bound="Module")
RowT = TypeVar("RowT")


@dataclass(frozen=True)
class Score:
    """The mean, over all members, of the values that `TorchTask.measure` gives under this name."""

    name: str
    better: Literal["lower", "higher"]
    of_mean: Literal["exp", "sqrt"] | None = None  # as for a perplexity, or a root mean square


class TorchTask(ABC, Generic[ModuleT, RowT]):
    """A file for `--task` defines one subclass, which is made with no arguments."""

    scores: Sequence[Score] = ()  # the first chooses the model to serve; with none, the loss does
    # These three give way to the flags of the same names.
    rate: float = 1e-3
    epochs: int | None = None
    batch_size: int | None = None
    rows_at_once: int = 32  # the most in one call of `loss` or `measure`, which bounds memory

    @abstractmethod
    def module(self) -> ModuleT:
        """Parameters that require gradients are trained. All its other tensors must be the same everywhere.

        It is called before the other methods, so it may also set up what those need, such as a tokenizer.
        """

    @abstractmethod
    def rows(self, path: Path) -> Iterable[RowT]:
        """Those in a file or folder that was given to `--data` or `--test`.

        A row is made of tensors, arrays, numbers, text, bytes and paths, in plain tuples, lists and dicts.
        """

    @abstractmethod
    def loss(self, module: ModuleT, rows: list[RowT]) -> Tensor:
        """One value for each row, or their mean."""

    def measure(self, module: ModuleT, rows: list[RowT]) -> Mapping[str, Tensor]:
        """For each of `scores`, one value for each row, token or whatever else the score is a mean over.

        The module is in eval mode, with no gradients. An entry named "loss" spares a call of `loss`.
        """
        return {}

    def group(self, row: RowT) -> str:
        """Rows of one group, such as a patient, all train or all validate. "" is no group."""
        return ""
