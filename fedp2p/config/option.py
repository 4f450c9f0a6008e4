"""An option is a record's field that is marked with `flag`. That one place has its type, limits, default and
help, and the command line, config files and Python all take it from there."""

from typing import Any

from msgspec import Meta


def flag(description: str, metavar: str = "", *, repeats: bool = False, **limits: Any) -> Meta:
    """One with no description is left out of --help. `limits` are those of `Meta`."""
    return Meta(description=description, extra={"metavar": metavar, "repeats": repeats}, **limits)


def as_key(name: str) -> str:
    """A field's name as users write it."""
    return name.replace("_", "-")
