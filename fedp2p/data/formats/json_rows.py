"""JSON Lines, and a JSON list of the same records."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice

from fedp2p.data.columns.names import TEXT_NAMES, column_name, name_rank
from fedp2p.data.formats import limits
from fedp2p.data.formats.content import Content
from fedp2p.data.formats.records import read_records
from fedp2p.data.formats.table import Source
from fedp2p.errors import BadInput

_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")
_CHUNK_CHARS = 2**18
_LONGEST_TOKEN = 32  # an error this near the end of a chunk may be a number or a word that was cut
_REMEDY = 'write one object a line, such as {"text": "...", "label": "..."}'


def read_json_rows(content: Content, wanted: frozenset[str]) -> Source:
    content.check_counts(",")
    return read_records(lambda: _objects(content), wanted)


def _objects(content: Content) -> Iterator[dict[str, object]]:
    values = _values(content.lines(_CHUNK_CHARS))
    first = list(islice(values, 2))
    for number, value in enumerate(chain(_unwrapped(first[0]) if len(first) == 1 else first, values), 1):
        if not isinstance(value, dict):
            raise BadInput(f"record {number} is not a JSON object; {_REMEDY}")
        yield value


def _unwrapped(only: object) -> list[object]:
    """An API's answer holds its rows in one field, as in {"total": 2, "issues": [...]}."""
    if not isinstance(only, dict) or "annotations" in only:
        return [only]
    texts = [value for key, value in only.items() if name_rank(column_name(key), TEXT_NAMES) is not None]
    lists = [value for value in only.values() if isinstance(value, list) and value and type(value[0]) is dict]
    if len(lists) == 1 and not any(isinstance(text, str) for text in texts):
        return lists[0]
    if only and all(isinstance(value, dict | list) and len(value) > 1 for value in only.values()):
        raise BadInput(f"the JSON holds whole columns, not rows; {_REMEDY}")
    return [only]


def _values(pieces: Iterator[str]) -> Iterator[object]:
    """The values at the top level or in its lists, holding little more than one at a time."""
    decoder = json.JSONDecoder(strict=False)
    text, offset, line, open_lists = "", 0, 1, 0
    while True:
        if between := _BETWEEN_RECORDS.match(text, offset):
            offset, open_lists = between.end(), open_lists + between[0].count("[") - between[0].count("]")
        try:
            value, offset = decoder.raw_decode(text, offset)
        except RecursionError:
            raise BadInput(f"the JSON is nested too deeply; {_REMEDY}") from None
        except ValueError as error:
            at = getattr(error, "pos", offset)
            cut = at > len(text) - _LONGEST_TOKEN or "Unterminated" in str(error)
            more = _take(pieces, max(_CHUNK_CHARS, len(text) - offset)) if cut else ""
            if not more and offset == len(text) and not open_lists:
                return
            if not more:
                line += text.count("\n", 0, at)
                raise BadInput(f"the JSON breaks off or is invalid at line {line}; {_REMEDY}") from None
            limits.check_bytes(len(text) - offset)
            text, offset, line = text[offset:] + more, 0, line + text.count("\n", 0, offset)
        else:
            yield value


def _take(pieces: Iterator[str], chars: int) -> str:
    taken = []
    while chars > 0 and (piece := next(pieces, "")):
        taken.append(piece)
        chars -= len(piece)
    return "".join(taken)
