"""Counts of (true label, predicted label) pairs, in a table of fixed size that adds up like any sum.

It is an invertible Bloom lookup table (Goodrich and Mitzenmacher, 2011). Each part scrambles a pair's
number one to one. The top bits pick a cell, and the rest are a point in the plane. A cell sums its rows,
their points and the points' squared lengths, which gives their spread. With no spread, the cell holds a
single pair, so nothing is ever guessed. Taking that pair out of its other cells may leave another alone.
"""

import numpy as np
from numpy.typing import NDArray

from fedp2p.model import Doubles

Counts = NDArray[np.int64]

LABEL_BITS, CELL_BITS = 11, 13
PAIR_BITS = 2 * LABEL_BITS
POINT_BITS = PAIR_BITS - CELL_BITS
SIDE = 32  # of the grid of points
MULTIPLIERS = (0x278DDF, 0x1A827B, 0x2ED9EB)  # one for each part; odd, so they can be undone
SHAPE = (len(MULTIPLIERS), 2**CELL_BITS, 4)  # a cell is its rows, x, y, and x² + y²
SIZE = int(np.prod(SHAPE))
# About 20,000 different pairs can be read back, so the sum of nine members' tables always can.
MAX_PAIRS = 2048
MAX_PASSES = 64


def sketch(pairs: Counts) -> Doubles:
    """`pairs` has a row of (true, predicted, rows) for each, commonest first. The rarest may be left out."""
    truth, answer, rows = pairs[:MAX_PAIRS].T
    table = np.zeros(SHAPE)
    _add(table, truth << LABEL_BITS | answer, rows.astype(np.float64))
    return table.ravel()


def rows_in(sketches: Doubles) -> Doubles:
    """The most rows that any part holds, for each sketch along the last axis."""
    return np.asarray(sketches.reshape(*sketches.shape[:-1], *SHAPE)[..., 0].sum(axis=-1).max(axis=-1))


def pairs_in(total: Doubles, labels: int) -> Counts:
    """Rows of (true, predicted, rows), in no order. A table that is too full gives only some of its pairs."""
    table = total.reshape(SHAPE).copy()
    found = [np.zeros((0, 2))]
    for _ in range(MAX_PASSES):
        before = sum(map(len, found))
        for part in range(len(MULTIPLIERS)):
            numbers, rows = _lone_pairs(table[part], part)
            _add(table, numbers, -rows)
            found.append(np.column_stack([numbers, rows]))
        if sum(map(len, found)) == before:
            break
    numbers, places = np.unique(np.concatenate(found)[:, 0].astype(np.int64), return_inverse=True)
    counts = np.rint(np.bincount(places, np.concatenate(found)[:, 1]).clip(0, 2**32)).astype(np.int64)
    truth, answer = np.divmod(numbers, 2**LABEL_BITS)
    possible = (truth < labels) & (answer < labels) & (truth != answer) & (counts > 0)
    return np.asarray(np.column_stack([truth, answer, counts])[possible])


def _lone_pairs(cells: Doubles, part: int) -> tuple[Counts, Doubles]:
    """Were no row at the point that is read, the spread would be at least 1 for each row."""
    places = np.flatnonzero(cells[:, 0] >= 1)
    rows, sum_x, sum_y, squares = cells[places].T
    x = np.rint(sum_x / rows).clip(0, SIDE - 1)
    y = np.rint(sum_y / rows).clip(0, 2**POINT_BITS // SIDE - 1)
    spread = squares - 2 * (x * sum_x + y * sum_y) + rows * (x * x + y * y)
    alone = spread == 0
    scrambled = places << POINT_BITS | (y * SIDE + x).astype(np.int64)
    return _scrambled(scrambled[alone], pow(MULTIPLIERS[part], -1, 2**PAIR_BITS)), rows[alone]


def _add(table: Doubles, numbers: Counts, rows: Doubles) -> None:
    for cells, multiplier in zip(table, MULTIPLIERS, strict=True):
        places, points = np.divmod(_scrambled(numbers, multiplier), 2**POINT_BITS)
        y, x = np.divmod(points, SIDE)
        np.add.at(cells, places, np.column_stack([rows, rows * x, rows * y, rows * (x * x + y * y)]))


def _scrambled(numbers: Counts, multiplier: int) -> Counts:
    """The multiplier's inverse undoes it."""
    numbers = numbers * multiplier % 2**PAIR_BITS
    return np.asarray((numbers ^ numbers >> LABEL_BITS) * multiplier % 2**PAIR_BITS)
