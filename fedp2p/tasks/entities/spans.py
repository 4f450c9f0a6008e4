"""A text's entities, and how they are kept as its one entry in `Dataset.labels`."""

from collections.abc import Iterable
from typing import NamedTuple

from fedp2p.data.dataset import join_tags, split_tags


class Span(NamedTuple):
    start: int  # in code points, as Python counts
    end: int  # the first one after it
    label: str


def join_spans(spans: Iterable[Span]) -> str:
    return join_tags(f"{label}\t{start}\t{end}" for start, end, label in spans)


def split_spans(entry: str) -> list[Span]:
    """In the text's order."""
    cells = (one.split("\t") for one in split_tags(entry))
    return sorted(Span(int(start), int(end), label) for label, start, end in cells)
