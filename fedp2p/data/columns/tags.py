"""Cells that hold several labels: lists, and labels joined by a separator."""

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable

from fedp2p.data.formats.table import ListCell, Row, cell_text
from fedp2p.data.labels import canonical_label

TagCell = str | Row  # a list is the tuple of its items

_SEPARATORS = "\n|;#,"  # a tie goes to the one that is rarest in a label's name
_SET = frozenset({"1", "true"})
_FLAGS = _SET | {"0", "false"}
_IN_NAMES_TOO = " /+"
_MAX_LIST_CHARS = 20_000
_BETWEEN_QUOTES = re.compile(r"(?<=[^\[,\s]')\s+(?=')")  # NumPy prints ['a' 'b']
_BARE_ITEMS = re.compile(
    r"\[(?:\d++\.?+(?!\d)|true|false|[\s,])++\]", re.IGNORECASE
)  # as in [0 1] and [true, false]
_POSTGRES_ITEM = re.compile(r'"([^"]*)"|([^,"]+)')
_ANGLED = re.compile(r"<[^<>]+>")
_GRADE = re.compile(r"-?\d+,(?:00?|50?|25|75)")  # with a decimal comma
_FRACTION = re.compile(r"-?\d+,\d+")


def comparable(cell: str) -> TagCell:
    return cell.items if isinstance(cell, ListCell) else cell


def _as_list(cell: TagCell) -> Row | None:
    """The items of a list as JSON, Python, NumPy, PostgreSQL or Label Studio writes it in a cell."""
    if isinstance(cell, tuple):
        return cell
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()", "<>") or len(cell) > _MAX_LIST_CHARS:
        return None
    if cell[0] == "<":  # Stack Exchange's <python><pandas>
        return tuple(cell[1:-1].split("><")) if "><" in cell else None
    if _BARE_ITEMS.fullmatch(cell):
        return tuple(re.findall(r"\w+", cell))
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(_BETWEEN_QUOTES.sub(", ", cell))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        bare = cell[0] == "{" or (cell[0] == "[" and "," in cell)  # "[deleted]" is one label
        return tuple(map("".join, _POSTGRES_ITEM.findall(cell[1:-1]))) if bare and ":" not in cell else None
    items = value.get("choices") if isinstance(value, dict) and value else value
    if not isinstance(items, list | set | tuple | dict) or any(
        isinstance(item, list | dict) for item in items
    ):
        return None
    return tuple(map(cell_text, items))


def split_cells(
    cells: Collection[TagCell], separator: str | None, whole: Collection[str]
) -> dict[TagCell, Row]:
    """Each cell's tags, in canonical form. A label in `whole` is never split."""
    found = {cell: items for cell in cells if (items := _as_list(cell)) is not None}
    if any("><" in cell for cell in found):
        found |= {cell: (cell[1:-1],) for cell in cells if isinstance(cell, str) and _ANGLED.fullmatch(cell)}
    if _are_flags(found.values()):
        found = {
            cell: tuple(str(at) for at, flag in enumerate(row) if flag.lower() in _SET)
            for cell, row in found.items()
        }
    plain = [cell for cell in cells if isinstance(cell, str) and cell not in found]
    joined = [cell for cell in plain if canonical_label(cell) not in whole]
    parts: dict[str, Row] = {cell: (cell,) for cell in plain}
    if separator := separator or (None if found else _find_separator(joined, whole)):
        parts |= {
            cell: tuple(cell.split(separator)) for cell in joined if separator != "#" or "#" in cell[:-1]
        }
    tags = {cell: _canonical(items) for cell, items in [*found.items(), *parts.items()]}
    # People who type tags by hand change their separator.
    known = {tag for row in tags.values() for tag in row}
    mixed = {tag: _joined_labels(tag, known) or (tag,) for tag in known if tag not in whole}
    return tags | {cell: tuple(one for tag in tags[cell] for one in mixed.get(tag, (tag,))) for cell in parts}


def unsplit_cells(cells: Collection[TagCell], whole: Collection[str]) -> dict[TagCell, Row]:
    """Where a row should have one label. Lists, and labels on lines of their own, stay several."""
    alone = {canonical_label(cell) for cell in cells if isinstance(cell, str)}

    def labels(cell: TagCell) -> Row:
        if isinstance(cell, tuple):
            return _canonical(cell)
        if canonical_label(cell) in whole:
            return _canonical([cell])
        if (items := _as_list(cell)) is not None:
            return _canonical(items)
        return lines if alone.issuperset(lines := _parts(cell, "\n")) else _canonical([cell])

    return {cell: labels(cell) for cell in cells}


def rows_that_join_labels(counts: Counter[str]) -> int:
    """How many rows have a label that is really several, judging by the labels that stand alone."""
    fractions = [label for label in counts if _FRACTION.fullmatch(label)]
    whole_rows = sum(rows for label, rows in counts.items() if label.isdigit())
    decimal = all(map(_GRADE.fullmatch, fractions)) or whole_rows < counts.total() / 3
    suspects = [label for label in counts if not (decimal and _FRACTION.fullmatch(label))]
    several: set[str] = set()
    for separator in _SEPARATORS:
        joined = {
            label: parts
            for label in suspects
            if separator in label and len(parts := _parts(label, separator)) > 1
        }
        if any(
            all(part in counts for part in parts) or (parts[0] in counts and all(map(str.isdigit, parts)))
            for parts in joined.values()
        ):
            several.update(joined)
    words = [label for label in counts if not label[0].isdigit()]
    for separator in _IN_NAMES_TOO.strip():
        if _mostly_joins(separator, words, set(words)):
            several.update(label for label in words if len(_parts(label, separator)) > 1)
    return sum(counts[label] for label in several)


def _canonical(items: Iterable[str]) -> Row:
    return tuple(filter(None, map(canonical_label, items)))


def _parts(cell: str, separator: str) -> Row:
    return _canonical(cell.split(separator))


def _joined_labels(label: str, known: Collection[str]) -> Row | None:
    splits = (_parts(label, separator) for separator in _SEPARATORS if separator in label)
    return next((parts for parts in splits if len(parts) > 1 and all(part in known for part in parts)), None)


def _find_separator(cells: list[str], whole: Collection[str]) -> str | None:
    """The one whose parts most often come again in other cells."""
    scores = {}
    for separator in _SEPARATORS:
        if any(separator in cell for cell in cells):
            splits = [set(_parts(cell, separator)) for cell in cells]
            uses = Counter(part for parts in splits for part in parts)
            if joined := [parts for parts in splits if len(parts) > 1]:
                scores[separator] = sum(uses[part] > 1 or part in whole for parts in joined for part in parts)
    if scores:
        return max(scores, key=scores.__getitem__)
    alone = {*map(canonical_label, cells), *whole}
    return next((one for one in _IN_NAMES_TOO if _mostly_joins(one, cells, alone)), None)


def _mostly_joins(separator: str, cells: list[str], alone: set[str]) -> bool:
    splits = (set(_parts(cell, separator)) for cell in cells if separator in cell)
    joined = [parts for parts in splits if len(parts) > 1]
    return sum(parts <= alone for parts in joined) > len(joined) / 2


def _are_flags(lists: Collection[Row]) -> bool:
    """As [0, 1, 0, 1], which marks the tags 1 and 3."""
    same_length = len({len(items) for items in lists}) == 1
    return same_length and all(len(items) > 1 and set(map(str.lower, items)) <= _FLAGS for items in lists)
