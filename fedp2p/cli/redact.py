"""`fedp2p redact`: replace each entity by its label."""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path

from fedp2p.cli.flags.data import add_text_flags, text_reading_from
from fedp2p.cli.flags.saved_model import add_model_flags, source_from, tell, with_progress
from fedp2p.cli.sheets import print_csv, print_json, print_text
from fedp2p.data.formats.content import Content
from fedp2p.data.opening import naming
from fedp2p.data.texts import Texts, open_texts
from fedp2p.errors import BadInput, listed, plural
from fedp2p.serving.finder import Finder
from fedp2p.serving.predictor import BATCH_TEXTS
from fedp2p.tasks.entities.redaction import DEFAULT_THRESHOLD, without
from fedp2p.tasks.entities.report import expected_redaction

PLAIN_SUFFIXES = (".txt", ".md")
SHORTEST_REPEAT = 4  # characters; shorter strings turn up in other columns by chance


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("texts", nargs="*", metavar="TEXT")
    add("--data", type=Path, metavar="FILE", help="a table, printed as CSV, or one document as .txt")
    add("--keep", metavar="COLUMNS", help="the other columns to print (default: all, unchanged)")
    add(
        "--min-score",
        type=float,
        default=DEFAULT_THRESHOLD,
        metavar="P",
        help=f"remove words with this chance of being in an entity (default: {DEFAULT_THRESHOLD})",
    )
    add("--json", action="store_true", help="print a list of texts, or of rows")
    add_text_flags(parser)
    add_model_flags(parser, from_url=False)


def run(arguments: Namespace) -> None:
    path: Path | None = arguments.data
    if bool(arguments.texts) == bool(path):
        raise BadInput('give either texts, as in `fedp2p redact "some text"`, or --data FILE')
    if path and not path.exists():
        raise BadInput(f"{path}: no such file; check the path")
    is_table = bool(path and (path.suffix.lower() not in PLAIN_SUFFIXES or arguments.text_column))
    if arguments.keep is not None and not is_table:
        raise BadInput("--keep copies a table's columns, so it needs one in --data")
    source = source_from(arguments)
    if not isinstance(finder := source.predictor(), Finder):
        raise BadInput("this model finds no entities: train one with --task entities")
    finder.removals([], arguments.min_score)
    tell(expected_redaction(finder.reliability, arguments.min_score, finder.labels))
    if path and is_table:
        with open_texts(path, replace(text_reading_from(arguments), keep=arguments.keep)) as texts:
            _print_table(finder, texts, arguments)
        return
    given = [_document(path, arguments)] if path else arguments.texts
    redacted = finder.redact(given, min_score=arguments.min_score)
    if arguments.json:
        print_json(redacted)
        return
    for text in redacted:
        print_text(text if path else f"{text}\n")


def _document(path: Path, arguments: Namespace) -> str:
    with naming(path), ExitStack() as closing:
        return "".join(Content(path, arguments.encoding, closing, streamed=False).lines())


def _print_table(finder: Finder, texts: Texts, arguments: Namespace) -> None:
    """Each text column is redacted by itself, and stays in its place."""
    every = range(len(texts.names))
    columns = list(every) if arguments.keep is None else sorted({*texts.text_columns, *texts.kept_columns})
    names, repeats = [texts.names[column] for column in columns], Counter[str]()
    tell(*texts.warnings)
    if prose := [texts.names[column] for column in texts.other_prose if column in columns]:
        tell(f"{listed(prose)} also seems to hold text, and is printed unchanged: add it to --text-column")
    rows = with_progress(_redacted(finder, texts, columns, arguments.min_score, repeats), texts.count)
    if arguments.json:
        print_json(dict(zip(names, row, strict=True)) for row in rows)
    else:
        print_csv(names, rows)
    sys.stdout.flush()
    for name, count in repeats.items():
        tell(
            f"in {plural(count, 'row')}, the column {name} still holds what was removed from the text: "
            "choose the columns with --keep"
        )


def _redacted(
    finder: Finder, texts: Texts, columns: list[int], min_score: float, repeats: Counter[str]
) -> Iterator[list[str]]:
    rest, others = texts.whole_rows(), [column for column in columns if column not in texts.text_columns]
    while batch := list(islice(rest, BATCH_TEXTS)):
        spans = iter(
            finder.removals([row[column] for row in batch for column in texts.text_columns], min_score)
        )
        for row in batch:
            removed = set[str]()
            for column, own in zip(texts.text_columns, spans, strict=False):
                removed |= {row[column][start:end] for start, end, _ in own if end - start >= SHORTEST_REPEAT}
                row[column] = without(row[column], own)
            repeats.update(texts.names[at] for at in others if any(one in row[at] for one in removed))
            yield [row[column] for column in columns]
