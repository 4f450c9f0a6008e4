"""Flags that say what a command computes on."""

from argparse import ArgumentParser, ArgumentTypeError


def add_machine_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("this machine")
    group.add_argument("--device", help="cpu, cuda or cuda:N (default: the best available)")
    group.add_argument(
        "--threads", type=count, metavar="N", help="default: the cores, shared among peers here"
    )


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1024")
    return int(text)
