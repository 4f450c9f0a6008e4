"""Write CSV in which no cell runs as a formula when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

# Cells that already start with apostrophes get one more, which makes the guard reversible.
_ACTIVE = re.compile(r"'*(?:[\t\r]|\s*[=+\-@])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(?:\.[0-9]+)?")  # harmless, and a common label

# What a spreadsheet would save differently: numbers, dates, times, amounts and truth values.
_VALUE = re.compile(
    r"""'*+(?: (?=\D*+\d)(?:[\W\d]|[ap]m|[etz]|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*+)++
             | true | false | \#\S+[!?] | \#n/a )""",
    re.VERBOSE | re.IGNORECASE,
)


class Verbatim(str):
    """A cell that must come back from a spreadsheet as it is, even if it looks like a number or a date."""


def write_csv(stream: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Open a file for `stream` with `newline=""`. Numbers are written bare."""
    # Every text is quoted, so that a spreadsheet that splits on semicolons finds no new cell inside one.
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_guard, header))
    writer.writerows(map(_guard, row) for row in rows)


def restore(cell: str) -> str:
    """The text of a shard's cell, with the guard taken off."""
    return cell[1:] if cell.startswith("'") and _ACTIVE.match(cell) else cell


def restore_verbatim(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _VALUE.fullmatch(cell) else restore(cell)


def _guard(cell: object) -> object:
    if isinstance(cell, Verbatim) and _VALUE.fullmatch(cell):
        return f"'{cell}"
    if isinstance(cell, str) and _ACTIVE.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
