"""Reads a config or an experiment file, and says in plain words what a wrong value should have been."""

import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from fedp2p.errors import BadInput

TYPE_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "array": "a list",
    "object": "a table",
}
MAX_BYTES = 2**20


def read_toml(path: Path, named_by: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise BadInput(f"{path} is over {MAX_BYTES} bytes, so it is no config file: check {named_by}")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}; check the path given to {named_by}") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise BadInput(
            f"{path} is not valid TOML: {error}; put text in quotes, and paths in single quotes"
        ) from error


def expectation(error: msgspec.ValidationError) -> str:
    """From "Expected `int | null` >= 1 - at `$.epochs`" to "expected a whole number >= 1"."""
    expected = re.split(r" - at|, got", str(error))[0].lower()
    return re.sub(r"`(\w+)[^`]*`", lambda match: TYPE_WORDS.get(match[1], match[1]), expected)
