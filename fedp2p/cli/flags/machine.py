"""Flags that say what a command computes on."""

import re
from argparse import ArgumentParser, ArgumentTypeError


def add_machine_flags(
    parser: ArgumentParser, threads_help: str = "default: the cores, shared among peers here"
) -> None:
    group = parser.add_argument_group("this machine")
    group.add_argument("--device", type=_device, help="cpu, cuda or cuda:N (default: the best available)")
    group.add_argument("--threads", type=count, metavar="N", help=threads_help)


def count(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 1024")
    return int(text)


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,4})?", text):
        raise ArgumentTypeError(f"{text!r} is unknown: use cpu, cuda or cuda:N")
    return text
