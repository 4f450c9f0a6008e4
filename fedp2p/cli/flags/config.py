"""`--config FILE.toml`: any flag as a key. A later file wins over an earlier one, and flags over all."""

import difflib
import os
from argparse import ArgumentParser, Namespace, _AppendAction
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedp2p.cli.flags.data import FILE_FLAGS, file_fields
from fedp2p.config.toml import read_toml
from fedp2p.errors import BadInput

# One flag, with commas:
LISTS = (
    "labels",
    "label_map",
    "extra_label_map",
    "annotates",
    "hidden",
    "text_column",
    "label_column",
    "extra_text_column",
    "extra_label_column",
)
FILES = ("data", "test", "extra")  # each may be a table, with the file's own reading flags


def fill_from_config(arguments: Namespace, paths: Sequence[Path], parser: ArgumentParser) -> None:
    """`parser` must default every flag to None."""
    known = [name for name in vars(parser.parse_args([])) if name != "config"]
    merged: dict[str, object] = {}
    for path in paths:
        merged |= _read(path, known, parser)
    unset = [name for name in merged if name in known and getattr(arguments, name) is None]
    for name in unset:
        setattr(arguments, name, merged[name])
        if name in FILES:
            setattr(arguments, f"{name}_fields", merged[f"{name}_fields"])


def _read(path: Path, known: list[str], parser: ArgumentParser) -> dict[str, object]:
    """Every key of the file. `false` and `[]` give None, and so undo an earlier file's value."""
    content = read_toml(path, "--config")
    words: dict[str, list[str]] = {}
    fields = {}
    try:
        for key, value in content.items():
            name = key.replace("-", "_")
            if name not in known:
                raise BadInput(f"the key {key!r} is unknown: {_advice(name, value, known)}")
            if name in words:
                raise BadInput(f"{key} is there twice, with dashes and with underscores: keep one")
            if name in FILES:
                value, fields[f"{name}_fields"] = _files(name, value, path.parent, parser)
            words[name] = _words(name, value, path.parent, parser)
        configured = parser.parse_args([word for flag in words.values() for word in flag])
    except BadInput as error:
        raise BadInput(f"in {path}: {error}") from error
    return {name: getattr(configured, name) for name in words} | fields


def _files(
    name: str, value: object, folder: Path, parser: ArgumentParser
) -> tuple[object, list[tuple[Path, dict[str, Any]]]]:
    """The value with a path in place of each table, and each file's own fields of `Reading`."""
    files, fields = [], []
    for entry in value if isinstance(value, list) else [value]:
        table = (
            {key.replace("-", "_"): one for key, one in entry.items()}
            if isinstance(entry, dict)
            else {"file": entry}
        )
        if (file := table.pop("file", None)) is None:
            raise BadInput(f'a table under {name} needs file = "PATH"')
        if unknown := [key.replace("_", "-") for key in table if key not in FILE_FLAGS]:
            allowed = ", ".join(flag.replace("_", "-") for flag in FILE_FLAGS)
            raise BadInput(
                f"{unknown[0]} can't be set for one file, which takes {allowed}: "
                "put the peer's other keys above the first table"
            )
        own = parser.parse_args(
            [word for key, one in table.items() for word in _words(key, one, folder, parser)]
        )
        emptied: dict[str, Any] = {"label_map": {}} if "label_map" in table else {}
        files.append(file)
        fields.append((Path(_beside(folder, _text(name, file))), emptied | file_fields(own)))
    return files if isinstance(value, list) else files[0], fields


def _advice(name: str, value: object, known: list[str]) -> str:
    if isinstance(value, dict) and any(key.replace("-", "_") in known for key in value):
        return f"remove the line [{name}], as flags go at the top level"
    near = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {near[0].replace('_', '-')}?" if near else "the keys are the flags of `fedp2p peer`"


def _words(name: str, value: object, folder: Path, parser: ArgumentParser) -> list[str]:
    key = name.replace("_", "-")
    flag = next(action for action in parser._actions if action.dest == name)
    if flag.nargs == 0:
        if not isinstance(value, bool):
            raise BadInput(f"{key} must be true or false, without quotes")
        return [f"--{key}"] if value else []
    if name.endswith("label_map") and isinstance(value, dict):
        value = [f"{old}={_text(key, new)}" for old, new in value.items()]
    if name in LISTS and isinstance(value, list):
        cells = [_text(key, item) for item in value]
        return [f"--{key}={','.join(cells if name == 'hidden' else map(_quoted, cells))}"] if cells else []
    repeatable = isinstance(flag, _AppendAction)
    items = [_text(key, item) for item in (value if repeatable and isinstance(value, list) else [value])]
    is_plug_in = name == "strategy" and items[0].endswith(".py")
    may_be_path = name in ("model", "invitation") and os.path.exists(folder / items[0])  # noqa: PTH110 (never raises)
    if flag.type is Path or is_plug_in or may_be_path:
        items = [_beside(folder, item) for item in items]
    return [f"--{key}={item}" for item in items]


def _beside(folder: Path, path: str) -> str:
    """Paths are relative to the config file, not to the caller."""
    return str(folder / os.path.expanduser(path))  # noqa: PTH111 (never raises)


def _text(key: str, value: object) -> str:
    if isinstance(value, list | dict):
        raise BadInput(f"{key} takes one value here, not a list or a table")
    if isinstance(value, bool) and key not in ("labels", "label-map", "extra-label-map"):
        raise BadInput(f"{key} takes a value, not true or false: give one, or remove the line")
    if (value == "" and key != "prompt") or "\0" in str(value):
        raise BadInput(f"{key} can't be {value!r}: give a value, or remove the line")
    return str(value)


def _quoted(cell: str) -> str:
    """As in a CSV line, so that a label can hold a comma."""
    return '"' + cell.replace('"', '""') + '"'
