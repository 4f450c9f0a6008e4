"""Flags that say what a command computes on."""

from argparse import ArgumentParser
from dataclasses import replace

from fedp2p.cli.flags.parser import add_options
from fedp2p.options.machine import MACHINE


def add_machine_flags(parser: ArgumentParser, threads_help: str = MACHINE["threads"].description) -> None:
    threads = replace(MACHINE["threads"], description=threads_help)
    add_options(parser, MACHINE | {"threads": threads}, "this machine")
