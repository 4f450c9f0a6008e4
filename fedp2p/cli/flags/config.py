"""`--config FILE.toml`: any flag as a key. A later file wins over an earlier one, and flags over all."""

import difflib
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from fedp2p.config.toml import read_toml
from fedp2p.errors import BadInput

SWITCHES = ("no_mdns", "fresh", "open", "predict_for_others", "exit_when_done", "exit_with_stdin")
REPEATABLE = ("data", "join")
LISTS = ("labels", "label_map", "extra_label_map", "hidden")  # one flag, with commas
PATHS = (
    "data",
    "extra",
    "test",
    "state_dir",
    "cache_dir",
    "key_file",
)  # relative to the file, not to the caller


def fill_from_config(arguments: Namespace, paths: Sequence[Path], parser: ArgumentParser) -> None:
    """`parser` must default every flag to None."""
    known = [name for name in vars(parser.parse_args([])) if name != "config"]
    merged: dict[str, object] = {}
    for path in paths:
        merged |= _read(path, known, parser)
    for name, value in merged.items():
        if getattr(arguments, name) is None:
            setattr(arguments, name, value)


def _read(path: Path, known: list[str], parser: ArgumentParser) -> dict[str, object]:
    """Every key of the file. `false` and `[]` give None, and so undo an earlier file's value."""
    content = read_toml(path, "--config")
    words: dict[str, list[str]] = {}
    try:
        for key, value in content.items():
            name = key.replace("-", "_")
            if name not in known:
                raise BadInput(f"the key {key!r} is unknown: {_advice(name, value, known)}")
            if name in words:
                raise BadInput(f"{key} is there twice, with dashes and with underscores: keep one")
            words[name] = _words(name, value, path.parent)
        configured = parser.parse_args([word for flag in words.values() for word in flag])
    except BadInput as error:
        raise BadInput(f"in {path}: {error}") from error
    return {name: getattr(configured, name) for name in words}


def _advice(name: str, value: object, known: list[str]) -> str:
    if isinstance(value, dict) and any(key.replace("-", "_") in known for key in value):
        return f"remove the line [{name}], as flags go at the top level"
    near = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {near[0].replace('_', '-')}?" if near else "the keys are the flags of `fedp2p peer`"


def _words(name: str, value: object, folder: Path) -> list[str]:
    key = name.replace("_", "-")
    if name in SWITCHES:
        if not isinstance(value, bool):
            raise BadInput(f"{key} must be true or false, without quotes")
        return [f"--{key}"] if value else []
    if name.endswith("label_map") and isinstance(value, dict):
        value = [f"{old}={_text(key, new)}" for old, new in value.items()]
    if name in LISTS and isinstance(value, list):
        cells = [_text(key, item) for item in value]
        return [f"--{key}={','.join(cells if name == 'hidden' else map(_quoted, cells))}"] if cells else []
    items = [
        _text(key, item) for item in (value if name in REPEATABLE and isinstance(value, list) else [value])
    ]
    is_plug_in = name == "strategy" and items[0].endswith(".py")
    if name in PATHS or is_plug_in or (name == "model" and os.path.isdir(folder / items[0])):  # noqa: PTH112 (never raises)
        items = [str(folder / os.path.expanduser(item)) for item in items]  # noqa: PTH111 (never raises)
    return [f"--{key}={item}" for item in items]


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
