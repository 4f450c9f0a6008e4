"""JSON Lines, and a JSON list of the same records."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from fedp2p.data.columns.names import column_name
from fedp2p.data.formats import limits
from fedp2p.data.formats.table import Row, Table, cell_text
from fedp2p.errors import BadInput

_SPACE = re.compile(r"\s*")
_LIST_OF_RECORDS = re.compile(r"\s*\[\s*[{\[]")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")  # left where an export cut an emoji in two
_REMEDY = 'write one object a line, such as {"text": "...", "label": "..."}'

_cached_name = lru_cache(maxsize=1024)(column_name)


def read_json_rows(text: str) -> Table:
    limits.check_shape(text.count("\n"), 1)
    limits.check_cells(text.count(","))
    values = _values(text)
    if _LIST_OF_RECORDS.match(text):
        values = (record for value in values for record in (value if isinstance(value, list) else [value]))
    try:
        return _tabulate(values)
    except RecursionError:
        raise BadInput(f"the JSON is nested too deeply; {_REMEDY}") from None


def _values(text: str) -> Iterator[object]:
    decoder = json.JSONDecoder(strict=False)
    offset = 0
    while (space := _SPACE.match(text, offset)) and space.end() < len(text):
        try:
            value, offset = decoder.raw_decode(text, space.end())
        except ValueError as error:
            line = text.count("\n", 0, getattr(error, "pos", space.end())) + 1
            raise BadInput(f"the JSON breaks off or is invalid at line {line}; {_REMEDY}") from None
        yield value


def _tabulate(records: Iterable[object]) -> Table:
    columns: dict[str, int] = {}
    rows: list[Row] = []
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise BadInput(f"record {number} is not a JSON object; {_REMEDY}")
        if number == 1 and record and all(_is_nested(value) for value in record.values()):
            raise BadInput(f"the JSON holds whole columns or nested records, not rows; {_REMEDY}")
        cells = {
            columns.setdefault(_cached_name(_whole(key)), len(columns)): _whole(cell_text(value))
            for key, value in record.items()
        }
        if len(cells) < len(record):
            raise BadInput(f"record {number} has two keys that differ only in case or spacing; rename one")
        limits.check_shape(number, len(columns))
        rows.append(tuple(cells.get(column, "") for column in range(len(columns))))
    return Table(rows, range(1, len(rows) + 1), "record", names=tuple(columns))


def _is_nested(value: object) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and len(value) > 1)


def _whole(text: str) -> str:
    return _HALF_CHARACTER.sub("\N{REPLACEMENT CHARACTER}", text)
