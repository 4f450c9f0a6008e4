"""A file's columns, each with a value, and the command that settles which is which."""

import shlex
from collections.abc import Mapping, Sequence

from fedp2p.errors import ColumnDoubt

SHOWN_COLUMNS = 60
SHOWN_CHARS = 60


def explained(doubt: ColumnDoubt, words: Sequence[str], on_terminal: bool) -> list[str]:
    """The lines of its message. Logs and scripts get one, as for any other error."""
    shown = [(_cut(name), _cut(value) or "(empty)") for name, value in doubt.columns[:SHOWN_COLUMNS]]
    width = max((len(name) for name, _ in shown), default=0)
    is_logged = words[0] == "peer" and not on_terminal  # and a log holds no text
    if on_terminal:
        parts = [f"{number:>4}  {name:{width}}  {value}" for number, (name, value) in enumerate(shown, 1)]
    elif is_logged:
        parts = ["The command `inspect` shows each column with a value."]
    else:
        parts = ["The columns are " + ", ".join(f'{name} ("{value}")' for name, value in shown) + "."]
    if more := doubt.columns[SHOWN_COLUMNS:]:
        parts.append(f"There are {len(more):,} more.")
    takes_flags = words[0] != "experiment"  # whose file names the columns
    if doubt.flags and takes_flags and (doubt.quotable or not is_logged):
        command = f"fedp2p {shlex.join(_with(words, doubt.flags))}"
        parts += ["If these are the right columns, run:", f"  {command}" if on_terminal else command]
    return [str(doubt), *parts] if on_terminal else [" ".join([f"{doubt}.", *parts])]


def _with(words: Sequence[str], flags: Mapping[str, str]) -> list[str]:
    kept = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if before not in flags and word.partition("=")[0] not in flags
    ]
    return kept + [
        word
        for flag, value in flags.items()
        for word in ([f"{flag}={value}"] if value.startswith("-") else [flag, value])
    ]


def _cut(cell: str) -> str:
    words = " ".join(cell.split())
    return words if len(words) <= SHOWN_CHARS else f"{words[: SHOWN_CHARS - 3]}..."
