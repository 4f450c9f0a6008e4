"""`--config FILE.toml`: any flag as a key. Flags win."""

import difflib
import tomllib
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fedp2p.errors import BadInput

MAX_BYTES = 2**20
REPEATABLE = ("data", "join")
PATHS = ("data", "test", "state_dir", "cache_dir", "key_file")  # relative to the file, not to the caller


def fill_from_config(arguments: Namespace, path: Path, parser: ArgumentParser) -> None:
    """`parser` must default every flag to None."""
    known = [name for name in vars(parser.parse_args([])) if name != "config"]
    words: list[str] = []
    for key, value in _read(path).items():
        name = key.replace("-", "_")
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            advice = (
                f"did you mean {near[0].replace('_', '-')}?"
                if near
                else "the keys are the flags of `fedp2p peer`"
            )
            raise BadInput(f"{path} has the unknown key {key!r}: {advice}")
        words += _words(name, value, path.parent)
    try:
        configured = parser.parse_args(words)
    except BadInput as error:
        raise BadInput(f"in {path}: {error}") from error
    for name in known:
        if getattr(arguments, name) is None:
            setattr(arguments, name, getattr(configured, name))


def _read(path: Path) -> dict[str, object]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise BadInput(f"{path} is too large for a config file: the limit is {MAX_BYTES} bytes")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}; check the path given to --config") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(
            f"{path} is not valid TOML: {error}; put text in quotes, and paths in single quotes"
        ) from error


def _words(name: str, value: object, folder: Path) -> list[str]:
    flag = "--" + name.replace("_", "-")
    if isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, dict):
        value = [f"{old}={new}" for old, new in value.items()]
    items = [str(item) for item in value] if isinstance(value, list) else [str(value)]
    if name in PATHS or (name == "model" and items and (folder / items[0]).is_dir()):
        items = [str(folder / Path(item).expanduser()) for item in items]
    return [f"{flag}={item}" for item in (items if name in REPEATABLE else [",".join(items)])]
