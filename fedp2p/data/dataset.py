"""Labelled rows, as the rest of the program sees them."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Dataset:
    texts: list[str]
    labels: list[str]
    text_column: str = "text"
    label_column: str = "label"
    dropped: dict[str, int] = field(default_factory=dict)  # reason to rows
    extra_rows: int = 0  # the last so many are from another set, and are never scored
