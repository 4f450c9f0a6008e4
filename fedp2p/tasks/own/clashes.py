"""Finds names that other members use for other texts than this one does.

The sign is a pair of labels that a head solved alone tells apart, and that the shared model mixes up. Or
a label's rows here get one that this member lacks, though the label does well for its other holders.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from fedp2p.model import Floats
from fedp2p.privacy.cover import FEWEST_ROWS_OF_A_NAME
from fedp2p.tasks.classifier.truth import Marks
from fedp2p.tasks.own.bearings import Bearings

TOLD_APART, MIXED_UP = 0.9, 0.7  # the chance that a row of each is ranked rightly
USUAL_MISTAKES, MANY_MISTAKES = 0.1, 0.25  # of a pair's validation rows; the first if it is told apart
DISPLACED, DOES_WELL = 0.7, 0.5  # of a label's rows here, and its recall on everyone's validation rows
Pair = tuple[int, int | None]  # of its own labels; a tag stands against the rows without it


def clashing(bearings: Bearings, present: Marks, shared: Floats, alone: Callable[[], Floats]) -> list[str]:
    """`present` is (rows, own labels). `alone` gives logits like it, each from a head that lacked the row."""
    places, labels, found, alone = bearings.places, list(bearings.rows), set[str](), cache(alone)
    is_usable = (places >= 0) & (present.sum(axis=0) >= FEWEST_ROWS_OF_A_NAME)
    for pair in {
        *_mixed_up_here(bearings, is_usable, present, shared[:, places]),
        *_mixed_up_by_all(bearings),
    }:
        both = [one for one in pair if one is not None]
        named = {labels[one] for one in both if bearings.theirs[places[one]]}
        if named and is_usable[both].all():
            right, rows = _ranked_rightly(pair, present, alone())
            found |= named if right - 0.5 / max(rows, 1) >= TOLD_APART else set()
    return sorted(found.union(labels[one] for one in _displaced(bearings, is_usable, present, shared)))


def _displaced(bearings: Bearings, is_usable: Marks, present: Marks, logits: Floats) -> Iterator[int]:
    scores = bearings.company.metrics
    if scores is None or bearings.model.multi_label:
        return
    recalls = {one.label: one.recall for one in scores.classes if one.rows}
    answers = np.where(bearings.listed, logits, -np.inf).argmax(axis=1)
    for one in np.flatnonzero(is_usable).tolist():
        place, given = (
            bearings.places[one],
            np.bincount(answers[present[:, one]], minlength=len(bearings.held)),
        )
        does_well = bearings.theirs[place] and recalls.get(bearings.model.labels[place], 0) >= DOES_WELL
        if does_well and (given * ~bearings.held).max() >= DISPLACED * given.sum():
            yield one


def _mixed_up_here(bearings: Bearings, is_usable: Marks, present: Marks, logits: Floats) -> Iterator[Pair]:
    """Though it has learnt these very rows, as where the others have far more."""
    usable = np.flatnonzero(is_usable)
    for one in usable.tolist() if bearings.model.multi_label or len(usable) > 1 else ():
        others = usable[usable != one]
        rival = (
            None
            if bearings.model.multi_label
            else int(others[logits[present[:, one]][:, others].mean(axis=0).argmax()])
        )
        if _ranked_rightly((one, rival), present, logits)[0] <= MIXED_UP:
            yield one, rival


def _mixed_up_by_all(bearings: Bearings) -> Iterator[Pair]:
    """On the federation's validation rows."""
    if (scores := bearings.company.metrics) is None:
        return
    own = {bearings.model.labels[place]: one for one, place in enumerate(bearings.places) if place >= 0}
    rows = {one.label: one.rows for one in scores.classes}
    taken = {(one.true, one.predicted): one.rows for one in scores.commonest_confusions}
    for first, second in taken:
        mistakes, tried = taken[first, second] + taken.get((second, first), 0), rows[first] + rows[second]
        if first in own and second in own and _are_too_many(mistakes, tried):
            yield own[first], own[second]


def _are_too_many(mistakes: int, rows: int) -> bool:
    spread = math.sqrt(rows * USUAL_MISTAKES * (1 - USUAL_MISTAKES))
    return mistakes >= max(MANY_MISTAKES * rows, USUAL_MISTAKES * rows + 3 * spread, 3)


def _ranked_rightly(pair: Pair, present: Marks, logits: Floats) -> tuple[float, int]:
    """And the rows of the smaller side. Rows whose logits are NaN don't count."""
    one, rival = pair
    lead = logits[:, one] - (0 if rival is None else logits[:, rival])
    against = ~present[:, one] if rival is None else present[:, rival]
    higher, lower = (lead[side & ~np.isnan(lead)] for side in (present[:, one], against))
    if not (rows := min(len(higher), len(lower))):
        return 0.0, 0
    return float(np.searchsorted(np.sort(lower), higher).mean() / len(lower)), rows
