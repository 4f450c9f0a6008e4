"""Open a user's file and hand it to the reader of its format."""

import re
from pathlib import Path

from fedp2p.data.formats import limits
from fedp2p.data.formats.delimited import read_delimited
from fedp2p.data.formats.json_rows import read_json_rows
from fedp2p.data.formats.parquet import read_parquet
from fedp2p.data.formats.table import Table
from fedp2p.data.formats.workbook import read_workbook
from fedp2p.errors import BadInput

_UNSUPPORTED = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as plain xlsx or as CSV UTF-8",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"%PDF-": "a PDF document; export the table as CSV UTF-8 or xlsx",
}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_NOT_UTF8 = 'is not in the UTF-8 encoding; save the file as UTF-8 (in Excel, "CSV UTF-8") or as xlsx'


def read_table(path: Path, wanted: frozenset[str]) -> Table:
    """`wanted` holds the column names that the user gave, which help to spot the header."""
    content = _read_bytes(path)
    # Content outranks the suffix, because files get renamed.
    if content.startswith(b"PAR1"):
        return read_parquet(content)
    if content.startswith(b"PK\x03\x04"):
        return read_workbook(content, wanted)
    for magic, complaint in _UNSUPPORTED.items():
        if content.startswith(magic):
            raise BadInput(f"the file is {complaint}")
    text = _decode(content)
    del content
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON_START.match(text):
        return read_json_rows(text)
    return read_delimited(text, wanted)


def _read_bytes(path: Path) -> bytes:
    try:
        limits.check_bytes(path.stat().st_size)
        with path.open("rb") as stream:
            content = stream.read(limits.MAX_BYTES + 1)  # a pipe has no size to ask for
    except FileNotFoundError:
        raise BadInput("no such file; check the path") from None
    except IsADirectoryError:
        raise BadInput("this is a folder; name a file in it") from None
    except OSError as error:
        raise BadInput(f"can't be read ({error.strerror}); check the path and its permissions") from None
    limits.check_bytes(len(content))
    return content


def _decode(content: bytes) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadInput(f"line {line} {_NOT_UTF8}") from None
    if "\0" in text:
        raise BadInput(f"the file holds NUL bytes, so it is damaged or {_NOT_UTF8}")
    return text
