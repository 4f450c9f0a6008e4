"""Which unlabelled texts are most worth labelling: those that the model is torn about, and varied ones.

Texts are scored a block at a time. Each block competes with the list so far, so memory stays level.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

import numpy as np

from fedp2p.answers import Answer, Asking, Predictions, answers_for, is_blank
from fedp2p.data.near_copies import Sieve, copy_key
from fedp2p.model import Doubles
from fedp2p.serving.predictor import BATCH_TEXTS, Predictor

T = TypeVar("T")

BLOCK_TEXTS, BLOCK_CHARS = 10_000, 2**24


@dataclass(frozen=True)
class _Scored(Generic[T]):
    row: T
    words: str
    answer: Answer
    worth: float


def suggestions(
    predictor: Predictor, rows: Iterable[T], text_of: Callable[[T], str], labelled: Sequence[str], top: int
) -> list[tuple[T, Answer]]:
    """At most `top` rows, best first. None is a near-copy of another, or of a `labelled` text."""
    known, listed = list(map(predictor.words, labelled)), list[_Scored[T]]()
    scored = strange = 0
    for block in _blocks(predictor, iter(rows), text_of, set(map(copy_key, known))):
        scored, strange = scored + len(block), strange + sum(one.answer.strange for one in block)
        # The model is torn about junk too. Strange texts get their share, as they may be a new subject.
        listed = _chosen([*listed, *block], known, top, most_strange=math.ceil(top * strange / scored))
    return [(one.row, one.answer) for one in listed]


def worth_of(scores: Predictions) -> Doubles:
    """For each text, how near its second label comes to its first, or its tags to their thresholds."""
    rows = scores.probabilities.astype(np.float64)
    if scores.thresholds is None:
        second, best = np.partition(rows, -2, axis=1)[:, -2:].T
        return np.asarray(1 - (best - second) / np.maximum(rows.sum(axis=1), 1e-30))
    for_it, against = rows * (1 - scores.thresholds), (1 - rows) * scores.thresholds
    return np.asarray((2 * np.minimum(for_it, against) / np.maximum(for_it + against, 1e-30)).sum(axis=1))


def _blocks(
    predictor: Predictor, rows: Iterator[T], text_of: Callable[[T], str], known: set[str]
) -> Iterator[list[_Scored[T]]]:
    """The model's time goes to no blank text, and to no copy of a known one or of one in its block."""
    block, seen, chars = list[_Scored[T]](), set[str](), 0
    while batch := list(islice(rows, BATCH_TEXTS)):
        new = []
        for row in batch:
            key = copy_key(words := predictor.words(text_of(row)))
            if not (is_blank(words) or key in known or key in seen):
                seen.add(key)
                new.append((row, words))
        texts = [text_of(row) for row, _ in new]
        scores = predictor.scores(texts)
        each = zip(new, answers_for(texts, scores, Asking()), worth_of(scores).tolist(), strict=True)
        block += [_Scored(row, words, answer, worth) for (row, words), answer, worth in each]
        chars += sum(map(len, texts))
        if len(block) >= BLOCK_TEXTS or chars >= BLOCK_CHARS:
            yield block
            block, seen, chars = [], set(), 0
    if block:
        yield block


def _chosen(offered: list[_Scored[T]], known: list[str], top: int, most_strange: int) -> list[_Scored[T]]:
    sieve, chosen, spare = Sieve(known, [one.words for one in offered]), list[int](), list[int]()
    by_guess = defaultdict[str | None, list[int]](list)  # best last; with tags, there is one such queue
    for place in sorted(range(len(offered)), key=lambda place: (offered[place].worth, -place)):
        answer = offered[place].answer
        by_guess[answer.label if answer.labels is None else None].append(place)
    queues, taken = list(by_guess.values()), Counter[int]()
    heads = sorted((-offered[queue[-1]].worth, number) for number, queue in enumerate(queues))
    while heads and len(chosen) < top:
        _, number = heapq.heappop(heads)
        place = queues[number].pop()
        if (is_strange := offered[place].answer.strange) and not most_strange:
            spare.append(place)
        elif sieve.passes(place):
            chosen.append(place)
            taken[number] += 1
            most_strange -= is_strange
        if queues[number]:  # a text loses the share of the list that its guess has taken already
            heapq.heappush(heads, (taken[number] / top - offered[queues[number][-1]].worth, number))
    chosen += islice(filter(sieve.passes, spare), top - len(chosen))
    return [offered[place] for place in chosen]
