"""Labelled rows, as the rest of the program sees them."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Dataset:
    texts: list[str]
    labels: list[str]
    text_column: str = "text"
    label_column: str = "label"
    dropped: dict[str, int] = field(default_factory=dict)  # reason to rows
    extra_rows: int = 0  # the last so many are from another set, and are never scored


# The built-in sample: support tickets in three labels, model-written and model-labelled.
SAMPLE_TRAIN = Path(__file__).with_name("tickets-train.csv")
SAMPLE_TEST = Path(__file__).with_name("tickets-test.csv")
