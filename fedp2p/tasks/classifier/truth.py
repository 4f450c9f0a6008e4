"""Some rows' tags, and which of the tags that a row lacks are known not to apply."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fedp2p.data.spelling import as_spelt_in

Marks = NDArray[np.bool_]
BLOCK_CELLS = 2**20  # in memory at once


@dataclass(frozen=True, eq=False)
class Truth:
    labels: tuple[str, ...]
    tags: Sequence[Sequence[str]]  # of each row; any that `labels` lacks is passed over
    annotated: Sequence[bool]  # for each label, whether these rows would have it wherever it applies

    def __len__(self) -> int:
        return len(self.tags)

    @cached_property
    def places(self) -> dict[str, int]:
        """Of the rows' own tags among the labels, where they may be spelt differently."""
        places = {label: place for place, label in enumerate(self.labels)}
        spelt = as_spelt_in(self.labels, chain.from_iterable(self.tags))
        return {tag: places[label] for tag, label in spelt.items()}

    def blocks(self) -> list[slice]:
        rows = BLOCK_CELLS // len(self.labels)
        return [slice(start, start + rows) for start in range(0, len(self), rows)]

    def answers(self, block: slice = slice(None)) -> NDArray[np.intp]:
        """For rows of one label each, its place."""
        return np.array([self.places[label] for (label,) in self.tags[block]], np.intp)

    def marks(self, block: slice = slice(None)) -> tuple[Marks, Marks]:
        """Both are (rows, labels): where a row has a tag, and where it is known either way."""
        rows = self.tags[block]
        present = np.zeros((len(rows), len(self.labels)), bool)
        for marks, tags in zip(present, rows, strict=True):
            marks[[self.places[tag] for tag in tags if tag in self.places]] = True
        return present, present | np.array(self.annotated, bool)
