"""The command line over typed options."""

import argparse
from dataclasses import replace
from typing import Any, Literal, NoReturn, get_args, get_origin

from fedp2p.config.option import as_key
from fedp2p.errors import BadInput
from fedp2p.options.machine import MACHINE
from fedp2p.options.table import Option, OptionTable, bare

METAVARS = {int: "N", float: "X"}
# Whoever repeats one of these means both values, so the last must not win in silence.
GIVEN_ONCE = {"--data", "--test", "--extra", "--keep", "--label-map", "--extra-label-map"}


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        is_single = GIVEN_ONCE.intersection(self.option_strings)
        if is_single and getattr(namespace, self.dest) not in (self.default, values):
            advice = "put the rows in one file" if self.metavar == "FILE" else "join the values with commas"
            raise argparse.ArgumentError(self, f"can be given only once, so {advice}")
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """Its complaints are one line, like every other error."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name in (None, "store"):
            self.register("action", name, _Store)

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}; see `{self.prog} --help`")


def add_options(parser: argparse.ArgumentParser, options: OptionTable, title: str = "") -> None:
    """Each is parsed to its typed value, and is None unless it is given."""
    group = parser.add_argument_group(title) if title else parser
    for name, option in options.items():
        group.add_argument(f"--{as_key(name)}", help=_help(option), **_parsing(option))


def add_machine_flags(parser: argparse.ArgumentParser, threads_help: str = "") -> None:
    threads = replace(MACHINE["threads"], description=threads_help or MACHINE["threads"].description)
    add_options(parser, MACHINE | {"threads": threads}, "this machine")


def _parsing(option: Option) -> dict[str, Any]:
    kind = bare(option.kind)
    if kind is bool:
        return {"action": "store_const", "const": True}
    usual = "|".join(map(str, get_args(kind))) if get_origin(kind) is Literal else METAVARS.get(kind, "NAME")
    return {
        "action": "extend" if option.repeats else "store",
        "type": option.check,
        "metavar": option.metavar or usual,
    }


def _help(option: Option) -> str:
    words = option.description + "; repeatable" * option.repeats
    if bare(option.kind) is bool or option.default in (None, (), {}) or "default" in words:
        return words or argparse.SUPPRESS
    return f"{words} (default: {option.default})" if words else argparse.SUPPRESS


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 9 or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)
