"""JSON Lines, and a JSON list of the same records."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from fedp2p.data.columns.names import TEXT_NAMES, name_rank
from fedp2p.data.formats import limits
from fedp2p.data.formats.content import Content
from fedp2p.data.formats.records import leaves, read_records
from fedp2p.data.formats.table import Source
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput

_BETWEEN_RECORDS = re.compile(r"[\s,\[\]]*")
_CHUNK_CHARS = 2**18
_LONGEST_TOKEN = 32  # an error this near the end of a chunk may be a number or a word that was cut
_NEXT_PAGE = re.compile(r"(?:^|[._@]|has_?)(?:next|more)|continuation|lastevaluated", re.IGNORECASE)
_LAST_PAGE = re.compile(r"(?:.*\.)?(?:(?:is_?)?last(?:_?page)?|done|end_of_stream)", re.IGNORECASE)
_TOTAL = re.compile(
    r"(?:.*\.)?(?:count|(?:num_rows_)?total[_.]?(?:count|size|results|items|elements|value|pages)?)",
    re.IGNORECASE,
)
_REMEDY = 'write one object a line, such as {"text": "...", "label": "..."}'


def read_json_rows(content: Content, reading: Reading) -> Source:
    content.check_counts(",")
    warnings: set[str] = set()
    return replace(read_records(lambda: json_objects(content, warnings), reading), warnings=warnings)


def json_objects(content: Content, warnings: set[str]) -> Iterator[dict[str, object]]:
    values = (value for _, value in json_values(content, _REMEDY))
    first = list(islice(values, 2))
    if len(first) == 1 and isinstance(answer := first[0], dict):
        first = _unwrapped(answer)
        if first[0] is not answer and _has_more(answer, len(first)):
            warnings.add(f"its {len(first):,} records are one page of an answer; give each page to --data")
    for number, value in enumerate(chain(first, values), 1):
        if not isinstance(value, dict):
            raise BadInput(f"record {number} is not a JSON object; {_REMEDY}")
        yield value


def _unwrapped(only: dict[str, object]) -> list[object]:
    """An API's answer holds its rows in one field, as in {"total": 2, "issues": [...]}."""
    if "annotations" in only or _has_text(only):
        return [only]
    found = {
        path: one for path, one in leaves(only) if isinstance(one, list) and one and type(one[0]) is dict
    }
    for depth in sorted(set(map(len, found))):
        lists = [one for path, one in found.items() if len(path) == depth]
        if len(lists) == 1 or len(lists := [one for one in lists if _has_text(one[0], nested=True)]) == 1:
            return lists[0]
        if lists:
            raise BadInput(f"the JSON holds {len(lists)} lists of rows; keep one, or {_REMEDY}")
    if only and all(isinstance(value, dict | list) and len(value) > 1 for value in only.values()):
        raise BadInput(f"the JSON holds whole columns, not rows; {_REMEDY}")
    return [only]


def _has_text(record: dict[str, object], *, nested: bool = False) -> bool:
    texts = (
        path[-1] for path, value in leaves(record) if isinstance(value, str) and (nested or not path[1:])
    )
    return any(name_rank(name, TEXT_NAMES) is not None for name in texts)


def _has_more(answer: dict[str, object], rows: int) -> bool:
    return any(
        (_NEXT_PAGE.search(key) and value and not isinstance(value, list))
        or (key == "offset" and isinstance(value, str) and not value.isdigit())
        or (_LAST_PAGE.fullmatch(key) and value is False)
        or (_TOTAL.fullmatch(key) and isinstance(value, int) and value > (1 if "pages" in key else rows))
        for key, value in ((".".join(path), value) for path, value in leaves(answer))
    )


def json_values(content: Content, remedy: str) -> Iterator[tuple[int, object]]:
    """The values at the top level or in its lists, each with its line. Little more than one is held."""
    pieces, decoder = content.pieces(_CHUNK_CHARS), json.JSONDecoder(strict=False)
    text, offset, line, open_lists = "", 0, 1, 0
    while True:
        if between := _BETWEEN_RECORDS.match(text, offset):
            line += between[0].count("\n")
            offset, open_lists = between.end(), open_lists + between[0].count("[") - between[0].count("]")
        try:
            value, end = decoder.raw_decode(text, offset)
        except RecursionError:
            raise BadInput(f"the JSON is nested too deeply; {remedy}") from None
        except ValueError as error:
            at = getattr(error, "pos", offset)
            cut = at > len(text) - _LONGEST_TOKEN or "Unterminated" in str(error)
            more = _take(pieces, max(_CHUNK_CHARS, len(text) - offset)) if cut else ""
            if not more and offset == len(text) and not open_lists:
                return
            if not more:
                line += text.count("\n", offset, at)
                raise BadInput(f"the JSON breaks off or is invalid at line {line}; {remedy}") from None
            limits.check_bytes(len(text) - offset)
            text, offset = text[offset:] + more, 0
        else:
            yield line, value
            offset, line = end, line + text.count("\n", offset, end)


def _take(pieces: Iterator[str], chars: int) -> str:
    taken = []
    while chars > 0 and (piece := next(pieces, "")):
        taken.append(piece)
        chars -= len(piece)
    return "".join(taken)
