"""What a peer knows of a task file. Only a process with torch ever runs that file."""

import math
from typing import Annotated, Literal

from msgspec import Meta, Struct

from fedp2p.config.plan import Several

MAX_SCORES = 16
MAX_TENSORS = 10_000
MAX_VALUES = 2**30

ScoreName = Annotated[str, Meta(min_length=1, max_length=40)]
Better = Literal["lower", "higher"]
Sizes = Annotated[tuple[Annotated[int, Meta(ge=0, le=MAX_VALUES)], ...], Meta(max_length=16)]
# The shapes of the trained tensors by name, in the order of a model's values.
Layout = Annotated[dict[Annotated[str, Meta(max_length=300)], Sizes], Meta(max_length=MAX_TENSORS)]


def size_of(layout: Layout) -> int:
    return sum(map(math.prod, layout.values()))


class DeclaredScore(Struct, frozen=True):
    name: ScoreName
    better: Better
    of_mean: Literal["exp", "sqrt"] | None


class Declarations(Struct, frozen=True):
    """The attributes of a `TorchTask`, once they are checked."""

    scores: Annotated[tuple[DeclaredScore, ...], Meta(max_length=MAX_SCORES)]
    rate: Annotated[float, Meta(gt=0, le=10)]
    epochs: Several | None
    batch_size: Several | None
    rows_at_once: Several


class TaskOutline(Struct, frozen=True):
    declared: Declarations
    layout: Layout
    digest: str  # of those two and of the frozen tensors; members compare it as they would an encoder's
    place: str  # the file and line of `module`

    def differs_from(self, whose: str) -> str:
        return (
            f"{self.place}: module() gives other tensors here than {whose}. Names, shapes and frozen values "
            "must be the same, so check which weights it loads"
        )
