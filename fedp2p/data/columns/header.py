"""Find a table's header under any title, or find that it has none."""

from collections import Counter
from dataclasses import dataclass
from itertools import islice

from fedp2p.data.columns.names import LABEL_NAMES, TEXT_NAMES, TITLE_ROWS, column_name, count_names, name_rank
from fedp2p.data.columns.profile import Profile, is_code, profile_columns
from fedp2p.data.formats.table import Row, Table
from fedp2p.data.labels import canonical_label, is_number, may_be_missing
from fedp2p.errors import BadInput

_WIDTH_SAMPLE_ROWS = 1000
_ENOUGH_ROWS = 10
_NAME_WORDS = 2


@dataclass(frozen=True)
class Header:
    names: Row  # one for each column; empty where it has none
    start: int  # the index of the first row below
    quotable: bool = True  # False for a guess, which could be somebody's text
    spelt: Row = ()  # the names as the file has them


def find_header(table: Table, wanted: frozenset[str], *, by_number: bool) -> Header:
    """`by_number` says that the user counted columns, so a doubtful first row is data."""
    if table.source.names is not None:
        return _header(tuple(table.source.names), 0)
    rows = table.rows
    top = list(islice((index for index, row in enumerate(rows) if any(row)), TITLE_ROWS))
    for index in top:
        if count_names(rows[index], wanted) > 1:
            return _header(rows[index], index + 1)

    sample = list(islice(filter(any, rows), _WIDTH_SAMPLE_ROWS))
    width = _commonest([len(row) for row in sample])
    filled = _commonest([_filled(row) for row in sample])
    # A title fills fewer cells than a row does. A header may leave one out, above an index.
    least = max(filled - 1, min(filled, 2))
    first = next((index for index in top if _filled(rows[index]) >= least), top[0])
    row = rows[first]
    below = profile_columns([other for other in rows[first + 1 :] if other != row], width)
    if _names_a_column(row, below, wanted) or _is_numbering(row):
        return _header(row, first + 1)
    if _stands_out(row, below):
        if not _could_be_data(row, below):
            return Header(tuple(map(column_name, row)), first + 1, quotable=False, spelt=row)
        if not by_number:
            raise BadInput(
                f"{table.place(first)} could be a header or a row of data; give --text-column and "
                "--label-column, as names if it is a header and as numbers from 1 if it is not"
            )
    return Header(("",) * width, 0)


def _header(row: Row, start: int) -> Header:
    return Header(tuple(map(column_name, row)), start, spelt=row)


def _filled(row: Row) -> int:
    return sum(map(bool, row))


def _commonest(numbers: list[int]) -> int:
    return Counter(numbers).most_common(1)[0][0]


def _names_a_column(row: Row, below: list[Profile], wanted: frozenset[str]) -> bool:
    # A label such as "feedback" is also a column's name, but a label comes again further down.
    if any(canonical_label(cell) in column.values for cell, column in zip(row, below, strict=False)):
        return False
    names = [column_name(cell) for cell in row]
    texts = [name for name in names if name_rank(name, TEXT_NAMES) is not None]
    labels = [name for name in names if name_rank(name, LABEL_NAMES) is not None]
    # "review_text" is surely a name. "great review" is one only beside a name for the labels.
    sure = any(" " not in name for name in texts + labels) or bool(texts and labels)
    return sure or bool(count_names(row, wanted))


def _is_numbering(row: Row) -> bool:
    """pandas heads unnamed columns 0, 1, 2."""
    cells = [cell for cell in row if cell]
    return len(cells) > 1 and cells == [str(number) for number in range(len(cells))]


def _stands_out(row: Row, below: list[Profile]) -> bool:
    """Whether the row breaks the pattern of every column that has one."""
    breaks = [
        not is_code(cell) if column.coded and not column.repeats else _is_new_word(cell, column)
        for cell, column in zip(row, below, strict=False)
        if cell and (column.coded or column.repeats)
    ]
    return bool(breaks) and all(breaks)


def _is_new_word(cell: str, column: Profile) -> bool:
    label = canonical_label(cell)
    return label not in column.values and not may_be_missing(label) and not is_number(label)


def _could_be_data(row: Row, below: list[Profile]) -> bool:
    """A word above ids or dates is a name. A new word above labels may be a rare label."""
    coded = [column for cell, column in zip(row, below, strict=False) if cell and column.coded]
    if any(not column.repeats for column in coded):
        return False
    if any(len(cell.split()) > _NAME_WORDS for cell in row):
        return True
    return not coded and max(column.filled for column in below) < _ENOUGH_ROWS
