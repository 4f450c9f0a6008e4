"""Which members draw on one list of labels, as far as the labels' names tell.

Two lists are one if half of the shorter is in the longer. A member with one label could belong to any.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

Lists = tuple[bytes, ...]  # each has a bit for every label of a model; none if all are one list
MOST_COMPARED = 8  # among more lists, names alone decide
CROSSINGS = MOST_COMPARED**2  # the counts that end every validation tally


def label_lists(labels: Sequence[str], held: Sequence[Collection[str]]) -> Lists:
    """`held` is each member's, as they are spelt in `labels`."""
    lists: list[frozenset[str]] = []
    for joined in sorted({frozenset(one) for one in held if len(one) > 1}, key=_longest_first):
        while kin := [other for other in lists if are_one(joined, other)]:
            joined, lists = joined.union(*kin), [other for other in lists if other not in kin]
        lists.append(joined)
    if len(lists) < 2:
        return ()
    loose = set(labels).difference(*lists)
    return tuple(np.packbits([label in one or label in loose for label in labels]).tobytes() for one in lists)


def as_marks(lists: Lists, labels: int) -> NDArray[np.bool_]:
    """(lists, labels), with one row if all are one list."""
    if not lists:
        return np.ones((1, labels), bool)
    return np.array([np.unpackbits(np.frombuffer(one, np.uint8), count=labels) for one in lists], bool)


def list_of(lists: Lists, held: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The labels among which a member chooses that holds these. It may have joined after the run began."""
    return np.asarray(as_marks(lists, len(held))[_nearest(lists, held)].any(axis=0) | held)


def place_of(lists: Lists, held: NDArray[np.bool_]) -> int:
    return int(_nearest(lists, held)[0])


def crossings(lists: Lists, held: NDArray[np.bool_], answers: Sequence[int]) -> NDArray[np.float64]:
    """Flat. For a member's list, its rows and those of them that each other list's labels have taken.

    Only the smaller of two lists of synonyms loses many rows, so the larger one must be told.
    """
    counts = np.zeros((MOST_COMPARED, MOST_COMPARED))
    if 0 < len(lists) <= MOST_COMPARED:
        given, own = as_marks(lists, len(held))[:, list(answers)], place_of(lists, held)
        counts[own, : len(lists)] = (given & ~given[own]).sum(axis=1)
        counts[own, own] = len(answers)
    return counts.ravel()


def crossings_in(lists: Lists, total: NDArray[np.float64]) -> tuple[tuple[int, ...], ...]:
    """By the list of the rows, then by the list that took them."""
    size = len(lists) if len(lists) <= MOST_COMPARED else 0
    counts = total.reshape(MOST_COMPARED, -1)[:size, :size].clip(0, 2**30).round().astype(int)
    return tuple(map(tuple, counts.tolist()))


def are_one(one: frozenset[str], other: frozenset[str]) -> bool:
    return 2 * len(one & other) >= min(len(one), len(other))


def _nearest(lists: Lists, held: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The places of the lists that have most of these labels."""
    shared = (as_marks(lists, len(held)) & held).sum(axis=1)
    return np.flatnonzero(shared == shared.max())


def _longest_first(labels: frozenset[str]) -> tuple[int, list[str]]:
    return -len(labels), sorted(labels)
