"""Which members draw on one list of labels, as far as the labels' names tell.

Two lists are one if half of the shorter is in the longer. A member with one label could belong to any.
"""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

Lists = tuple[bytes, ...]  # each has a bit for every label of a model; none if all are one list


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
    marks = as_marks(lists, len(held))
    shared = (marks & held).sum(axis=1)
    return np.asarray(marks[shared == shared.max()].any(axis=0) | held)


def are_one(one: frozenset[str], other: frozenset[str]) -> bool:
    return 2 * len(one & other) >= min(len(one), len(other))


def _longest_first(labels: frozenset[str]) -> tuple[int, list[str]]:
    return -len(labels), sorted(labels)
