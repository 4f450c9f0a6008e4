"""A model of entities that is ready to answer, whatever runs it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from msgspec import structs

from fedp2p.answers import Predictions
from fedp2p.errors import BadInput
from fedp2p.export.manifest import About
from fedp2p.model import Floats
from fedp2p.serving.predictor import Predictor, as_texts
from fedp2p.tasks.entities.model import Reliability
from fedp2p.tasks.entities.redaction import DEFAULT_THRESHOLD, removals, without
from fedp2p.tasks.entities.spans import Span
from fedp2p.tasks.entities.tagged import Entity, Tagged

CHARS_AT_ONCE = 2**17  # whose words' chances are in memory
LAST_BREAKS = (re.compile(r"(?s).*\n"), re.compile(r"(?s).*\s"))


class Finder(Predictor):
    """What `fedp2p.load` returns for `--task entities`."""

    def __init__(self, about: About, tag: Callable[[Sequence[str]], list[Tagged]]) -> None:
        self.about, self._tag, self.reliability = about, tag, about.entities or Reliability()

    def tagged(self, texts: Sequence[str]) -> Iterator[Tagged]:
        """Each text whole."""
        group, chars = list[str](), 0
        for text in texts:
            group.append(text)
            if (chars := chars + len(text)) >= CHARS_AT_ONCE:
                yield from self._tag(group)
                group, chars = [], 0
        yield from self._tag(group)

    def scores(self, texts: Sequence[str]) -> Predictions:
        found: list[list[Entity]] = [[] for _ in texts]
        for row, shift, part in self._in_parts(texts):
            for one in part.entities(self.labels):
                score = self.reliability.calibrated(one.score)
                found[row].append(
                    structs.replace(one, start=one.start + shift, end=one.end + shift, score=score)
                )
        return Predictions(
            self.version,
            self.labels,
            self._best_of_each_kind(found),
            text_columns=self.about.text_columns,
            entities=tuple(map(tuple, found)),
        )

    def redact(self, texts: Iterable[str | None], *, min_score: float = DEFAULT_THRESHOLD) -> list[str]:
        """The texts, with a label in brackets for words that have this chance of being in an entity."""
        given = as_texts(texts)
        return list(map(without, given, self.removals(given, min_score)))

    def removals(self, texts: Sequence[str], min_score: float) -> list[list[Span]]:
        if not (isinstance(min_score, float | np.floating) and 0 < min_score <= 0.5):
            raise BadInput("the minimum score for redacting must be above 0 and at most 0.5, as in 0.02")
        spans: list[list[Span]] = [[] for _ in texts]
        for row, shift, part in self._in_parts(texts):
            removed = removals(part, self.labels, min_score)
            spans[row] += [Span(start + shift, end + shift, label) for start, end, label in removed]
        return spans

    def _in_parts(self, texts: Sequence[str]) -> Iterator[tuple[int, int, Tagged]]:
        """A huge text is parted at line breaks. Each part comes with its text's number, and its offset."""
        parts = [(row, start, end) for row, text in enumerate(texts) for start, end in _parts(text)]
        tagged = self.tagged([texts[row][start:end] for row, start, end in parts])
        return ((row, start, one) for (row, start, _), one in zip(parts, tagged, strict=True))

    def _best_of_each_kind(self, found: list[list[Entity]]) -> Floats:
        best = np.zeros((len(found), len(self.labels)), np.float32)
        places = {kind: place for place, kind in enumerate(self.labels)}
        for row, entities in zip(best, found, strict=True):
            np.maximum.at(row, [places[one.label] for one in entities], [one.score for one in entities])
        return best


def _parts(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    while len(text) - start > CHARS_AT_ONCE:
        limit = start + CHARS_AT_ONCE
        breaks = (one.match(text, limit - CHARS_AT_ONCE // 2, limit) for one in LAST_BREAKS)
        end = next((found.end() for found in breaks if found), limit)
        yield start, end
        start = end
    yield start, len(text)
