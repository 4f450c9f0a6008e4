"""An experiment file, read and checked. docs/how-to/run-experiments.md describes it."""

import difflib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Struct

from fedp2p.config.toml import expectation, read_toml
from fedp2p.data.labels import canonical_label
from fedp2p.data.reading import Reading
from fedp2p.errors import BadInput

T = TypeVar("T")
Runner = Literal["simulator", "processes"]
Baseline = Literal["pooled", "alone", "majority"]
TomlTable = dict[str, Any]
NO_AUGMENTATION = "none"
LINEAR_HEAD = "linear"


class ColumnNames(Struct, frozen=True, kw_only=True):
    text_column: str | int | list[str | int] | None = None
    label_column: str | int | list[str | int] | None = None
    label_map: dict[str, str | int] = {}
    label_separator: str | None = None
    encoding: str | None = None
    sheet: str | int | None = None

    @property
    def reading(self) -> Reading:
        text, label, sheet = map(_as_flag, (self.text_column, self.label_column, self.sheet))
        renaming = {canonical_label(old): canonical_label(str(new)) for old, new in self.label_map.items()}
        return Reading(
            text, label, renaming, encoding=self.encoding, sheet=sheet, label_separator=self.label_separator
        )


def _as_flag(value: str | int | list[str | int] | None) -> str | None:
    if isinstance(value, list):
        return ",".join('"' + str(name).replace('"', '""') + '"' for name in value)
    return None if value is None else str(value)


class Augmentation(ColumnNames, frozen=True, kw_only=True):
    file: str | None = None


class Definition(ColumnNames, frozen=True, kw_only=True):
    title: str = ""
    notes: str = ""
    data: str | None = None
    test: str | None = None
    probe: str | None = None
    runner: Runner = "simulator"
    baselines: tuple[Baseline, ...] = get_args(Baseline)
    heads: dict[str, TomlTable] = {}
    augmentations: dict[str, TomlTable] = {}
    grid: TomlTable | list[TomlTable] = {}

    @property
    def grids(self) -> list[TomlTable]:
        return self.grid if isinstance(self.grid, list) else [self.grid]


def read_definition(path: Path) -> Definition:
    content = read_toml(path, "`fedp2p experiment`")
    try:
        return record_from(content, Definition, " at the top level, and settings go under [grid]")
    except BadInput as error:
        raise BadInput(f"in {path}: {error}") from error


def record_from(table: TomlTable, kind: type[T], place: str) -> T:
    kinds = get_type_hints(kind, include_extras=True)
    return kind(
        **{name: checked(name, value, kinds[name]) for name, value in named(table, kinds, place).items()}
    )


def named(table: Mapping[str, T], known: Iterable[str], place: str) -> dict[str, T]:
    """The same table with underscores in its keys, all of which are known."""
    known, renamed = list(known), {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            advice = (
                f"did you mean {as_key(near[0])}?"
                if near
                else f"the keys are {', '.join(map(as_key, known))}"
            )
            raise BadInput(f"the key {key!r} is unknown{place}: {advice}")
        if name in renamed:
            raise BadInput(f"{key} is there twice, with dashes and with underscores: keep one")
        renamed[name] = value
    return renamed


def checked(name: str, value: object, kind: Any) -> Any:
    try:
        if isinstance(value, str) and "\0" in value:
            raise BadInput(f"{as_key(name)} can't be {value!r}: take out the null character")
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        choices = get_args(kind)[0] if get_origin(kind) is tuple else kind
        misspelt = get_origin(choices) is Literal and "enum" in str(error)
        remedy = f"choose from {', '.join(map(str, get_args(choices)))}" if misspelt else expectation(error)
        raise BadInput(f"{as_key(name)} can't be {value!r:.80}: {remedy}") from error


def as_key(name: str) -> str:
    return name.replace("_", "-")
