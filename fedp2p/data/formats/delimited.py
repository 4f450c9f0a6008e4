"""CSV and its relatives. Parsing is strict, so that bad quoting is an error."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, repeat
from operator import itemgetter
from typing import Any, NamedTuple

from fedp2p.data.columns.names import TITLE_ROWS, count_names
from fedp2p.data.formats import csv_writer
from fedp2p.data.formats.content import Content
from fedp2p.data.formats.table import Record, Row, Source, Table, tidy
from fedp2p.errors import BadInput

ONE_COLUMN = "\x1f"  # a separator that doesn't occur in text
_SEPARATORS = "\t|;,"  # a tie goes to the one that is rarest in prose
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)
_SHARD_HEADER = re.compile(r'"text","labels?"(?:,"group")?\n')
_SHARD_ROW = re.compile(r'"(?:[^"]++|"")*+"(?:,"(?:[^"]++|"")*+"){1,2}\n')
_IN_APOSTROPHES = re.compile(r"(?:^|[\t|;,])'.*'(?:[\t|;,]|\s*$)")
_ESCAPE = re.compile(r"\\.")
_SPECIAL_ESCAPES = {r"\N": "", r"\n": " ", r"\r": " ", r"\t": " "}  # \N is a database's NULL
_SAMPLE_CHARS = 2**20
_SAMPLE_ROWS = 500
_REGULAR = 0.6


class _Dialect(NamedTuple):
    separator: str
    quote: str | None = '"'
    escape: str | None = None

    def reader(self, lines: Iterable[str], *, strict: bool = True) -> Any:
        if self.escape:
            lines = (_ESCAPE.sub(lambda one: _SPECIAL_ESCAPES.get(one[0], one[0]), line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )


class _BadQuote(BadInput):
    pass


def read_delimited(content: Content, wanted: frozenset[str]) -> Source:
    sample = next(content.pieces(_SAMPLE_CHARS), "")
    hint = _EXCEL_HINT.match(sample)

    def lines() -> Iterator[str]:
        return islice(content.lines(), bool(hint), None)

    like_shard = bool(_SHARD_HEADER.match(sample))
    separator = "," if like_shard else hint[1] if hint else _find_separator(sample, wanted)
    content.check_counts(separator)
    ours = like_shard and _is_shard(lines())

    def parsed(dialect: _Dialect) -> Source:
        source = Source(
            lambda: _records(dialect.reader(lines()), bool(hint), ours),
            "line",
            separator=dialect.separator,
            lines=content.lines,
            is_shard=ours,
        )
        if content.streamed:
            return source
        table = Table(source, source.records())  # so that it is parsed only once
        return replace(source, records=lambda: zip(table.positions, table.rows, repeat("")))

    for dialect in () if ours else _dialects(lines, sample, separator):
        with suppress(_BadQuote):
            source = parsed(dialect)
            widths = Counter(map(len, filter(any, map(itemgetter(1), source.records()))))
            # A title is narrower than the rows. A row that is wider has been cut in the wrong place.
            is_table = widths and widths.most_common(1)[0][0] == max(widths) >= 1 + (dialect.quote == "'")
            if is_table and (dialect.quote or len(widths) == 1):
                return source
    return parsed(_Dialect(separator))


def _find_separator(sample: str, wanted: frozenset[str]) -> str:
    """Not left to a general detector, which cuts a list of sentences at their commas."""
    lines = list(io.StringIO(sample, newline=""))
    splits: dict[str, list[Row]] = {
        one: list(map(tuple, islice(filter(any, _Dialect(one).reader(lines, strict=False)), _SAMPLE_ROWS)))
        for one in _SEPARATORS
    }
    if nothing_else := [separator for separator, rows in splits.items() if not rows]:
        return nothing_else[0]

    def names_found(separator: str) -> int:
        top = splits[separator][:TITLE_ROWS]
        return max((count_names(row, wanted) for row in top if len(row) > 1), default=0)

    def merit(separator: str) -> tuple[bool, bool, float]:
        widths = Counter(len(row) for row in splits[separator] if len(row) > 1)
        regularity = max(widths.values(), default=0) / len(splits[separator])
        follows_quotes = regularity > _REGULAR and f'"{separator}"' in lines[0]
        return names_found(separator) > 1, follows_quotes, regularity

    best = max(_SEPARATORS, key=merit)
    (named, _, regularity), first = merit(best), splits[best][0]
    if named or (len(first) > 1 and count_names(first, wanted)):
        return best
    one_name = count_names(first, wanted) and not names_found(best)
    return best if regularity > _REGULAR and not one_name else ONE_COLUMN


def _dialects(lines: Callable[[], Iterator[str]], sample: str, separator: str) -> Iterator[_Dialect]:
    """Those that the file could be in, likeliest first: RFC 4180, or one with backslashes or apostrophes."""
    top = sample.splitlines()[:_SAMPLE_ROWS]
    tried = [_Dialect(separator), _Dialect(separator, '"', "\\")]
    if sum(bool(_IN_APOSTROPHES.search(line[:1000])) for line in top) > len(top) / 2:
        separators = _SEPARATORS if separator == ONE_COLUMN else separator
        tried = [_Dialect(one, "'", escape) for one in separators for escape in (None, "\\")] + tried
    elif separator not in ("\t", ONE_COLUMN):
        tried.append(_Dialect(separator, "'"))
    # Tab-separated files and lists of texts are often written with no quoting at all.
    if separator in ("\t", ONE_COLUMN):
        tried.append(_Dialect(separator, None))
    for dialect in tried:
        if dialect.quote != "'" or any(_IN_APOSTROPHES.search(line[:1000]) for line in lines()):
            yield dialect


def _is_shard(lines: Iterable[str]) -> bool:
    """Whether a file is laid out exactly as our shards are. In any other, an apostrophe is the user's own."""
    row, quotes = [], 0
    for line in lines:
        row.append(line)
        if (quotes := quotes + line.count('"')) % 2 == 0:
            if not _SHARD_ROW.fullmatch("".join(row)):
                return False
            row.clear()
    return not row


def _records(reader: Any, skipped: int, is_shard: bool) -> Iterator[Record]:
    read = 0
    try:
        for cells in reader:
            line, read = read + 1, reader.line_num
            clean = csv_writer.restore if is_shard else str.strip if line == read else tidy
            yield line + skipped, tuple(map(clean, cells)), ""
    except csv.Error:
        raise _BadQuote(
            f"line {read + 1 + skipped} opens a quote that doesn't close at the end of a cell; "
            'put the whole cell in quotes and double each quote inside it (""), or save as xlsx'
        ) from None
