"""Labelled rows, as the rest of the program sees them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fedp2p.data.spelling import as_spelt_in

EVERY_TAG = ("all",)  # as the value of --annotates
_BETWEEN_TAGS = "\n"  # no canonical label holds one
_BEFORE_DETAILS = "\t"  # nor one of these


def join_tags(tags: Iterable[str]) -> str:
    """A row's tags as its one entry in `Dataset.labels`. Equal sets give equal entries."""
    return _BETWEEN_TAGS.join(sorted(set(tags)))


def split_tags(entry: str) -> tuple[str, ...]:
    """The labels in an entry of `Dataset.labels`: exactly one, unless the rows are multi-label."""
    if _BEFORE_DETAILS in entry:
        return tuple(split_details(entry))
    return tuple(entry.split(_BETWEEN_TAGS)) if entry else ()


def join_details(details: Mapping[str, str]) -> str:
    """As `join_tags`, with a line of text for each tag that only its task reads, such as where it applies."""
    return join_tags(f"{tag}{_BEFORE_DETAILS}{one}" if one else tag for tag, one in details.items())


def split_details(entry: str) -> dict[str, str]:
    return dict(line.partition(_BEFORE_DETAILS)[::2] for line in entry.split(_BETWEEN_TAGS) if line)


class TextRow(NamedTuple):
    position: int  # its line or row number in its file
    text: str
    kept: tuple[str, ...]  # its cells in `Reading.keep`
    group: str  # its cell in `Reading.group_column`, if its file has that


@dataclass(frozen=True)
class Dataset:
    texts: list[str]
    labels: list[str]  # for each text its label or, if `multi_label`, its `join_tags` or `join_details`
    text_columns: tuple[str, ...] = ("text",)  # joined in this order
    label_column: str = "label"
    dropped: dict[str, int] = field(default_factory=dict)  # reason to rows
    extra_rows: int = 0  # the last so many are from another set, and are never scored
    multi_label: bool = False
    annotates: tuple[str, ...] | None = None  # the tags that the user listed, or EVERY_TAG
    warnings: tuple[str, ...] = ()  # sentences that hold no training text
    changed: Mapping[str, int] = field(default_factory=dict)  # what was mended, and how often
    unused_text_columns: tuple[str, ...] = field(default=(), compare=False)
    # Of each row as read from a file: its line or row number there, and its cells in `Reading.keep`.
    positions: Sequence[int] = field(default=(), compare=False)
    kept: Sequence[tuple[str, ...]] = field(default=(), compare=False)
    kept_names: tuple[str, ...] = ()
    groups: Sequence[str] = ()  # with a group column, its cell in each row but the extra ones; "" is no group

    @property
    def text_column(self) -> str:
        return ",".join(self.text_columns)

    def tags(self) -> list[tuple[str, ...]]:
        return list(map(split_tags, self.labels))

    def label_counts(self) -> dict[str, int]:
        """The rows of each label, in the labels' order."""
        counts = Counter[str]()
        for entry, rows in Counter(self.labels).items():
            counts.update(dict.fromkeys(split_tags(entry), rows))
        return dict(sorted(counts.items()))

    def annotated(self, labels: Sequence[str]) -> list[bool]:
        """For each of a federation's tags, whether a row here that lacks it is a real negative."""
        if self.annotates == EVERY_TAG:
            return [True] * len(labels)
        own = set(self.label_counts() if self.annotates is None else self.annotates)
        spelt = set(as_spelt_in(labels, own).values())
        return [label in spelt for label in labels]

    def select(self, rows: Sequence[int]) -> "Dataset":
        """These rows, with nothing about the file that they came from."""
        texts, labels = [self.texts[row] for row in rows], [self.labels[row] for row in rows]
        groups = [self.groups[row] for row in rows if row < len(self.groups)] or ()
        return Dataset(texts, labels, multi_label=self.multi_label, annotates=self.annotates, groups=groups)


# The built-in sample: support tickets in three labels, model-written and model-labelled.
SAMPLE_TRAIN = Path(__file__).with_name("tickets-train.csv")
SAMPLE_TEST = Path(__file__).with_name("tickets-test.csv")
