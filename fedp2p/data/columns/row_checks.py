"""Refuse rows whose cells have slipped: they parse, and would train on the wrong thing."""

from collections import Counter
from collections.abc import Container

from fedp2p.config.plan import MAX_LABEL_CHARS
from fedp2p.data.columns.header import Header
from fedp2p.data.columns.label_checks import is_sentence
from fedp2p.data.formats.table import Table
from fedp2p.data.labels import canonical_label
from fedp2p.errors import BadInput

_QUOTE_IT = "put any text that holds the separator in double quotes, or save as xlsx"


def check_widths(table: Table, header: Header) -> None:
    width = len(header.names)
    for index in range(header.start, len(table.rows)):
        row = table.rows[index]
        if len(row) > width and any(row[width:]):
            raise BadInput(f"{table.place(index)} has {len(row)} cells, not {width}; {_QUOTE_IT}")


def check_swallowed_rows(table: Table, label: int, text: int, known: Container[str]) -> None:
    """A stray quote pairs with a later one, and makes one valid cell of all the rows between them."""
    for index, source in table.spanning.items():
        column = label if label < text else label - len(table.rows[index])
        lines = [line.split(table.separator) for line in source.splitlines() if line.strip()]
        if len(lines) > 1 and all(_holds_label(cells, column, known) for cells in lines):
            raise BadInput(
                f"a quote on {table.place(index)} joins {len(lines)} lines that each look like a row; "
                'double a quote that belongs to a text ("") and put the text in quotes, or save as xlsx'
            )


def _holds_label(cells: list[str], column: int, known: Container[str]) -> bool:
    return len(cells) > 1 and -len(cells) <= column < len(cells) and canonical_label(cells[column]) in known


def check_lone_label(table: Table, index: int, column: int, counts: Counter[str]) -> None:
    """A label that only one row has may be a piece of that row's text."""
    row = table.rows[index]
    label = canonical_label(row[column])
    pushed_along = any(counts[canonical_label(cell)] > 1 for cell in row[column + 1 :])
    if pushed_along or is_sentence(label):
        raise BadInput(
            f"{table.place(index)} seems to have text in its label cell; {_QUOTE_IT}; "
            "if it is a real label, list the labels with --labels"
        )


def long_label_error(table: Table, index: int) -> BadInput:
    return BadInput(
        f"{table.place(index)} has a label of over {MAX_LABEL_CHARS} characters; "
        "shorten it, or choose another column with --label-column"
    )
