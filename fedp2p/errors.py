"""Errors that a user reads as one line, with no traceback."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType

LISTED = 8


class Failure(Exception):
    """The job could not be done. The message says what happened and what to do next."""

    exit_status = 1


class BadInput(Failure):
    """A wrong call, or a file that can't be used."""

    exit_status = 2


class ColumnDoubt(BadInput):
    """Only the user can say which column is which. Unlike its `columns`, its message holds no cell."""

    columns: Sequence[tuple[str, str]] = ()  # the name of each, and a value
    flags: Mapping[str, str] = MappingProxyType({})  # that would settle it, with the likeliest columns
    quotable: bool = True  # false if the names in those could be a row of data


def printable(text: str) -> str:
    """The text on one line, with control characters spelt out, so that it can't act on a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(words: Iterable[str]) -> str:
    ordered = sorted(words)
    more = f" and {len(ordered) - LISTED} more" if len(ordered) > LISTED else ""
    return ", ".join(ordered[:LISTED]) + more
