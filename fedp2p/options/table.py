"""The options that a record describes, and the check of a value that a user gives for one."""

import csv
import dataclasses
import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import msgspec
from msgspec import Meta

from fedp2p.config.option import as_key
from fedp2p.decoding import comma_separated, well_formed
from fedp2p.errors import BadInput

T = TypeVar("T")
Given = Mapping[str, Any]  # checked values, of only those options that the user gave
Reader = Callable[[Any, Path], Any]  # of a value, and where its relative paths start; raises `ValueError`
TYPE_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "array": "a list",
    "object": "a table",
}


@dataclasses.dataclass(frozen=True)
class Option:
    name: str
    kind: Any  # its type, with its limits
    default: object = None
    description: str = ""
    metavar: str = ""
    repeats: bool = False
    reader: Reader | None = None  # where the type alone doesn't say how a value is read

    def check(self, value: object, folder: Path | None = None) -> Any:
        """The typed value, from its text or as it is. `folder` is that of the file which gives it."""
        try:
            if self.reader:
                return self.reader(value, folder or Path())
            return converted(value, self.kind, folder or Path())
        except ValueError as remedy:
            name = as_key(self.name) if folder else f"--{as_key(self.name)}"
            raise BadInput(f"{name} can't be {value!r:.80}: {remedy}") from None


OptionTable = Mapping[str, Option]


def options_of(record: type, **readers: Reader) -> dict[str, Option]:
    """Those fields that are marked with `flag`."""
    options, defaults = {}, record()
    for name, hint in get_type_hints(record, include_extras=True).items():
        kind = _without_none(hint)
        for mark in getattr(kind, "__metadata__", ()):
            if mark.extra:
                default, reader = getattr(defaults, name), readers.get(name)
                options[name] = Option(name, kind, default, mark.description, reader=reader, **mark.extra)
    return options


def checked(table: Mapping[str, object], options: OptionTable, folder: Path | None, place: str = "") -> Given:
    return {name: options[name].check(value, folder) for name, value in named(table, options, place).items()}


def named(table: Mapping[str, T], known: Iterable[str], place: str = "") -> dict[str, T]:
    """The same table with underscores in its keys, all of which are known."""
    known, renamed = list(known), {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            advice = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(known)}"
            raise BadInput(f"the key {key!r} is unknown{place}: {as_key(advice)}")
        if name in renamed:
            raise BadInput(f"{key} is there twice, with dashes and with underscores: keep one")
        renamed[name] = value
    return renamed


def only(given: Mapping[str, T], names: Iterable[str]) -> dict[str, T]:
    return {name: given[name] for name in names if given.get(name) is not None}


def converted(value: object, kind: Any, folder: Path = Path()) -> Any:
    """A number may come as text, and a text as a number."""
    plain = bare(kind)
    if plain is bool and not isinstance(value, bool):
        raise ValueError("give true or false, without quotes")
    if plain is Path:
        path = _one(os.fspath(value) if isinstance(value, os.PathLike) else value)
        if not path:
            raise ValueError("give a path")
        return folder / os.path.expanduser(path)  # noqa: PTH111 (never raises)
    if get_origin(plain) is tuple:
        value = [converted(item, get_args(plain)[0]) for item in items(value)]
    elif plain in (str, int, float) or get_origin(plain) is Literal:
        value = text(value)
        with suppress(ValueError):  # Python reads more forms than JSON does, such as 08 and .5
            value = plain(value) if plain in (int, float) else value
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        if get_origin(plain) is Literal:
            raise ValueError(f"choose from {', '.join(map(str, get_args(plain)))}") from None
        # From "Expected `int` >= 1" to "expected a whole number >= 1".
        expected = re.split(r" - at|, got", str(error))[0].lower()
        raise ValueError(
            re.sub(r"`(\w+)[^`]*`", lambda word: TYPE_WORDS.get(word[1], word[1]), expected)
        ) from None


def text(value: object) -> str:
    if (word := _one(value)) != well_formed(word):  # bytes that no encoding explained
        raise ValueError("write it in UTF-8")
    return word


def items(value: object) -> list[Any]:
    """A list is never split again."""
    if isinstance(value, str):
        try:
            return [cell.strip() for cell in comma_separated(value)]
        except csv.Error as error:
            raise ValueError(error) from None
    return each(value)


def each(value: object) -> list[Any]:
    """One value stands for a list of it."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def bare(kind: Any) -> Any:
    """Without its limits."""
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _one(value: object) -> str:
    if isinstance(value, bool):
        raise ValueError("it takes a value, not true or false")
    if isinstance(value, Iterable) and not isinstance(value, str):
        raise ValueError("it takes one value, not a list or a table")
    if "\0" in str(value):
        raise ValueError("take out the null character")
    return str(value)


def _without_none(hint: Any) -> Any:
    """None stands for an option that was not given, and is no value to give."""
    marks: tuple[Meta, ...] = getattr(hint, "__metadata__", ())
    kinds = get_args(bare(hint))
    if len(kinds) != 2 or kinds[1] is not type(None):
        return hint
    return Annotated[kinds[0], *marks] if marks else kinds[0]
