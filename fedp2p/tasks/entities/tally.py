"""Scores over exact spans, as counts that add up over texts and members."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec import structs

from fedp2p.data.dataset import Dataset
from fedp2p.data.spelling import as_spelt_in, spaced
from fedp2p.model import Doubles
from fedp2p.tasks.classifier.scores.metrics import MAX_ROW_LOSS, Metrics
from fedp2p.tasks.entities.model import EDGES, MIDDLES, Redaction, Reliability
from fedp2p.tasks.entities.redaction import THRESHOLDS, suspicion
from fedp2p.tasks.entities.spans import Span, split_spans
from fedp2p.tasks.entities.tagged import Entity, Tagged
from fedp2p.tasks.entities.tags import OUTSIDE, passing_for_outside, tags_of, touched
from fedp2p.tasks.tags.metrics import tag_metrics

TRUST = 4  # a raw score counts as so many entities that it foretold well


class Mistake(NamedTuple):
    row: int
    start: int
    end: int
    due: str  # the span's kind, or ""
    given: str
    score: float  # raw


class SpanTally:
    """Its parts are views of `counts`."""

    def __init__(self, kinds: tuple[str, ...], counts: Doubles | None = None) -> None:
        sizes = [2, 3 * len(kinds), 2 * len(MIDDLES), 3 * (1 + len(THRESHOLDS))]
        self.kinds, self.counts = kinds, np.zeros(sum(sizes)) if counts is None else counts
        self.totals, by_kind, by_score, left = np.split(self.counts, np.cumsum(sizes[:-1]))  # rows, and loss
        self.by_kind = by_kind.reshape(3, -1)  # rightly given, given, and due
        self.by_score = by_score.reshape(2, -1)  # rightly given, and given
        # At first and then at each threshold: entities' characters, entities, and other characters.
        self.left = left.reshape(-1, 3)

    @classmethod
    def of(
        cls,
        kinds: tuple[str, ...],
        texts: Iterable[Tagged],
        rows: Dataset,
        annotated: Sequence[bool],
        mistakes: list[Mistake] | None = None,
    ) -> Self:
        """Kinds that the model lacks come after its own, and count as missed. It adds to `mistakes`."""
        spelling = as_spelt_in(kinds, held := rows.label_counts())
        tally = cls((*kinds, *(kind for kind in held if kind not in spelling)))
        for row, (tagged, entry) in enumerate(zip(texts, rows.labels, strict=True)):
            due = [one._replace(label=spelling.get(one.label, one.label)) for one in split_spans(entry)]
            given = tally._add_spans(tagged, due, annotated)
            tally._add_redaction(tagged, due, annotated)
            if mistakes is not None:
                mistakes += _mistakes(row, due, given)
        return tally

    def metrics(self, round_number: int) -> Metrics:
        """The loss is that of all words, for each entity that is due. Finding nothing scores 0."""
        rows = max(1, round(self.totals[0]))
        loss = rows * self.totals[1] / max(1.0, self.by_kind[2].sum())
        metrics = tag_metrics(self.by_kind, float(loss), rows, self.kinds, round_number)
        return structs.replace(metrics, majority_accuracy=0.0, majority_macro_f1=0.0, of_spans=True)

    def reliability(self) -> Reliability:
        (right, given), left = np.rint(self.by_score).clip(0), np.rint(self.left).clip(0)
        shares = (left[1:] / np.maximum(left[0], 1)).clip(0, 1).tolist()
        return Reliability(
            rows=min(max(0, round(self.totals[0])), 2**53),
            entities=min(int(left[0, 1]), 2**53),
            scores=_rising(np.minimum(right, given) + TRUST * np.array(MIDDLES), given + TRUST),
            redaction=tuple(
                Redaction(threshold, missed, partly, 1 - kept if left[0, 2] else 0.0)
                for threshold, (missed, partly, kept) in zip(THRESHOLDS, shares, strict=True)
                if left[0, 1]
            ),
        )

    def calibration_error(self, reliability: Reliability) -> float:
        """Of the scores that `reliability` gives, on these rows."""
        right, given = self.by_score
        expected = given * np.array([reliability.calibrated(raw) for raw in MIDDLES])
        return float(np.abs(right - expected).sum() / max(1.0, given.sum()))

    def _add_spans(self, tagged: Tagged, due: list[Span], annotated: Sequence[bool]) -> list[Entity]:
        """Returns the entities that count."""
        given, starts = [], [one.start for one in due]
        places, exact = {kind: place for place, kind in enumerate(self.kinds)}, set(due)
        self.totals += 1, _word_losses(tagged, due, self.kinds[: len(annotated)], annotated).sum()
        np.add.at(self.by_kind[2], [places[one.label] for one in due], 1)
        for one in tagged.entities(self.kinds):
            is_right, before = (one.start, one.end, one.label) in exact, bisect_left(starts, one.end)
            is_on_a_mark = before > 0 and due[before - 1].end > one.start
            if is_on_a_mark or annotated[places[one.label]]:
                self.by_kind[:2, places[one.label]] += is_right, 1
                self.by_score[:, np.searchsorted(EDGES[1:-1], one.score)] += is_right, 1
                given.append(one)
        return given

    def _add_redaction(self, tagged: Tagged, due: list[Span], annotated: Sequence[bool]) -> None:
        whole, chances = suspicion(tagged)
        # An unmarked word that goes for a kind which nobody looked for here may well be one.
        needless = chances if all(annotated) else suspicion(tagged, passing_for_outside(annotated))[1]
        marks = np.zeros(len(tagged.text) + 1, np.intp)
        least = np.ones(len(due), np.float32)
        firsts, afters = touched(whole, [one[:2] for one in due])
        for place, (start, end, _) in enumerate(due):
            marks[start + 1 : end + 1] = 1
            least[place] = chances[firsts[place] : afters[place]].min(initial=1)
        marked = np.diff(marks.cumsum()[whole])[:, 0]
        others = np.diff(whole)[:, 0] - marked
        for left, threshold in zip(self.left, (2.0, *THRESHOLDS), strict=True):
            stays = chances < threshold
            left += marked[stays].sum(), (least < threshold).sum(), others[needless < threshold].sum()


def spans_decided_rightly(rows: Dataset, *models: Sequence[Sequence[Entity]]) -> list[list[bool]]:
    """For each model, over all spans that are due or that any gives. Only the rows' own kinds count."""
    used = set(map(spaced, rows.label_counts()))
    sides: list[Sequence[Sequence[Span | Entity]]] = [list(map(split_spans, rows.labels)), *models]
    due, *given = (
        {(row, one.start, one.end, spaced(one.label)) for row, spans in enumerate(side) for one in spans}
        for side in sides
    )
    spans = [one for one in due.union(*given) if one[-1] in used]
    return [[(one in found) == (one in due) for one in spans] for found in given]


def _mistakes(row: int, due: list[Span], given: list[Entity]) -> list[Mistake]:
    by_place = {(start, end): Mistake(row, start, end, kind, "", 0.0) for start, end, kind in due}
    for one in given:
        was = by_place.get(place := (one.start, one.end), Mistake(row, *place, "", "", 0.0))
        by_place[place] = was._replace(given=one.label, score=one.score)
    return sorted(one for one in by_place.values() if one.due != one.given)


def _word_losses(
    tagged: Tagged, due: Sequence[Span], kinds: Sequence[str], annotated: Sequence[bool]
) -> Doubles:
    tags = tags_of(due, tagged.words, {kind: place for place, kind in enumerate(kinds)})
    unmarked = tagged.chances[:, passing_for_outside(annotated)].sum(axis=1)
    chances = np.where(tags == OUTSIDE, unmarked, tagged.chances[np.arange(len(tags)), tags])
    return np.asarray(-np.log(chances.astype(np.float64).clip(np.exp(-MAX_ROW_LOSS), 1)))


def _rising(right: Doubles, given: Doubles) -> tuple[float, ...]:
    """Isotonic regression by its min-max formula. The sums are of few numbers, in a fixed order."""
    rights, givens, count = right.tolist(), given.tolist(), len(right)

    def share(first: int, last: int) -> float:
        return float(sum(rights[first : last + 1]) / sum(givens[first : last + 1]))

    best = (
        max(min(share(low, high) for high in range(at, count)) for low in range(at + 1))
        for at in range(count)
    )
    return tuple(round(min(1.0, one), 4) for one in best)
