"""CSV and its relatives: find the separator, then parse strictly, so that bad quoting is an error."""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from fedp2p.data.columns.names import TITLE_ROWS, count_names
from fedp2p.data.formats import csv_writer, limits
from fedp2p.data.formats.table import Row, Table, tidy
from fedp2p.errors import BadInput

_SEPARATORS = "\t|;,"  # a tie goes to the one that is rarest in prose
_ONE_COLUMN = "\x1f"  # a separator that doesn't occur in text
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|.+")
_SAMPLE_CHARS = 2**20
_SAMPLE_ROWS = 500


def read_delimited(text: str, wanted: frozenset[str]) -> Table:
    csv.field_size_limit(limits.MAX_BYTES)
    if csv_writer.is_shard(text):
        separator = ","
    elif hint := _EXCEL_HINT.match(text):
        separator, text = hint[1], text[hint.end() :]
    else:
        separator = _find_separator(text[:_SAMPLE_CHARS], wanted)
    limits.check_shape(max(text.count("\n"), text.count("\r")), 1)
    limits.check_cells(text.count(separator))
    try:
        return _parse(text, separator, quoted=True)
    except BadInput:
        # Tab-separated files and lists of texts are often written with no quoting at all.
        if separator not in ("\t", _ONE_COLUMN):
            raise
        table = _parse(text, separator, quoted=False)
        if len({len(row) for row in table.rows if any(row)}) > 1:
            raise
        return table


def _find_separator(sample: str, wanted: frozenset[str]) -> str:
    splits = {separator: _split_leniently(sample, separator) for separator in _SEPARATORS}
    if nothing_else := [separator for separator, rows in splits.items() if not rows]:
        return nothing_else[0]

    def names_found(separator: str) -> int:
        top = splits[separator][:TITLE_ROWS]
        return max((count_names(row, wanted) for row in top if len(row) > 1), default=0)

    best = max(_SEPARATORS, key=lambda each: (names_found(each) > 1, _regularity(splits[each])))
    rows = splits[best]
    if names_found(best) > 1:
        return best
    if len(rows[0]) == 1 and count_names(rows[0], wanted) and not names_found(best):
        return _ONE_COLUMN
    headed = len(rows[0]) > 1 and count_names(rows[0], wanted)
    return best if headed or _regularity(rows) > 0.6 else _ONE_COLUMN


def _split_leniently(sample: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(sample, newline=""), delimiter=separator, skipinitialspace=True)
    return [tuple(row) for row in islice(filter(any, reader), _SAMPLE_ROWS)]


def _regularity(rows: list[Row]) -> float:
    """The share of rows that split into the commonest number of columns, two or more."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values()) / len(rows) if widths else 0.0


def _parse(text: str, separator: str, *, quoted: bool) -> Table:
    ours = csv_writer.is_shard(text)
    clean = csv_writer.restore if ours else tidy
    source: list[str] = []  # the lines of the row being parsed
    reader = csv.reader(
        _lines(text, source),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    rows: list[Row] = []
    positions = array("L")
    spanning = {}
    line = 1
    try:
        for row in reader:
            if len(source) > 1:
                spanning[len(rows)] = "".join(source)
            source.clear()
            rows.append(tuple(map(clean, row)))
            positions.append(line)
            line = reader.line_num + 1
    except csv.Error:
        raise BadInput(
            f"line {line} opens a quote that doesn't close at the end of a cell; "
            'put the whole cell in quotes and double each quote inside it (""), or save as xlsx'
        ) from None
    limits.check_shape(1, max(map(len, rows), default=0))
    return Table(rows, positions, "line", separator=separator, spanning=spanning, is_shard=ours)


def _lines(text: str, seen: list[str]) -> Iterator[str]:
    for match in _LINE.finditer(text):
        seen.append(match[0])
        yield match[0]
