"""Means that a few bad updates can't drag far. They need each update in the clear."""

from collections.abc import Callable

import numpy as np

from fedp2p.model import Doubles, Floats
from fedp2p.privacy.fixed_point import SPAN

TRIMMED_SHARE = 0.2  # at each end
OUTLYING = 3.0  # times the median size, for statistics


def robust_mean(rule: str, updates: Floats, shares: Doubles) -> Floats:
    """`updates` is (contributors, values), and is overwritten.

    Every rule first shortens each update to the median length. The trimmed mean and the median
    (Yin et al., 2018) then give each member one vote, whatever rows it claims.
    """
    lengths = np.array([np.linalg.norm(update) for update in updates])
    updates *= np.minimum(1, np.median(lengths) / np.maximum(lengths, 1e-30))[:, None]
    if rule == "clip":
        return shares.astype(np.float32) @ updates
    count = len(updates)
    cut = (count - 1) // 2 if rule == "median" else min(round(TRIMMED_SHARE * count), (count - 1) // 2)
    mean = np.empty(updates.shape[1], np.float32)
    for start in range(0, mean.size, SPAN):
        ordered = np.sort(updates[:, start : start + SPAN], axis=0)
        mean[start : start + SPAN] = ordered[cut : count - cut].mean(axis=0)
    return mean


def plausible_statistics(terms: Doubles, rows: list[int], noise_rows: float = 0) -> Doubles:
    """The sum of those that cover the rows claimed for them and are of ordinary size.

    Each term's noise is as large as so many `noise_rows` would be.
    """
    sizes = np.linalg.norm(terms, axis=1) / (np.array(rows) + noise_rows)
    kept = (np.abs(terms[:, 0] - rows) < 0.5) & (sizes <= OUTLYING * np.median(sizes))
    total: Doubles = terms[kept].sum(axis=0)
    return total


def plausible_tallies(terms: Doubles, rows: list[int], rows_in: Callable[[Doubles], float]) -> Doubles:
    """`terms` is (members, models, counts). The sum of those that have no negative count, and no more
    validation rows than their members offered."""
    kept = [max(map(rows_in, term)) <= offered for term, offered in zip(terms, rows, strict=True)]
    total: Doubles = terms[kept].sum(axis=0).ravel()
    return total
