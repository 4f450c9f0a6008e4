"""A text's entities, and how they are kept as its one entry in `Dataset.labels`.

Each kind is a tag of the text, with its offsets as that tag's details. So whatever counts, holds back or
deals rows by their tags does so by kind.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from fedp2p.data.dataset import join_details, split_details


class Span(NamedTuple):
    start: int  # in code points, as Python counts
    end: int  # the first one after it
    label: str


def join_spans(spans: Iterable[Span]) -> str:
    offsets = defaultdict[str, list[str]](list)
    for start, end, label in sorted(set(spans)):
        offsets[label].append(f"{start}-{end}")
    return join_details({label: " ".join(pairs) for label, pairs in offsets.items()})


def split_spans(entry: str) -> list[Span]:
    """In the text's order."""
    return sorted(
        Span(int(start), int(end), label)
        for label, pairs in split_details(entry).items()
        for start, end in (pair.split("-") for pair in pairs.split())
    )
