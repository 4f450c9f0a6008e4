"""Open a user's file and hand it to the reader of its format."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path

from fedp2p.data.formats.content import Content
from fedp2p.data.formats.delimited import read_delimited
from fedp2p.data.formats.folder import read_folder
from fedp2p.data.formats.json_rows import read_json_rows
from fedp2p.data.formats.parquet import read_parquet
from fedp2p.data.formats.table import Source
from fedp2p.data.formats.tools import is_fasttext, read_fasttext
from fedp2p.data.formats.workbook import read_workbook
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput

_UNSUPPORTED = {
    (0, b"\xd0\xcf\x11\xe0"): "an old or password-protected Excel file; save it as plain xlsx or as CSV",
    (0, b"%PDF-"): "a PDF document; export the table as CSV or xlsx",
    (0, b"SQLite format 3\0"): "an SQLite database; export the table as CSV",
    (257, b"ustar"): "a tar archive; unpack it, and name the file or the folder of labels in it",
}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_OPENING_LINES = 8


@contextmanager
def open_source(path: Path, reading: Reading, *, streamed: bool = False) -> Iterator[Source]:
    """A file that is `streamed` is never held whole, and so has no size limit, unless it is a workbook."""
    with ExitStack() as closing:
        if os.path.isdir(path):  # noqa: PTH112 (never raises)
            yield read_folder(path, reading.encoding, streamed=streamed)
        else:
            yield _source(Content(path, reading.encoding, closing, streamed=streamed), reading)


def _source(content: Content, reading: Reading) -> Source:
    wanted = reading.wanted_names
    # Content outranks the suffix, because files get renamed.
    if content.head.startswith(b"PAR1"):
        return read_parquet(content, wanted)
    if content.head.startswith(b"PK\x03\x04"):
        return read_workbook(content.whole(), wanted, reading.sheet)
    for (offset, magic), complaint in _UNSUPPORTED.items():
        if content.head.startswith(magic, offset):
            raise BadInput(f"the file is {complaint}")
    content.check_counts("\n")
    opening = list(islice(filter(str.strip, content.lines(longest=2**16)), _OPENING_LINES))
    if content.name.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_START.match("".join(opening)):
        return read_json_rows(content, wanted)
    if opening and is_fasttext(opening[0]):
        return read_fasttext(content)
    return read_delimited(content, wanted)
