"""A text whose words each have a chance of each tag, and the entities that follow from those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from fedp2p.model import Floats
from fedp2p.tasks.entities.tags import Numbers, runs_of


class Entity(Struct, frozen=True):
    """A span of the text as it was given, counted in code points: `text[start:end]` in Python."""

    start: int
    end: int
    label: str
    score: Annotated[float, Meta(description="The chance that span and label are exactly right.")]


@dataclass(frozen=True, eq=False)
class Tagged:
    text: str
    words: Numbers  # (words, 2), in characters
    chances: Floats  # (words, tags)

    def entities(self, kinds: Sequence[str]) -> list[Entity]:
        """With raw scores. Each word takes its likeliest tag, as in the stock pipeline, so both agree."""
        found: list[Entity] = []
        for one in self._runs(kinds):
            if not found or one.start >= found[-1].end:
                found.append(one)
            elif one.end - one.start > found[-1].end - found[-1].start:  # several tokens share a character
                found[-1] = one
        return found

    def _runs(self, kinds: Sequence[str]) -> Iterator[Entity]:
        for first, after, kind in runs_of(self.chances.argmax(axis=1)):
            begins, goes_on = self.chances[first : after + 1, 1 + 2 * kind : 3 + 2 * kind].T
            inside, beyond = goes_on[1 : after - first], goes_on[after - first :]
            score = (begins[0] + goes_on[0]) * inside.prod() * (1 - beyond.sum())
            start, end = int(self.words[first, 0]), int(self.words[after - 1, 1])
            if kept := (whole := self.text[start:end]).strip():  # some tokenizers count a space in
                start += len(whole) - len(whole.lstrip())
                yield Entity(start, start + len(kept), kinds[kind], min(1.0, max(0.0, float(score))))
