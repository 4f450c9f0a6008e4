"""Open a user's file and hand it to the reader of its format."""

import codecs
import csv
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from fedp2p.data.formats import limits
from fedp2p.data.formats.content import Content
from fedp2p.data.formats.delimited import read_delimited
from fedp2p.data.formats.folder import MAILBOX, MAILBOX_LINE, read_folder
from fedp2p.data.formats.json_rows import read_json_rows
from fedp2p.data.formats.parquet import read_parquet
from fedp2p.data.formats.table import Source
from fedp2p.data.formats.tools import is_fasttext, read_fasttext
from fedp2p.data.formats.workbook import read_workbook
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput

_AS_CSV = "export the table as CSV"
_ARFF = "in Weka's ARFF format; save it as CSV in Weka's explorer"
_MARKUP = (
    "XML or a web page; save a table as xlsx from a spreadsheet, or put pages in a folder for each label"
)
# Formats that aren't read, by how they begin and by their suffixes.
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an Outlook message, or an old or password-protected Excel file; "
    "save a message as .eml, and a table as plain xlsx or as CSV",
    rb"%PDF-": f"a PDF document; {_AS_CSV}",
    rb"SQLite format 3\0": f"an SQLite database; {_AS_CSV}",
    rb"(?s:.{257})ustar[\0 ]": "a tar archive; unpack it, and name the file or the folder of labels in it",
    rb"ARROW1\0|FEA1\0|\xff{4}": "in Arrow's format; convert it with to_parquet() in datasets or pandas",
    rb"\x80[\2-\5]": "a Python pickle; save the table with to_parquet() or to_csv()",
    rb"\$FL[23]@|<stata_dta>": f"an SPSS or Stata file; {_AS_CSV}",
    rb"(?i)(?:%.*\n|\s)*@relation\s": _ARFF,
    rb"(?i)\s*<(?:\?xml |!doctype html>\s*\n|html(?:\s[^>]*)?>\s*\n)": _MARKUP,
    rb"\{\\rtf": f"an RTF document; {_AS_CSV}",
    rb"Obj\x01": f"in Avro's format; {_AS_CSV}",
    rb"!BDN": "an Outlook data file; export its messages as CSV, or convert them with `readpst -e`",
    MAILBOX_LINE: MAILBOX,
}
_OTHER_SUFFIXES = {
    ".arff": _ARFF,
    **dict.fromkeys((".xml", ".html", ".htm"), _MARKUP),
    ".sql": f"an SQL dump; load it, and {_AS_CSV}",
    ".eml": "one message; name its folder, or for training a folder that has one for each label",
    **dict.fromkeys((".yml", ".yaml"), "YAML; convert it to JSON, as with `yq -o json`"),
}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')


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
    csv.field_size_limit(limits.MAX_BYTES)
    # Content outranks the suffix, because files get renamed.
    if content.head.startswith(b"PAR1"):
        return read_parquet(content, reading)
    if content.head.startswith(b"PK\x03\x04"):
        return read_workbook(content.whole(), wanted, reading.sheet)
    if other := _other_format(content):
        raise BadInput(f"the file is {other}")
    opening = next(content.pieces(2**16), "").lstrip()
    if content.name.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_START.match(opening):
        return read_json_rows(content, reading)
    if opening and is_fasttext(opening.splitlines()[0]):
        return read_fasttext(content)
    return read_delimited(content, wanted)


def _other_format(content: Content) -> str | None:
    head = content.head.removeprefix(codecs.BOM_UTF8)
    found = (advice for start, advice in _OTHER_FORMATS.items() if re.match(start, head))
    return _OTHER_SUFFIXES.get(content.name.suffix.lower()) or next(found, None)
