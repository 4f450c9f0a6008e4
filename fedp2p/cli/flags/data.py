"""Flags shared by the commands that read a table."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from fedp2p.cli.flags.parser import add_options
from fedp2p.config.plan import draft
from fedp2p.data.options import Reading
from fedp2p.options.plan import PLAN
from fedp2p.options.rows import READING
from fedp2p.options.table import only

TEXT_FLAGS = ("text_column", "encoding", "sheet")
LABEL_FLAGS = ("labels", "multi_label")  # for commands that have no plan to take these from


def add_text_flags(parser: ArgumentParser) -> None:
    add_options(parser, only(READING, TEXT_FLAGS), "reading the file")


def add_reading_flags(parser: ArgumentParser) -> None:
    add_options(parser, READING, "reading the file")


def add_label_flags(parser: ArgumentParser, *more: str) -> None:
    add_options(parser, only(PLAN, [*LABEL_FLAGS, *more]))


def text_reading_from(arguments: Namespace) -> Reading:
    return Reading(**only(vars(arguments), TEXT_FLAGS))


def reading_from(arguments: Namespace) -> Reading:
    given = vars(arguments)
    reading = Reading(**only(given, [*READING, *LABEL_FLAGS, "markup"]))
    if given.get("task") is None:
        return reading
    from fedp2p.options.plug_ins import plan_options  # slow to import, and most readings name no task

    plan = draft(plan_options(only(given, ["task", "multi_label", "markup"])).flags)
    return replace(reading, task=plan.task, multi_label=plan.multi_label)
