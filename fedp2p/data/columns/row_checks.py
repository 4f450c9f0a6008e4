"""Refuse rows whose cells have slipped: they parse, and would train on the wrong thing."""

import re
from collections import Counter
from collections.abc import Container
from difflib import get_close_matches

from fedp2p.config.plan import MAX_LABEL_CHARS
from fedp2p.data.columns.header import Header
from fedp2p.data.columns.label_checks import is_sentence
from fedp2p.data.formats.table import Row, Table, cell_at
from fedp2p.data.labels import canonical_label, is_number
from fedp2p.errors import BadInput

_QUOTE_IT = "put any text that holds the separator in double quotes, or save as xlsx"
_SAMPLE_ROWS = 200
_LONGEST_NAME_WORDS = 6
_PROSE = re.compile(
    r"[!?.](?:\s|$)|\b(?:i|me|you|he|she|we|they|it|this|that|is|are|was|were|has|have|please)\b"
)


def check_widths(table: Table, header: Header) -> None:
    width = len(header.names)
    for index, row in enumerate(table.rows):
        if len(row) > width and any(row[width:]) and index >= header.start:
            raise too_wide(table.place(index), len(row), width)


def too_wide(place: str, cells: int, width: int) -> BadInput:
    return BadInput(f"{place} has {cells} cells, not {width}; {_QUOTE_IT}")


def spilled_rows(table: Table, header: Header, text: int) -> list[int]:
    """Rows whose text seems to go on in the next column, which has no name and is nearly empty."""
    if not header.names[text] or header.names[text + 1 : text + 2] != ("",):
        return []
    below = range(header.start, len(table.rows))
    spilled = [index for index in below if cell_at(table.rows[index], text + 1)]
    return spilled if len(spilled) <= len(below) / 5 else []


def check_swallowed_rows(table: Table, label: int, text: int, known: Container[str]) -> None:
    """A stray quote pairs with a later one, and makes one valid cell of all the rows between them."""
    if not (separator := table.source.separator) or table.source.is_shard:
        return
    for index, row in enumerate(table.rows):
        if "\n" not in (typed := separator.join(row)):
            continue
        column = label if label < text else label - len(row)
        lines = [line.split(separator) for line in typed.splitlines() if line.strip()]
        if separator == "\t" and len(lines) > 2 and len(lines[0]) == 1:  # a lone quote's tab was trimmed
            lines[0].insert(0, "")
        if len(lines) > 1 and all(_holds_label(cells, column, known) for cells in lines):
            raise BadInput(
                f"a quote on {table.place(index)} joins {len(lines)} lines that each look like a row; "
                'double a quote that belongs to a text ("") and put the text in quotes, or save as xlsx'
            )


def _holds_label(cells: list[str], column: int, known: Container[str]) -> bool:
    return len(cells) > 1 and -len(cells) <= column < len(cells) and canonical_label(cells[column]) in known


def check_lone_labels(table: Table, lone: list[tuple[int, str]], column: int, counts: Counter[str]) -> None:
    """A label that only one row has may be a piece of that row's text. `lone` has each, with its row."""
    usual = [label for label, rows in counts.items() if rows > 1]
    most_words = max((len(label.split()) for label in usual), default=0)
    usually_prose = any(is_sentence(label) and _PROSE.search(label) for label in usual)
    padded = _padded_rows(table) if lone else set()
    rarely_padded = len(padded) <= max(1, counts.total() / 10)
    sample = table.rows[:: len(table.rows) // _SAMPLE_ROWS + 1] if lone else []
    holding = Counter(at for row in sample for at in _label_places(row, counts))  # as a model's guesses would
    for index, label in lone:
        row = table.rows[index]
        cell = cell_at(row, column)
        strays = [at for at in _label_places(row, counts) if at != column and holding[at] < 2]
        misplaced = any(at > column for at in strays)
        by_the_text = column == len(row) - 1 or len(row) == 2
        cut_at_comma = rarely_padded and by_the_text and index in padded and not _resembles(label, usual)
        prose = not usually_prose and (_PROSE.search(label) or cell.endswith("."))
        too_long = len(label.split()) > max(2 * most_words, _LONGEST_NAME_WORDS)
        if misplaced or cut_at_comma or (is_sentence(label) and (strays or prose or too_long)):
            raise BadInput(
                f"{table.place(index)} seems to have text in its label cell; {_QUOTE_IT}; "
                "if it is a real label, list the labels with --labels"
            )


def _label_places(row: Row, counts: Counter[str]) -> list[int]:
    return [
        at
        for at, cell in enumerate(row)
        if len(cell) <= MAX_LABEL_CHARS and counts[canonical_label(cell)] > 1
    ]


def _padded_rows(table: Table) -> set[int]:
    """Those whose last cell follows a comma and a space, as in prose and unlike most tables."""
    if table.source.separator != ",":
        return set()
    rows = {position: index for index, position in enumerate(table.positions) if len(table.rows[index]) > 1}
    lines = ((rows[number], line) for number, line in enumerate(table.source.lines(), 1) if number in rows)
    return {index for index, line in lines if line.rstrip().endswith(f", {table.rows[index][-1]}")}


def _resembles(label: str, usual: list[str]) -> bool:
    return is_number(label) or bool(get_close_matches(label, usual, n=1, cutoff=0.8))


def long_label_error(table: Table, index: int) -> BadInput:
    return BadInput(
        f"{table.place(index)} has a label of over {MAX_LABEL_CHARS} characters; "
        "shorten it, or choose another column with --label-column"
    )
