"""A file's columns, each with a value, and the command that settles which is which."""

import shlex
import sys
from collections.abc import Mapping, Sequence

from fedp2p.errors import ColumnDoubt, printable

SHOWN_COLUMNS = 60
SHOWN_CHARS = 60


def print_columns(doubt: ColumnDoubt, words: Sequence[str]) -> None:
    lines = []
    if words[0] == "peer" and not sys.stderr.isatty():  # that is its log, which holds no text
        lines.append("`fedp2p inspect FILE` shows each column with a value.")
    else:
        shown = [(_cut(name), _cut(value) or "(empty)") for name, value in doubt.columns[:SHOWN_COLUMNS]]
        width = max((len(name) for name, _ in shown), default=0)
        lines += [f"{number:>4}  {name:{width}}  {value}" for number, (name, value) in enumerate(shown, 1)]
        if more := doubt.columns[SHOWN_COLUMNS:]:
            lines.append(f"      and {len(more):,} more")
    if doubt.flags and words[0] != "experiment":  # whose file names the columns
        lines += ["If these are the right columns, run:", f"  fedp2p {shlex.join(_with(words, doubt.flags))}"]
    print("\n".join(map(printable, lines)), file=sys.stderr)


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
