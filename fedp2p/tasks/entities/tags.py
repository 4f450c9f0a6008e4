"""Tags by number: 0 is outside every entity, then each kind has one that begins it and one that goes on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedp2p.tasks.entities.spans import Span

Numbers = NDArray[np.intp]
OUTSIDE = 0


def tag_count(kinds: int) -> int:
    return 1 + 2 * kinds


def tag_names(kinds: Sequence[str]) -> list[str]:
    return ["O", *(f"{place}-{kind}" for kind in kinds for place in "BI")]


def touched(parts: Numbers, spans: Numbers | Sequence[tuple[int, int]]) -> tuple[Numbers, Numbers]:
    """For each span, the first of a text's parts that it touches, and the one after the last."""
    starts, ends = np.asarray(spans, np.intp).reshape(-1, 2).T
    return np.searchsorted(parts[:, 1], starts, "right"), np.searchsorted(parts[:, 0], ends)


def tags_of(spans: Sequence[Span], offsets: Numbers, places: dict[str, int]) -> Numbers:
    """For parts of a text, as (parts, 2). A span takes all that it touches, if `places` has its kind."""
    tags = np.zeros(len(offsets), np.intp)
    backwards = spans[::-1]  # of two in one part, the first has it
    firsts, afters = touched(offsets, [one[:2] for one in backwards])
    for (_, _, kind), first, after in zip(backwards, firsts, afters, strict=True):
        if kind in places and first < after:
            tags[first:after] = 2 + 2 * places[kind]
            tags[first] -= 1
    return tags


def runs_of(tags: Numbers) -> list[tuple[int, int, int]]:
    """The first part, the one after the last, and the kind of each entity. Any tag may begin one."""
    kinds = (tags - 1) // 2
    edges = np.flatnonzero((tags % 2 == 1) | (np.diff(kinds, prepend=-2) != 0))
    bounds = zip(edges.tolist(), [*edges[1:].tolist(), len(tags)], strict=False)
    return [(first, after, int(kinds[first])) for first, after in bounds if tags[first] != OUTSIDE]


def passing_for_outside(annotated: Sequence[bool]) -> NDArray[np.bool_]:
    """The tags that an unmarked word may have, where only some kinds were looked for."""
    return np.array([True, *np.repeat(~np.array(annotated, bool), 2)])
