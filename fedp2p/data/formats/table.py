"""A file's cells as text, before anything is known about its header or columns."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Row = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    rows: list[Row]  # blank ones too; they may differ in length
    positions: Sequence[int]  # each row's number, as the user's editor shows it
    unit: str = "row"
    names: Row | None = None  # set by formats that name their columns outside the rows
    separator: str | None = None
    spanning: Mapping[int, str] = field(default_factory=dict)  # index to source, for rows of several lines
    is_shard: bool = False  # its rows have passed through the reader once already

    def place(self, index: int) -> str:
        return f"{self.unit} {self.positions[index]}"


def cell_at(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def tidy(cell: str) -> str:
    """The cell without what depends on how it was saved: padding and the kind of line break."""
    return cell.strip().replace("\r\n", "\n").replace("\r", "\n")


def cell_text(value: object) -> str:
    """A typed cell as it would read in a CSV file."""
    match value:
        case str():
            return tidy(value.replace("\0", ""))  # CSV can't hold one
        case None | []:
            return ""
        case float() if math.isnan(value):
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case [only]:
            return cell_text(only)
        case list() | dict():
            return json.dumps(value, default=str)
    return str(value)
