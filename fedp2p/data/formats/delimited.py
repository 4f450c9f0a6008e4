"""CSV and its relatives: find the dialect, then parse strictly, so that bad quoting is an error."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from fedp2p.data.columns.names import TITLE_ROWS, count_names
from fedp2p.data.formats import csv_writer, limits
from fedp2p.data.formats.content import Content
from fedp2p.data.formats.table import Record, Row, Source, tidy
from fedp2p.errors import BadInput

_SEPARATORS = "\t|;,"  # a tie goes to the one that is rarest in prose
_ONE_COLUMN = "\x1f"  # a separator that doesn't occur in text
_EXCEL_HINT = re.compile(r'"?sep=(.)"?(?=[\r\n])', re.IGNORECASE)
_SHARD_HEADERS = tuple(
    f'"text","{name}"{more}\n' for name in ("label", "labels") for more in ("", ',"group"')
)
_SHARD_ROW = re.compile(r'"(?:[^"]++|"")*+"(?:,"(?:[^"]++|"")*+"){1,2}\n')
_IN_APOSTROPHES = re.compile(r"(?:^|[\t|;,])'.*'(?:[\t|;,]|\s*$)")
_ESCAPE = re.compile(r"\\.")
_SPECIAL_ESCAPES = {r"\N": "", r"\n": " ", r"\r": " ", r"\t": " "}  # \N is a database's NULL
_SAMPLE_CHARS = 2**20
_SAMPLE_ROWS = 500
_DIALECT_SAMPLE_CHARS = 2**14

_Lines = Callable[[], Iterator[str]]


@dataclass(frozen=True)
class _Dialect:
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


def read_delimited(content: Content, wanted: frozenset[str]) -> Source:
    csv.field_size_limit(limits.MAX_BYTES)
    sample = _first_chars(content.lines(_SAMPLE_CHARS), _SAMPLE_CHARS)
    hint = _EXCEL_HINT.match(sample)

    def lines() -> Iterator[str]:
        return islice(content.lines(), bool(hint), None)

    like_shard = sample.startswith(_SHARD_HEADERS)
    separator = "," if like_shard else hint[1] if hint else _find_separator(sample, wanted)
    content.check_counts(separator)
    ours = like_shard and _is_shard(lines())
    dialect = _Dialect(",") if ours else _find_dialect(lines, sample, separator)
    clean = csv_writer.restore if ours else tidy
    return Source(
        lambda: _records(lines(), dialect, clean, first_line=1 + bool(hint)),
        "line",
        separator=dialect.separator,
        is_shard=ours,
    )


def _first_chars(lines: Iterable[str], count: int) -> str:
    taken = io.StringIO(newline="")
    for line in lines:
        if taken.write(line) and taken.tell() >= count:
            break
    return taken.getvalue()[:count]


def _find_separator(sample: str, wanted: frozenset[str]) -> str:
    """Not left to a general detector, which cuts a list of sentences at their commas."""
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
    reader = _Dialect(separator).reader(io.StringIO(sample, newline=""), strict=False)
    return [tuple(row) for row in islice(filter(any, reader), _SAMPLE_ROWS)]


def _regularity(rows: list[Row]) -> float:
    """The share of rows that split into the commonest number of columns, two or more."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    return max(widths.values()) / len(rows) if widths else 0.0


def _find_dialect(lines: _Lines, sample: str, separator: str) -> _Dialect:
    """RFC 4180, unless another dialect makes a table of the whole file where that one doesn't."""
    standard = _Dialect(separator)
    widths, bad_line = _widths(lines(), standard)
    top = sample.splitlines()[:_SAMPLE_ROWS]
    in_apostrophes = sum(bool(_IN_APOSTROPHES.search(line[:1000])) for line in top) > len(top) / 2
    if _is_table(widths) and not in_apostrophes:
        return standard
    evidence = sample[:_DIALECT_SAMPLE_CHARS].rpartition("\n")[0] + "\n"
    if bad_line:
        evidence += next(islice(lines(), bad_line - 1, None), "")[:_DIALECT_SAMPLE_CHARS]
    other = _database_dialect(evidence, separator) if in_apostrophes or "\\" in evidence else None
    if other and (in_apostrophes or other.quote == '"') and _is_table(_widths(lines(), other)[0]):
        return other
    # Tab-separated files and lists of texts are often written with no quoting at all.
    unquoted = replace(standard, quote=None)
    if bad_line and separator in ("\t", _ONE_COLUMN) and len(_widths(lines(), unquoted)[0]) == 1:
        return unquoted
    return standard


def _database_dialect(sample: str, separator: str) -> _Dialect | None:
    """Databases quote with apostrophes, or escape with backslashes."""
    import clevercsv  # slow to import, and most files are standard

    with warnings.catch_warnings(action="ignore"):
        delimiters = list(_SEPARATORS if separator == _ONE_COLUMN else separator)
        found = clevercsv.Detector().detect(sample, delimiters=delimiters)
    if not found or not found.delimiter or (separator == _ONE_COLUMN and found.quotechar != "'"):
        return None
    quote = "'" if found.quotechar == "'" else '"'
    return _Dialect(found.delimiter, quote, "\\" if found.escapechar == "\\" else None)


def _widths(lines: Iterable[str], dialect: _Dialect) -> tuple[Counter[int], int]:
    """How many rows have each number of cells; or no rows, and the line at which the quoting fails."""
    reader = dialect.reader(lines)
    try:
        return Counter(map(len, filter(any, reader))), 0
    except csv.Error:
        return Counter(), reader.line_num


def _is_table(widths: Counter[int]) -> bool:
    """A title is narrower than the rows. A row that is wider has been cut in the wrong place."""
    return bool(widths) and widths.most_common(1)[0][0] == max(widths)


def _is_shard(lines: Iterable[str]) -> bool:
    """Whether a file is laid out exactly as our shards are. In any other, an apostrophe is the user's own."""
    try:
        return all(_SHARD_ROW.fullmatch(typed) for _, _, typed in _parse(lines, _Dialect(","), 1))
    except BadInput:
        return False


def _records(
    lines: Iterable[str], dialect: _Dialect, clean: Callable[[str], str], first_line: int
) -> Iterator[Record]:
    for line, cells, typed in _parse(lines, dialect, first_line):
        row, bare = tuple(map(clean, cells)), typed.rstrip()
        # Prose has a space after its commas, and a stray quote runs over several lines.
        doubtful = "\n" in bare or "\r" in bare or (row and bare.endswith(f"{dialect.separator} {row[-1]}"))
        yield Record(line, row, typed if doubtful else "")


def _parse(lines: Iterable[str], dialect: _Dialect, first_line: int) -> Iterator[tuple[int, list[str], str]]:
    """Each row's line number, its cells, and the lines that it came from."""
    seen: list[str] = []

    def noted() -> Iterator[str]:
        for line in lines:
            seen.append(line)
            yield line

    line = first_line
    try:
        for cells in dialect.reader(noted()):
            yield line, cells, "".join(seen)
            line += len(seen)
            seen.clear()
    except csv.Error:
        raise BadInput(
            f"line {line} opens a quote that doesn't close at the end of a cell; "
            'put the whole cell in quotes and double each quote inside it (""), or save as xlsx'
        ) from None
