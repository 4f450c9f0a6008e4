"""A file's cells as text, before anything is known about its header or columns."""

import json
import math
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice

from fedp2p.data.formats import limits
from fedp2p.decoding import well_formed

Row = tuple[str, ...]


# Its position as the user's editor shows it, its cells, and why its tool says not to train on it, if so.
Record = tuple[int, Row, str]


@dataclass(frozen=True)
class Source:
    """A file's rows, which can be read any number of times without being held."""

    records: Callable[[], Iterator[Record]]
    unit: str = "row"
    names: Sequence[str] | None = None  # of formats that name their columns; it may grow during a reading
    separator: str | None = None
    lines: Callable[[], Iterable[str]] = tuple  # as they were typed, if cells may have slipped
    is_shard: bool = False  # its rows have passed through the reader once already
    is_worksheet: bool = False  # a shard that `fedp2p suggest` wrote, whose labels a person has typed
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of columns that stored ids
    label_names: set[str] = field(default_factory=set)  # columns in which a tool put its annotations
    warnings: set[str] = field(default_factory=set)


class Table:
    def __init__(self, source: Source, records: Iterable[Record]) -> None:
        self.source = source
        self.rows: list[Row] = []  # blank ones too; they may differ in length
        self.positions = array("L")
        self.unlabelled: dict[int, str] = {}
        records = iter(records)
        cells = widest = 0
        while block := list(islice(records, 256)):
            positions, rows, reasons = zip(*block, strict=True)
            self.unlabelled.update(compress(enumerate(reasons, len(self.rows)), reasons))
            self.rows += rows
            self.positions.extend(positions)
            cells, widest = cells + sum(map(len, rows)), max(widest, *map(len, rows))
            limits.check_table(len(self.rows), widest, cells)

    def column(self, column: int, indexes: Iterable[int]) -> list[str]:
        return [row[column] if column < len(row) else "" for row in map(self.rows.__getitem__, indexes)]

    def place(self, index: int) -> str:
        return f"{self.source.unit} {self.positions[index]}"


class ListCell(str):
    """A cell that its format knows to be a list, so that no item is ever split or taken for another."""

    items: Row

    @classmethod
    def of(cls, values: Iterable[object]) -> "ListCell":
        items = tuple(filter(None, map(cell_text, values)))
        cell = cls(json.dumps(items) if len(items) > 1 else "".join(items))
        cell.items = items
        return cell


def cell_at(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def text_at(row: Row, columns: Sequence[int]) -> str:
    """The row's text: its filled cells in these columns, joined by a space."""
    if len(columns) == 1 and type(cell := cell_at(row, columns[0])) is str:
        return cell
    cells = [cell_at(row, column) for column in columns]
    return " ".join(" ".join(cell.items) if isinstance(cell, ListCell) else cell for cell in cells if cell)


def tidy(cell: str) -> str:
    """The cell without what depends on how it was saved: padding and the kind of line break."""
    return cell.strip().replace("\r\n", "\n").replace("\r", "\n")


def cell_text(value: object) -> str:
    """A typed cell as it would read in a CSV file."""
    match value:
        case ListCell():
            return value
        case str():
            return tidy(well_formed(value).replace("\0", ""))  # CSV can't hold one
        case None:
            return ""
        case float() if math.isnan(value):
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case list() | tuple() | set() | frozenset():
            return ListCell.of(value)
        case dict():
            return json.dumps(value, default=str)
    return well_formed(str(value))
