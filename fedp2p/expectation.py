"""Says in plain words what a value should have been."""

import re

import msgspec

TYPE_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "array": "a list",
    "object": "a table",
}


def expectation(error: msgspec.ValidationError) -> str:
    """From "Expected `int | null` >= 1 - at `$.epochs`" to "expected a whole number >= 1"."""
    expected = re.split(r" - at|, got", str(error))[0].lower()
    return re.sub(r"`(\w+)[^`]*`", lambda match: TYPE_WORDS.get(match[1], match[1]), expected)
