"""Finds texts that are nearly the same, by MinHash (Broder, 1997), in about linear time and memory.

Two texts are near-copies if they share about half of their runs of four characters. Only neighbours in a few
sorted orders of the signatures are compared, as in an LSH forest (Bawa et al., 2005).
"""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fedp2p.data.fingerprint import plain_words

SHINGLE_CHARS = 4
COMPARED_CHARS = 2000  # about what an encoder reads
HASHES = 64  # a byte of each is kept
# Each try takes the clusters that the last one left too large: the Jaccard similarity that it asks for, the
# most units that it allows, and whether it leaves out what many of the texts share, such as a greeting.
TRIES = ((0.4, 20, True), (0.6, 100, False), (0.5, 100, True))
FEWEST_CLUSTERS = 20  # so no cluster has over a twentieth of the units,
ALWAYS_ALLOWED_UNITS = 10  # unless it is this small
ORDERS = 32
BLOCK_CHARS = 2**16
COUNT_BITS = 22
# For a `Sieve`: the similarity of whole texts, and of what is left of them without the common shingles.
NEAR, NEAR_UNSHARED = 0.4, 0.25
COMMON_FROM_TEXTS = 10  # and a tenth of them
FEWEST_UNSHARED = 28  # shingles; fewer may be just a name or a greeting
_NUMBER = re.compile(r"\d+")
# NumPy promises that this generator's stream never changes.
_FACTORS = np.random.RandomState(0).randint(0, 2**32, HASHES, np.uint32) | np.uint32(1)

Indexes = NDArray[np.intp]
Hashes = NDArray[np.uint32]


def clusters(texts: Sequence[str], units: Indexes, tick: Callable[[], None]) -> Indexes:
    """Joins units, numbered from 0, that hold near-copies. Gives each text the lowest unit of its cluster.

    A large cluster is a template or a chain of small steps, which new texts will follow too. It is tried
    again more strictly, and in the end its units stay apart.
    """
    found, rows = np.zeros_like(units), np.arange(len(texts))
    for similarity, largest, stripped in TRIES:
        most = min(largest, max(ALWAYS_ALLOWED_UNITS, int(units.max() + 1) // FEWEST_CLUSTERS))
        left = [texts[row] for row in rows.tolist()]
        shingles = _unshared(left, found[rows], most, tick) if stripped else _shingles(left, tick)
        roots = _linked(_signatures(shingles), units[rows], similarity, tick)
        found[rows] = roots[units[rows]]
        if not (too_large := np.bincount(roots)[found[rows]] > most).any():
            return found
        rows = rows[too_large]
    found[rows] = units[rows]
    return found


class Sieve:
    """Lets offered texts pass one by one, unless they are near-copies of known ones or of any that passed.

    Unlike clusters, it follows no chain, and a template's many variants count as one. Texts that share only
    what is common, such as a form or a footer, differ.
    """

    def __init__(self, known: Sequence[str], offered: Sequence[str]) -> None:
        common, texts = _common(known) | _common(offered), [*known, *offered]
        sizes = []

        def unshared() -> Iterator[tuple[Hashes, Indexes]]:
            for hashes, counts in _shingles(texts):
                shared, starts = common[_bins(hashes)], counts.cumsum() - counts
                sizes.append(np.add.reduceat(~shared, starts, dtype=np.intp))
                stand_ins = np.repeat(np.maximum.reduceat(hashes * ~shared, starts), counts)
                yield np.where(shared, stand_ins, hashes), counts

        self._whole, self._unshared = _signatures(_shingles(texts)), _signatures(unshared())
        self._is_stock = np.concatenate(sizes) < FEWEST_UNSHARED
        self._first, self._held = len(known), list(range(len(known)))
        self._held_whole = self._whole.copy()  # of the held texts first, so that no call gathers them

    def passes(self, place: int) -> bool:
        """Of a text among the offered ones."""
        row, count = self._first + place, len(self._held)
        agreeing = (self._held_whole[:count] == self._whole[row]).sum(axis=1, dtype=np.uint8)
        near = [self._held[at] for at in np.flatnonzero(agreeing >= NEAR * HASHES).tolist()]
        alike = (self._unshared[near] == self._unshared[row]).mean(axis=1) >= NEAR_UNSHARED
        if (alike | self._is_stock[near] & self._is_stock[row]).any():
            return False
        self._held_whole[count] = self._whole[row]
        self._held.append(row)
        return True


def copy_key(text: str) -> str:
    """The same for texts that differ only in case, punctuation and numbers."""
    return _NUMBER.sub("0", plain_words(text[:COMPARED_CHARS]))


def _common(texts: Sequence[str]) -> NDArray[np.bool_]:
    """For each bin of shingles."""
    seen = np.zeros(2**COUNT_BITS, np.uint32)
    for hashes, _ in _shingles(texts):
        np.add.at(seen, _bins(hashes), np.uint32(1))
    return seen > max(COMMON_FROM_TEXTS, len(texts) // 10)


def _bins(hashes: Hashes) -> Hashes:
    return hashes >> np.uint32(32 - COUNT_BITS)


def _shingles(
    texts: Sequence[str], tick: Callable[[], None] = lambda: None
) -> Iterator[tuple[Hashes, Indexes]]:
    """A block of texts at a time: the hashes of their shingles end to end, and how many each text has."""
    block, chars = [], 0
    for number, text in enumerate(texts, 1):
        block.append(f" {copy_key(text)} ".ljust(SHINGLE_CHARS))
        chars += len(block[-1])
        if chars < BLOCK_CHARS and number < len(texts):
            continue
        codes = np.frombuffer("".join(block).encode("utf-32-le", "replace"), "<u4")
        counts = np.array([len(one) for one in block]) - (SHINGLE_CHARS - 1)
        starts = np.arange(counts.sum()) + np.repeat(np.arange(len(block)) * (SHINGLE_CHARS - 1), counts)
        hashes = np.zeros(len(starts), np.uint32)
        for offset in range(SHINGLE_CHARS):
            hashes = _mixed(hashes + codes[starts + offset])
        yield hashes, counts
        block, chars = [], 0
        tick()


def _unshared(
    texts: Sequence[str], cluster: Indexes, most: int, tick: Callable[[], None]
) -> Iterator[tuple[Hashes, Indexes]]:
    """As `_shingles`. One that many texts of a cluster have gives way to the text's least common one."""

    def binned() -> Iterator[tuple[Hashes, Indexes, Indexes, Hashes]]:
        done = 0
        for hashes, counts in _shingles(texts, tick):
            owners = np.repeat(cluster[done : (done := done + len(counts))], counts)
            bins = _bins(_mixed(hashes + owners.astype(np.uint32)))
            yield hashes, counts, owners, bins

    seen, limits = np.zeros(2**COUNT_BITS, np.intp), np.maximum(most, np.bincount(cluster) // 10)
    for *_, bins in binned():
        np.add.at(seen, bins, 1)
    for hashes, counts, owners, bins in binned():
        ranked = seen[bins] << 32 | hashes
        rarest = np.minimum.reduceat(ranked, counts.cumsum() - counts).astype(np.uint32)
        yield np.where(seen[bins] > limits[owners], np.repeat(rarest, counts), hashes), counts


def _signatures(blocks: Iterator[tuple[Hashes, Indexes]]) -> NDArray[np.uint8]:
    """(texts, HASHES)"""
    parts = []
    for hashes, counts in blocks:
        starts = counts.cumsum() - counts
        least = np.stack([np.minimum.reduceat(hashes * factor, starts) for factor in _FACTORS], axis=1)
        parts.append(_mixed(least).astype(np.uint8))
    return np.concatenate(parts)


def _linked(
    signatures: NDArray[np.uint8], units: Indexes, similarity: float, tick: Callable[[], None]
) -> Indexes:
    """For each unit, the lowest one that a path of near-copies leads to."""
    roots = np.arange(units.max() + 1)
    for first in range(0, HASHES, HASHES // ORDERS):
        key = signatures.take(range(first, first + 8), axis=1, mode="wrap").view(">u8")[:, 0]
        order = np.argsort(key.astype(np.uint64), kind="stable")
        ordered = signatures[order]
        near = np.count_nonzero(ordered[1:] == ordered[:-1], axis=1) >= similarity * HASHES
        pairs = units[np.stack([order[1:][near], order[:-1][near]])]
        while (pairs := roots[pairs[:, roots[pairs[0]] != roots[pairs[1]]]]).size:
            np.minimum.at(roots, pairs.max(axis=0), pairs.min(axis=0))
            while not np.array_equal(roots, higher := roots[roots]):
                roots = higher
        tick()
    return roots


def _mixed(values: Hashes) -> Hashes:
    """MurmurHash3's finalizer."""
    values = (values ^ values >> 16) * np.uint32(0x85EBCA6B)
    values = (values ^ values >> 13) * np.uint32(0xC2B2AE35)
    return values ^ values >> np.uint32(16)
