"""Which of a member's rows its own head is fitted on, and in which folds."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from fedp2p.data.dataset import Dataset, split_tags
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.near_copies import Indexes, clusters
from fedp2p.privacy.cover import FEWEST_ROWS_OF_A_NAME

VALIDATION = 0  # the fold of those rows
FOLDS = 6  # of the others
ENOUGH_ROWS = 100  # of validation, that need no other fold
MOST_CROSSED = 1500  # rows that are dealt into folds all the same
MOST_VALIDATION_ROWS = 2000


def chosen_rows(
    rows: Dataset, validation: Indexes, most: int, tick: Callable[[], None]
) -> tuple[Indexes, Indexes]:
    """About `most` beside the validation rows, with a few of every label. Then each one's fold, or -1."""
    order = np.argsort(np.fromiter(map(text_hash, rows.texts), np.uint64), kind="stable")
    own = order < len(order) - rows.extra_rows  # the others are fitted on last, and never scored
    order = np.concatenate([order[own], order[~own]])
    held = order[np.isin(order, validation)][:MOST_VALIDATION_ROWS]
    taken, counts = [], Counter[str]()
    for place, row in enumerate(order[~np.isin(order, validation)].tolist()):
        if place < most or any(counts[tag] < FEWEST_ROWS_OF_A_NAME for tag in split_tags(rows.labels[row])):
            taken.append(row)
            counts.update(split_tags(rows.labels[row]))
    folds = np.full(len(taken), -1)
    scored = [row for row in taken if row < len(order) - rows.extra_rows]
    if scored and (len(held) < ENOUGH_ROWS or len(taken) <= MOST_CROSSED):
        folds[: len(scored)] = 1 + _dealt(rows.select(scored), tick)
    return np.append(held, taken).astype(np.intp), np.append(np.full(len(held), VALIDATION), folds)


def _dealt(rows: Dataset, tick: Callable[[], None]) -> Indexes:
    """Label by label, so that each fold leaves most rows of each. Near-copies and groups stay together."""
    groups = rows.groups or [""] * len(rows.texts)
    keys = np.array(
        [text_hash(group or text) for group, text in zip(groups, rows.texts, strict=True)], np.uint64
    )
    cluster = clusters(rows.texts, np.unique(keys, return_inverse=True)[1], tick)
    _, first, places = np.unique(cluster, return_index=True, return_inverse=True)
    by_label = np.argsort([rows.labels[row] for row in first], kind="stable")
    return np.asarray(np.argsort(by_label)[places] % FOLDS)
