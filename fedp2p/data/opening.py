"""What every reading of a file begins with: its header, and errors that name it."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedp2p.data.columns import row_checks
from fedp2p.data.columns.header import Header, find_header
from fedp2p.data.formats.table import Table
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput


@contextmanager
def naming(*files: object) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        error.args = (f"{', '.join(map(str, files))}: {error}",)
        raise


def checked_header(table: Table, reading: Reading) -> Header:
    if not any(map(any, table.rows)):
        raise BadInput("the file is empty; it needs a row for each text")
    header = find_header(table, reading.wanted_names, by_number=reading.counts_columns)
    if not any(map(any, table.rows[header.start :])):
        raise BadInput("the file has a header and no rows; add a row for each text")
    row_checks.check_widths(table, header)
    return header
