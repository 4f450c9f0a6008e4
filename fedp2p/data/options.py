"""The user's choices of how a file is read."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from fedp2p.config.option import flag
from fedp2p.config.plan import FEW_LABELS
from fedp2p.data.columns.names import ColumnChoice, column_name, column_number, listed_columns
from fedp2p.errors import BadInput


@dataclass(frozen=True)
class Reading:
    """Columns go by name, by path or by number from 1."""

    text_column: Annotated[
        ColumnChoice | None, flag("names, paths or numbers from 1, joined (default: recognised)", "A,B")
    ] = None
    label_column: Annotated[
        ColumnChoice | None, flag("name, path or number from 1 (default: recognised)", "COLUMN")
    ] = None
    label_map: Annotated[Mapping[str, str], flag("rename labels, as in 4=0,0=1", "OLD=NEW,...")] = field(
        default_factory=dict
    )
    labels: tuple[str, ...] | None = None  # applies after `label_map`
    known: frozenset[str] = frozenset()  # a column that mostly holds these is one of labels
    encoding: Annotated[str | None, flag("such as windows-1252 (default: UTF-8)")] = None
    sheet: Annotated[str | None, flag("of a workbook (default: the one with the rows)")] = None
    multi_label: bool = False
    task: str = "labels"  # as in the plan; `tasks/rows.py` picks the reader by it
    markup: str = "strip"  # as in the plan
    label_separator: Annotated[str | None, flag("between a cell's tags (default: recognised)", "TEXT")] = None
    annotates: Annotated[
        tuple[str, ...] | None,
        flag("the tags that these rows were checked for (default: those that they use)", "A,B|all"),
    ] = None
    trained_columns: tuple[str, ...] = ()  # a model's text columns, for a file that has them
    keep: str | None = None  # columns whose cells are handed on with each row
    group_column: Annotated[
        str | None, flag("rows with one value, such as a customer, validate together", "COLUMN")
    ] = None
    only_scored: bool = False  # then the rows are not split, and need no group column
    per_file: tuple[tuple[Path, Mapping[str, Any]], ...] = ()  # fields that are otherwise for one file

    def __post_init__(self) -> None:
        try:
            io.TextIOWrapper(io.BytesIO(), "utf-8" if self.encoding is None else self.encoding)
        except (LookupError, ValueError):
            raise BadInput(
                f"--encoding {self.encoding!r} is unknown; give one such as windows-1252, utf-16 or shift-jis"
            ) from None

    def knowing(self, labels: Iterable[str]) -> "Reading":
        """For rows that are only scored. Among many labels, they may have each just once."""
        known = frozenset(labels)
        return replace(self, only_scored=True, known=known if len(known) > FEW_LABELS else self.known)

    def of_each(self, paths: Sequence[Path]) -> list["Reading"]:
        """A file that is named twice, as for two of its sheets, takes its entries in turn."""
        left, readings = list(self.per_file), []
        for path in paths:
            place = next((place for place, (file, _) in enumerate(left) if file == path), None)
            readings.append(self if place is None else replace(self, **left.pop(place)[1]))
        return readings

    @property
    def wanted_names(self) -> frozenset[str]:
        """The names of columns that were given. They help to spot the header."""
        flags = self.text_column, self.label_column, self.keep, self.group_column
        given = [value for value in flags if value is not None]
        names = [name for value in given for name in listed_columns(value)]
        names += self.trained_columns if self.text_column is None else ()
        names += [
            one for one in given if isinstance(one, str) and not all(map(column_number, listed_columns(one)))
        ]
        return frozenset(column_name(name) for name in names if column_number(name) is None)

    @property
    def counts_columns(self) -> bool:
        given = [value for value in (self.text_column, self.label_column) if value is not None]
        return bool(given) and all(column_number(name) for value in given for name in listed_columns(value))
