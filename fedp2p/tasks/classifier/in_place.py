"""Arithmetic on a symmetric matrix as large as a wide head's, with as few copies of it as NumPy allows."""

import numpy as np

from fedp2p.model import Doubles

BAND = 256  # rows of a product that are computed at once
NUDGE = 1e-5  # far above rounding errors, and small enough for eigenvalues to follow it in proportion


def add_product(square: Doubles, left: Doubles, right: Doubles, factor: float = 1.0) -> None:
    """Adds `factor * left.T @ right`, which must be symmetric."""
    for first in range(0, len(square), BAND):
        end = first + BAND
        band = (factor * left[:, first:end]).T @ right[:, first:]
        square[first:end, first:] += band
        square[end:, first:end] += band[:, BAND:].T


def spectrum_with_strengths(scatter: Doubles, cross: Doubles, rows: float) -> tuple[Doubles, Doubles]:
    """The eigenvalues, and the summed squares of `cross`, which is (labels, features), along their axes.

    Finding the axes would take four more matrices, where eigenvalues take one. Adding a little of
    `cross.T @ cross` lifts each eigenvalue by that much of its strength, which is at most `rows` times it.
    """
    spectrum, share = np.linalg.eigvalsh(scatter), NUDGE / rows
    add_product(scatter, cross, cross, share)
    lifted = np.linalg.eigvalsh(scatter)
    add_product(scatter, cross, cross, -share)
    return np.asarray(spectrum, np.float64), (lifted - spectrum) / share
