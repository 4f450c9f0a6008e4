"""Which of a member's rows are held back for validation. Nothing else decides that.

A unit is the rows with one value in the group column, or else the copies of one text. Units that hold
near-copies form a cluster, and the lowest hash in a cluster chooses its side. So the order of the rows
doesn't matter, and a new row moves few others.
"""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from fedp2p.data.dataset import Dataset, split_tags
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.near_copies import Indexes, clusters

ONE_VALIDATION_ROW_IN = 10
LARGEST_HELD_SHARE = 0.25  # of the rows, for one group or cluster

Mask = NDArray[np.bool_]


def split_for_validation(
    rows: Dataset, *, private: bool = False, tick: Callable[[], None] = lambda: None
) -> tuple[Indexes, Indexes]:
    """Training and validation positions. Extra rows train, but for near-copies of validation rows.

    If `private`, a row's own group or text alone decides its side. A row that could move others would move a
    sum by more than its noise hides.
    """
    own = len(rows.texts) - rows.extra_rows
    hashes = np.fromiter(map(text_hash, rows.texts[:own]), np.uint64, own)
    keys = hashes.copy()
    if rows.groups:
        keys[[bool(group) for group in rows.groups]] = [text_hash(group) for group in rows.groups if group]
    held, extra = _in_share(keys), np.arange(own, len(rows.texts))
    if own and not private:
        held = _held(rows, hashes, keys, tick)
        extra = extra[~_near_any(rows.texts[own:], rows.select(np.flatnonzero(held).tolist()).texts, tick)]
    return np.concatenate([np.flatnonzero(~held), extra]), np.flatnonzero(held)


def _held(
    rows: Dataset, hashes: NDArray[np.uint64], keys: NDArray[np.uint64], tick: Callable[[], None]
) -> Mask:
    unit_keys, units = np.unique(keys, return_inverse=True)
    _, first, distinct = np.unique(hashes * np.uint64(2) + keys, return_index=True, return_inverse=True)
    joined = clusters([rows.texts[row] for row in first.tolist()], units[first], tick)
    labels, chosen, alone = rows.labels[: len(keys)], _in_share(unit_keys), _in_share(hashes)
    # A few templates may leave nothing that training can spare. Their texts are then split one by one.
    for cluster in (joined[distinct], units):
        sizes = np.bincount(cluster, minlength=len(chosen))
        texts = np.bincount(cluster[first], minlength=len(chosen))
        held = chosen & ((texts == 1) | (sizes <= LARGEST_HELD_SHARE * len(keys)))
        trained = Counter(rows.select(range(len(keys), len(rows.texts))).label_counts())
        _keep_every_label(held, cluster, labels, trained)
        _top_up(held, cluster, labels, trained, alone)
        if held[cluster].any():
            break
    return np.asarray(held[cluster])


def _keep_every_label(held: Mask, cluster: Indexes, labels: Sequence[str], trained: Counter[str]) -> None:
    """A label that would have no training row takes one cluster back."""
    known = {
        *trained,
        *(tag for row in np.flatnonzero(~held[cluster]).tolist() for tag in _tags(labels[row])),
    }
    for row in np.flatnonzero(held[cluster]).tolist():
        if not known.issuperset(_tags(labels[row])):
            held[cluster[row]] = False
            known.update(_tags(labels[row]))


def _top_up(held: Mask, cluster: Indexes, labels: Sequence[str], trained: Counter[str], alone: Mask) -> None:
    """Where clusters are few, chance may hold back under half as many rows as single texts would."""
    if (lacking := alone.sum() / 2 - held[cluster].sum()) <= 0:
        return
    tags: dict[int, Counter[str]] = {}
    for row in np.flatnonzero(~held[cluster]).tolist():
        tags.setdefault(cluster[row], Counter()).update(_tags(labels[row]))
        trained.update(_tags(labels[row]))
    sizes = np.bincount(cluster)
    for one in sorted(set(cluster[alone]) & set(tags), key=lambda one: (sizes[one], one)):
        spare = all(trained[tag] > count for tag, count in tags[one].items())
        if lacking > 0 and spare and sizes[one] <= len(cluster) / 2:
            held[one], lacking = True, lacking - sizes[one]
            trained.subtract(tags[one])


def _near_any(texts: list[str], others: list[str], tick: Callable[[], None]) -> Mask:
    if not texts:
        return np.zeros(0, bool)
    both = texts + others
    cluster = clusters(both, np.arange(len(both)), tick)
    return np.isin(cluster[: len(texts)], cluster[len(texts) :])


def _tags(entry: str) -> tuple[str, ...]:
    """Having no tag is learnt from rows too."""
    return split_tags(entry) or ("",)


def _in_share(hashes: NDArray[np.uint64]) -> Mask:
    held: Mask = hashes % np.uint64(ONE_VALIDATION_ROW_IN) == 0
    return held
