"""Find a table's header under any title, or find that it has none."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import islice

from fedp2p.data.columns.names import LABEL_NAMES, TEXT_NAMES, TITLE_ROWS, column_name, count_names, name_rank
from fedp2p.data.columns.profile import Profile, is_code, profile_columns
from fedp2p.data.formats.table import Row, Table, cell_at
from fedp2p.data.labels import canonical_label, is_number, may_be_missing

_WIDTH_SAMPLE_ROWS = 1000
_ENOUGH_ROWS = 10
_NAME_WORDS = 2
_SUBHEADING_WORDS = 4
_PATTERN_ROWS = 50
_RULE = re.compile(r"[-=+:][-=+: ]+")
_DIGIT = re.compile(r"\d")


@dataclass(frozen=True)
class Header:
    names: Row  # one for each column; empty where it has none
    start: int  # the index of the first row below
    quotable: bool = True  # False for a guess, which could be somebody's text
    spelt: Row = ()  # the names as the file has them
    more: tuple[Row, ...] = ()  # its further rows, such as a survey's questions or a rule
    doubtful: bool = False  # it could be a row of data


def find_header(table: Table, wanted: frozenset[str], *, by_number: bool) -> Header:
    """`by_number` says that the user counted columns, so a doubtful first row is data."""
    if table.source.names is not None:
        return _header(tuple(table.source.names), 0)
    rows = table.rows
    top = list(islice((index for index, row in enumerate(rows) if any(row)), TITLE_ROWS))
    for index in top:
        if count_names(rows[index], wanted) > 1:
            return _with_subheaders(table, index)

    sample = list(islice(filter(any, rows), _WIDTH_SAMPLE_ROWS))
    width = _commonest([len(row) for row in sample])
    filled = _commonest([_filled(row) for row in sample])
    # A title fills fewer cells than a row does. A header may leave one out, above an index.
    least = max(filled - 1, min(filled, 2))
    first = next((index for index in top if _filled(rows[index]) >= least), top[0])
    row, header = rows[first], _with_subheaders(table, first)
    below = profile_columns([other for other in rows[header.start :] if other != row], width)
    if header.more or _names_a_column(row, below, wanted) or _is_numbering(row):
        return header
    if _stands_out(row, below):
        above = (one for cell, one in zip(row, below, strict=False) if cell and one.coded)
        if any(_holds_ids(one) or not one.repeats for one in above):
            return header  # a word above ids or dates is a name
        doubtful = _could_be_data(row, below)
        if not (doubtful and by_number):
            return replace(header, quotable=False, doubtful=doubtful)
    return Header(("",) * width, 0)


def _with_subheaders(table: Table, first: int) -> Header:
    header = _header(table.rows[first], first + 1)
    below = list(
        islice((at for at in range(first + 1, len(table.rows)) if any(table.rows[at])), _PATTERN_ROWS)
    )
    for place, index in enumerate(below[:2] if len(header.names) > 1 else ()):
        if _is_subheader(table, index, below[2:], follows=place == len(header.more)):
            header = replace(header, start=index + 1, more=tuple(table.rows[at] for at in below[: place + 1]))
    return header


def _is_subheader(table: Table, index: int, below: list[int], *, follows: bool) -> bool:
    """It lacks the ids and dates that rows have, and has a word of its own where their values repeat."""
    row = table.rows[index]
    if all(cell.startswith('{"ImportId"') for cell in row if cell):  # under Qualtrics' questions
        return True
    if not follows or all(_RULE.fullmatch(cell) for cell in row if cell):
        return follows
    data = [table.rows[at] for at in below if table.rows[at] != row]
    columns = list(zip(row, profile_columns(data, len(row)), strict=True))
    ids = [cell for cell, one in columns if one.filled == len(data) and _holds_ids(one)]
    if not ids or sum(not _DIGIT.search(cell) for cell in ids) <= len(ids) / 2:
        return False
    own = [
        all(other == row or cell_at(other, at) != cell for other in table.rows[index:])
        for at, (cell, one) in enumerate(columns)
        if cell and one.repeats
    ]
    if any(ids):
        return bool(own) and all(own) and not any(may_be_missing(canonical_label(cell)) for cell in ids)
    return len(ids) > 1 and any(own) and all(len(cell.split()) <= _SUBHEADING_WORDS for cell in row)


def _holds_ids(column: Profile) -> bool:
    """Or dates. Short numbers that repeat are grades."""
    return (
        column.coded
        and bool(_DIGIT.search(column.example))
        and (len(column.example) > 4 or not column.repeats)
    )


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

    def is_check_box(cell: str, column: Profile) -> bool:  # which holds its own name where it is ticked
        return column.values == {canonical_label(cell)} and column.filled < max(one.filled for one in below)

    breaks = [
        not is_code(cell) if column.coded and not column.repeats else _is_new_word(cell, column)
        for cell, column in zip(row, below, strict=False)
        if cell and (column.coded or column.repeats) and not is_check_box(cell, column)
    ]
    return bool(breaks) and all(breaks)


def _is_new_word(cell: str, column: Profile) -> bool:
    label = canonical_label(cell)
    return label not in column.values and not may_be_missing(label) and not is_number(label)


def _could_be_data(row: Row, below: list[Profile]) -> bool:
    """A new word above labels may be a rare label."""
    if any(len(cell.split()) > _NAME_WORDS for cell in row):
        return True
    coded = any(cell and column.coded for cell, column in zip(row, below, strict=False))
    return not coded and max(column.filled for column in below) < _ENOUGH_ROWS
