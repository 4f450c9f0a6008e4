"""Where text comes in: from a file, a request, a command line or Python. Inner code trusts its strings."""

import csv
import io
import json


def encoding_of(head: bytes | bytearray, named: str | None = None) -> str:
    """UTF-8, 16 or 32 by the first four bytes, as JSON tells them apart. No other encoding is guessed.

    What those bytes declare outranks a `named` encoding.
    """
    declared = json.detect_encoding(head)
    return named if named and declared == "utf-8" else declared


def decoded(content: bytes | bytearray, errors: str = "strict") -> str:
    """With no byte-order mark, and every line break as `\\n`. Raises `UnicodeError`."""
    return io.TextIOWrapper(io.BytesIO(content), encoding_of(content), errors).read()


def well_formed(text: str) -> str:
    """With U+FFFD for each lone surrogate, which has no UTF-8 form.

    One is left where an export cut an emoji in two, or where an argument was in another encoding.
    """
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def comma_separated(text: str) -> list[str]:
    """As in a CSV line, so that quotes let an item hold a comma. Blank items go. Raises `csv.Error`."""
    cells = next(csv.reader([" ".join(text.split())], skipinitialspace=True), [])
    return [cell for cell in cells if cell.strip()]
