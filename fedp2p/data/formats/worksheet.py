"""The table that `fedp2p suggest` writes for a person to fill in.

It is known by one column's name and not by its bytes, so that it is still known once a spreadsheet saved it.
"""

from collections.abc import Iterator
from dataclasses import replace

from fedp2p.data.columns.names import column_name
from fedp2p.data.formats.csv_writer import restore_verbatim
from fedp2p.data.formats.table import Record, Source, cell_at
from fedp2p.data.options import Reading

TEXT, LABEL, GROUP, GUESS = "text", "label", "group", "fedp2p_guess"
UNFILLED = "___"  # in place of tags, where an empty cell says that none applies; any file may have it
BETWEEN_TAGS = "|"


def as_worksheet(source: Source) -> Source:
    """With the guards taken off its cells, if it is one."""
    if source.unit in ("record", "file"):  # no spreadsheet saves JSON or folders
        return source
    if not {TEXT, LABEL, GUESS} <= set(_column_names(source)):
        return source

    def records() -> Iterator[Record]:
        for position, row, unlabelled in source.records():
            cells = (restore_verbatim(cell) if cell.startswith("'") else cell for cell in row)
            yield position, tuple(cells), unlabelled

    return replace(source, records=records, is_shard=True, is_worksheet=True)


def worksheet_reading(source: Source, reading: Reading) -> Reading:
    """A peer's flags name the columns of its other files."""
    if not source.is_worksheet:
        return reading
    if reading.multi_label and _has_tags_as_asked(source):
        reading = replace(reading, label_separator=BETWEEN_TAGS)
    return replace(reading, text_column=TEXT, label_column=LABEL, group_column=reading.group_column and GROUP)


def _column_names(source: Source) -> list[str]:
    _, first, _ = next(source.records(), (0, (), ""))
    return list(map(column_name, source.names or first))


def _has_tags_as_asked(source: Source) -> bool:
    """Joined as in the guesses. A person may also keep to the habit of the peer's other files."""
    place = _column_names(source).index(LABEL)
    cells = (cell_at(row, place) for _, row, _ in source.records())
    return any(BETWEEN_TAGS in cell and not cell.startswith("[") for cell in cells)
