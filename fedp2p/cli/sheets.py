"""Answers as CSV and JSON, written a row at a time."""

import io
import math
import sys
from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec
from msgspec import structs

from fedp2p.data.formats.csv_writer import write_csv
from fedp2p.data.formats.worksheet import BETWEEN_TAGS
from fedp2p.errors import printable
from fedp2p.tasks.entities.tagged import Entity


def print_csv(header: Sequence[str], rows: Iterable[Sequence[object]], *, marked: bool = False) -> None:
    """Excel takes a file to be in UTF-8 only if it is `marked` so."""
    if sys.stdout.isatty():
        header, rows = _shown(header), map(_shown, rows)  # type: ignore[assignment]
    _write_utf8()
    if marked and not sys.stdout.isatty():
        sys.stdout.write("\N{BYTE ORDER MARK}")
    write_csv(sys.stdout, header, _begun(rows))


def print_json(items: Iterable[object]) -> None:
    _write_utf8()
    opening = "["
    for item in items:
        sys.stdout.write(opening + msgspec.json.encode(item).decode())
        opening = ","
    print("]" if opening == "," else "[]")


def print_text(text: str) -> None:
    """As it is, but that it can't act on a terminal."""
    _write_utf8()
    sys.stdout.write(
        "\n".join(map(printable, text.replace("\r\n", "\n").split("\n"))) if sys.stdout.isatty() else text
    )


def entities_cell(entities: Iterable[Entity]) -> str:
    return msgspec.json.encode(
        [structs.replace(one, score=score_cell(one.score)) for one in entities]
    ).decode()


def free_names(kept: Sequence[str], taken: Sequence[str]) -> list[str]:
    """The names of kept columns beside ours. A file's own `label` becomes `input_label`."""
    names: list[str] = []
    for name in kept:
        while name.casefold() in map(str.casefold, (*taken, *names)):
            name = f"input_{name}"
        names.append(name)
    return names


def score_cell(score: float) -> float:
    """Rounded down, so that a cell never reaches a minimum that its score misses."""
    return math.floor(score * 10_000 + 1e-9) / 10_000


def tags_cell(tags: Sequence[str]) -> str:
    """In a form that `--multi-label` reads back."""
    plain = not any(BETWEEN_TAGS in tag for tag in tags)
    return BETWEEN_TAGS.join(tags) if plain else msgspec.json.encode(tags).decode()


def _write_utf8() -> None:
    """A file of answers keeps every text, whatever the locale."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)


def _shown(row: Sequence[object]) -> list[object]:
    return [printable(cell) if isinstance(cell, str) else cell for cell in row]


def _begun(rows: Iterable[Sequence[object]]) -> Iterable[Sequence[object]]:
    """With the first row computed, so that a job that fails at once prints no header."""
    rest = iter(rows)
    first = next(rest, None)
    return () if first is None else chain([first], rest)
