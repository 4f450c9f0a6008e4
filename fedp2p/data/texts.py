"""Texts to classify, read in memory that doesn't grow with the file."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from fedp2p.data.columns import row_checks
from fedp2p.data.columns.choice import Columns
from fedp2p.data.columns.names import TITLE_ROWS
from fedp2p.data.dataset import TextRow
from fedp2p.data.formats.files import open_source
from fedp2p.data.formats.table import Record, Row, Source, Table, cell_at, text_at
from fedp2p.data.formats.worksheet import as_worksheet, worksheet_reading
from fedp2p.data.opening import checked_header, naming
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput

_SAMPLE_CELLS = 50_000
_SAMPLE_CHARS = 2**22


class Texts:
    """Iterates over each data row's text and kept cells, in order. An empty cell gives an empty text.
    Markup is left in, as the model takes it out.

    The columns are chosen from the first rows. The whole file is then checked and counted, so that an
    error comes before any answer."""

    def __init__(self, path: Path, source: Source, reading: Reading) -> None:
        source = as_worksheet(source)
        self._path, self._source, reading = path, source, worksheet_reading(source, reading)
        sample = Table(source, _first_records(source))
        self._header = checked_header(sample, reading)
        self.count = sum(1 for _ in self._rows())
        columns = Columns(sample, checked_header(sample, reading))  # later records may have brought names
        self.text_columns = columns.text(reading)
        columns.settle({"--text-column": self.text_columns})
        guessed = reading.text_column is None and len(self.text_columns) == 1
        if (
            guessed
            and source.separator
            and not any(self._header.names)
            and columns.prose_besides(self.text_columns)
        ):
            raise BadInput(
                "each line could be one text or several columns; "
                'add a first line that reads "text", or give --text-column a number'
            )
        self.kept_columns = columns.given(reading.keep, "--keep")
        self._group = columns.group(replace(reading, only_scored=True))
        self.names = tuple(map(columns.spelt, range(len(columns.header.names))))
        self.kept_names = tuple(self.names[column] for column in self.kept_columns)
        self.warnings = tuple(f"{path}: {warning}" for warning in columns.warnings)

    def __iter__(self) -> Iterator[tuple[str, Row]]:
        return ((row.text, row.kept) for row in self.rows())

    def whole_rows(self) -> Iterator[list[str]]:
        """With a cell for each of `names`."""
        with naming(self._path):
            for _, row in self._rows():
                yield [str(cell_at(row, column)) for column in range(len(self.names))]

    def rows(self) -> Iterator[TextRow]:
        with naming(self._path):
            for position, row in self._rows():
                yield text_row(position, text_at(row, self.text_columns), row, self.kept_columns, self._group)

    def _rows(self) -> Iterator[tuple[int, Row]]:
        width, named = len(self._header.names), self._source.names is not None
        # A row of empty cells is spacing in a sheet of several columns. Elsewhere it is an empty text.
        keep_blank = width == 1 or named
        blank_lines = 0  # those at the end are no rows
        for index, (position, row, _) in enumerate(self._source.records()):
            if index < self._header.start:
                continue
            if not named and any(row[width:]):
                raise row_checks.too_wide(f"{self._source.unit} {position}", len(row), width)
            if not row:
                blank_lines += keep_blank
            elif keep_blank or any(row):
                yield from ((line, ()) for line in range(position - blank_lines, position))
                blank_lines = 0
                yield position, row


def text_row(position: int, text: str, row: Row, kept: list[int], group: list[int]) -> TextRow:
    cells = tuple(str(cell_at(row, column)) for column in kept) if kept else ()
    return TextRow(position, text, cells, cell_at(row, group[0]) if group else "")


@contextmanager
def open_texts(path: Path, reading: Reading, keep: str | None = None) -> Iterator[Texts]:
    reading = replace(reading, keep=keep or reading.keep)
    with ExitStack() as closing:
        with naming(path):
            texts = Texts(path, closing.enter_context(open_source(path, reading, streamed=True)), reading)
        yield texts


def read_texts(path: Path, text_column: str | None) -> list[str]:
    with open_texts(path, Reading(text_column)) as texts:
        return [text for text, _ in texts]


def _first_records(source: Source) -> Iterator[Record]:
    cells = chars = 0
    for number, (position, row, unlabelled) in enumerate(source.records()):
        yield position, row, unlabelled
        cells, chars = cells + max(1, len(row)), chars + sum(map(len, row))
        if number > TITLE_ROWS and (cells > _SAMPLE_CELLS or chars > _SAMPLE_CHARS):
            return
