"""From records with named, perhaps nested fields to rows."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from fedp2p.data.columns.names import LABEL_NAMES, TAG_NAMES, TEXT_NAMES, column_name, name_rank
from fedp2p.data.columns.profile import is_code
from fedp2p.data.formats import limits
from fedp2p.data.formats.table import Record, Source, cell_text
from fedp2p.data.formats.tools import Fields, document_words, plain_record
from fedp2p.data.options import Reading
from fedp2p.errors import BadInput

_PATH_STEP = re.compile(r"[^.\[\]$*]+")
_SHAPES = "give pairs of a text and its label, dicts, a dict of columns or a DataFrame"
_SEARCHED_RECORDS = 100
_SEARCHED_DEPTH = 4
_MOST_FOUND_PATHS = 16

_name_of = lru_cache(maxsize=1024)(lambda key: column_name(cell_text(key)))


def read_records(records: Callable[[], Iterable[Fields]], reading: Reading, unit: str = "record") -> Source:
    """A nested field becomes a column if the user gave its path, or it is named like a text or a label."""
    wanted = reading.wanted_names
    names: list[str] = []
    label_names: set[str] = set()
    columns: dict[str, int] = {}
    of_labels: list[bool] = []

    def column(key: object) -> int:
        if (name := _name_of(key)) not in columns:
            columns[name] = len(names)
            names.append(cell_text(key))
            of_labels.append(name in wanted or name_rank(name, LABEL_NAMES + TAG_NAMES) is not None)
            limits.check_shape(1, len(names))
        return columns[name]

    def rows() -> Iterator[Record]:
        plain = (plain_record(record, wanted, reading.multi_label, label_names) for record in records())
        top = list(islice(plain, _SEARCHED_RECORDS))
        given = sorted(name for name in wanted if "." in name or "[" in name)
        found = _found_paths([one for one, _ in top], reading)
        paths = {path: _PATH_STEP.findall(path) for path in given + found}
        for number, (record, unlabelled) in enumerate(chain(top, plain), 1):
            cells = {
                (at := column(key)): _cell(value, of_labels=of_labels[at]) for key, value in record.items()
            }
            if len(cells) < len(record):
                raise BadInput(
                    f"{unit} {number} has two keys that differ only in case or spacing; rename one"
                )
            for path, steps in paths.items():
                if (value := _follow(record, steps)) is not None:
                    cells.setdefault(column(path), _cell(value, of_labels=True))
            yield number, tuple(cells.get(place, "") for place in range(len(names))), unlabelled

    def guarded() -> Iterator[Record]:
        try:
            yield from rows()
        except RecursionError:
            raise BadInput("the records are nested too deeply; keep only the text and the label") from None

    return Source(guarded, unit, names, label_names=label_names)


def read_memory(rows: Any, reading: Reading) -> Source:
    records = python_records(rows)
    return read_records(lambda: records, reading, "row")


def python_records(rows: Any) -> list[Fields]:
    if hasattr(rows, "to_dicts"):  # polars
        rows = rows.to_dicts()
    elif hasattr(rows, "iloc") and hasattr(rows, "columns"):  # pandas
        rows = rows.to_dict("records")
    elif isinstance(rows, Mapping):
        if any(not isinstance(cells, Sized) or isinstance(cells, str) for cells in rows.values()):
            raise BadInput(_SHAPES)
        if len(set(map(len, rows.values()))) > 1:
            raise BadInput("the columns differ in length; give each a value for every row")
        rows = [dict(zip(rows, cells, strict=True)) for cells in zip(*rows.values(), strict=True)]
    if isinstance(rows, str | bytes) or not isinstance(rows, Iterable):
        raise BadInput(_SHAPES)
    records = list(map(_fields, rows))
    if not records:
        raise BadInput("there are none; give a row for each text")
    return records


def _fields(row: Any) -> Fields:
    match row.tolist() if hasattr(row, "tolist") else row:
        case [text, label]:
            fields: Fields = {"text": text, "label": label}
        case {**named}:
            fields = named
        case _:
            raise BadInput(_SHAPES)
    return {key: _plain(value) for key, value in fields.items()}


def _plain(value: Any) -> object:
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values
        return None
    return value.tolist() if hasattr(value, "tolist") else value


def _cell(value: object, *, of_labels: bool) -> str:
    """A record is no cell, unless it stands where labels do."""
    if isinstance(value, dict) and value.get("type") == "doc":
        return cell_text(document_words(value))
    if not of_labels:
        return "" if isinstance(value, dict) else cell_text(value)
    return cell_text(list(map(_labels, value)) if isinstance(value, list) else _labels(value))


def _labels(value: object) -> object:
    match value:
        case {"choices": list(choices)}:  # Label Studio's short export
            return choices
        case {"name": str(name), **rest} if "start" not in rest:  # GitHub's and Jira's; a span is text
            return name
        case dict() if all(isinstance(flag, int | float) and flag in (0, 1) for flag in value.values()):
            return [name for name, flag in value.items() if flag]  # spaCy's
    return value


def _follow(value: object, steps: list[str]) -> object:
    """A number picks one item of a list. Any other step is taken in all its items."""
    if not steps:
        return value
    if isinstance(value, Mapping):
        return next(
            (_follow(inner, steps[1:]) for key, inner in value.items() if _name_of(key) == steps[0]), None
        )
    if not isinstance(value, list):
        return None
    if steps[0].isdecimal() and len(steps[0]) < 10:
        return _follow(value[int(steps[0])], steps[1:]) if int(steps[0]) < len(value) else None
    found = [_follow(item, steps) for item in value]
    return [one for each in found for one in (each if isinstance(each, list) else [each]) if one is not None]


def _found_paths(records: list[Fields], reading: Reading) -> list[str]:
    """Nested fields named like a text or a label, where no field at the top is.
    If that leaves no words, or nothing beside them, the other nested fields are candidates too."""
    cells = defaultdict[tuple[str, ...], list[object]](list)
    for path, value in chain.from_iterable(map(leaves, records)):
        cells[path].append(value)
    read: list[tuple[str, ...]] = [path for path in cells if len(path) == 1]
    for known in (TEXT_NAMES, of_labels := LABEL_NAMES + TAG_NAMES):
        if all(name_rank(path[0], known) is None for path in read if len(path) == 1):
            read += [path for path in cells if name_rank(path[-1], known) is not None]
    words = (cell for path in read for cell in cells[path] if isinstance(cell, str) and not is_code(cell))
    has_text = reading.text_column or any(name_rank(path[-1], TEXT_NAMES) is not None for path in read)
    has_label = reading.label_column or any(name_rank(path[0], of_labels) is not None for path in cells)
    if not (has_text or any(" " in cell or not cell.isascii() for cell in words)):
        read += cells
    elif not has_label and len(read) == 1:
        read += [path for path, values in cells.items() if len(set(map(str, values))) < len(values) / 2]
    return [".".join(path) for path in dict.fromkeys(read) if len(path) > 1][:_MOST_FOUND_PATHS]


def leaves(record: Fields, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each value that is no record, with its path."""
    for key, value in record.items():
        path = (*above, _name_of(key))
        if not isinstance(value, dict):
            yield path, value
        elif len(path) < _SEARCHED_DEPTH:
            yield from leaves(value, path)
