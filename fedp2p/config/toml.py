"""The TOML of config and experiment files."""

import json
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedp2p.decoding import decoded
from fedp2p.errors import BadInput

MAX_BYTES = 2**20


def read_toml(path: Path, named_by: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise BadInput(f"{path} is over {MAX_BYTES} bytes, so it is no config file: check {named_by}")
        return tomllib.loads(text := decoded(content))
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}; check the path given to {named_by}") from error
    except UnicodeError as error:
        raise BadInput(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not valid TOML: {error}; {_remedy(text, str(error))}") from error


def _remedy(text: str, error: str) -> str:
    """Pasting from a page or a word processor brings characters that look like TOML's own."""
    place = re.search(r"line (\d+), column (\d+)", error)
    char = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    if char.isascii() or char.isalnum():
        return "put text in quotes, and paths in single quotes"
    return f"the character there is U+{ord(char):04X}, {unicodedata.name(char, 'unnamed').lower()}: retype it"


def as_toml(value: object) -> str:
    """JSON's numbers, lists and strings are TOML's, but for one character."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{as_toml(key)} = {as_toml(one)}" for key, one in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
