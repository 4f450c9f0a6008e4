"""Taking entities out of a text. A missed name costs more than a lost word, so a small chance is enough."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from fedp2p.model import Floats
from fedp2p.tasks.entities.spans import Span
from fedp2p.tasks.entities.tagged import Tagged
from fedp2p.tasks.entities.tags import OUTSIDE, Numbers, runs_of, touched
from fedp2p.tasks.entities.words import words

DEFAULT_THRESHOLD = 0.02
THRESHOLDS = (0.5, 0.2, 0.1, 0.05, 0.02, 0.01, 0.005, 0.002, 0.001)  # that are tried on validation rows


def suspicion(tagged: Tagged, harmless: NDArray[np.bool_] | None = None) -> tuple[Numbers, Floats]:
    """Each whole word's offsets, and the highest chance that any part of it is in an entity.

    `harmless` are the tags that count as outside.
    """
    whole = np.array(words(tagged.text), np.intp).reshape(-1, 2)
    chances = np.zeros(len(whole), np.float32)
    firsts, afters = touched(whole, tagged.words)
    inside = 1 - tagged.chances[:, [OUTSIDE] if harmless is None else harmless].sum(axis=1)
    for step in range(int((afters - firsts).max(initial=0))):
        reaches = firsts + step < afters
        np.maximum.at(chances, firsts[reaches] + step, inside[reaches])
    return whole, chances


def removals(tagged: Tagged, kinds: Sequence[str], threshold: float) -> list[Span]:
    """Whole words. Doubtful ones go with the entity beside them, or else as their likeliest kind."""
    whole, chances = suspicion(tagged)
    found = tagged.entities(kinds)
    firsts, _ = touched(whole, [(one.start, one.end) for one in found])
    label_at = {first: one.label for first, one in zip(firsts[::-1].tolist(), found[::-1], strict=True)}
    spans: list[Span] = []
    for first, after, _ in runs_of(2 * (chances >= threshold).astype(np.intp)):
        starts = [word for word in range(first, after) if word in label_at]
        for place, (low, high) in enumerate(pairwise([first, *starts[1:], after])):
            start, end = int(whole[low, 0]), int(whole[high - 1, 1])
            label = label_at[starts[place]] if starts else kinds[_likeliest(tagged, start, end)]
            if spans and spans[-1][1:] == (start, label):  # such as the parts of an address
                start = spans.pop().start
            spans.append(Span(start, end, label))
    return spans


def without(text: str, spans: Iterable[Span]) -> str:
    parts, done = [], 0
    for start, end, label in spans:
        parts += [text[done:start], f"[{label}]"]
        done = end
    return "".join([*parts, text[done:]])


def _likeliest(tagged: Tagged, start: int, end: int) -> int:
    (first,), (after,) = touched(tagged.words, [(start, end)])
    return int(tagged.chances[first:after, 1:].sum(axis=0).reshape(-1, 2).sum(axis=1).argmax())
