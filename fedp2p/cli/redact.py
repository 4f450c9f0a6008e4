"""`fedp2p redact`: replace each entity by its label."""

import os
import re
import sys
from argparse import Action, ArgumentError, ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from pathlib import Path

from fedp2p.cli.flags.data import add_text_flags, text_reading_from
from fedp2p.cli.flags.saved_model import add_model_flags, source_from, tell, with_progress
from fedp2p.cli.sheets import print_csv, print_json, print_text
from fedp2p.data.columns.names import TEXT_NAMES, column_name, name_rank
from fedp2p.data.formats.content import Content
from fedp2p.data.opening import naming
from fedp2p.data.texts import Texts, open_texts
from fedp2p.errors import BadInput, listed, plural
from fedp2p.serving.finder import Finder
from fedp2p.serving.predictor import BATCH_TEXTS
from fedp2p.tasks.entities.redaction import DEFAULT_THRESHOLD, without
from fedp2p.tasks.entities.report import expected_redaction

PLAIN_SUFFIXES = {".txt", ".md"}
# As lists, these repeat the text's words, or point into it.
ANNOTATION_NAMES = {"tokens", "words", "spans", "entities", "ents", "annotations", "predictions", "drafts"}
NESTED = re.compile(r'\{"|\["[\[{]')  # the cell of a list of objects, or of lists
LONG_WORD = re.compile(r"\w{4,}")  # shorter ones turn up in other columns by chance
PROSE_WORDS = 5


class _Once(Action):
    """A second value would take the place of the first, which would then go unredacted."""

    def __call__(self, parser: ArgumentParser, given: Namespace, value: object, flag: object = None) -> None:
        if flag and getattr(given, self.dest) is not self.default:
            raise ArgumentError(self, "give it once; several columns go as A,B")
        setattr(given, self.dest, value)


def add_arguments(parser: ArgumentParser) -> None:
    for name in (None, "store"):
        parser.register("action", name, _Once)
    add = parser.add_argument
    add("texts", nargs="*", metavar="TEXT")
    add("--data", type=Path, metavar="FILE", help="a table, printed as CSV, or one document as .txt")
    add("--whole", action="store_true", help="take the file for one document, whatever its name")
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
    if named := next((one for one in arguments.texts if "." in one and os.path.isfile(one)), None):  # noqa: PTH113 (never raises)
        raise BadInput(f"{named} is a file: give it as --data {named}")
    is_plain = path and PLAIN_SUFFIXES & set(map(str.lower, path.suffixes)) and not arguments.text_column
    is_table = bool(path and not (is_plain or arguments.whole))
    if arguments.keep is not None and not is_table:
        raise BadInput("--keep copies a table's columns, so it needs one in --data")
    if not isinstance(finder := source_from(arguments).predictor(), Finder):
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
    tell(*texts.warnings)
    others = _other_columns(texts) if arguments.keep is None else texts.kept_columns
    columns, names, repeats = sorted({*texts.text_columns, *others}), list(texts.names), Counter[str]()
    wanted = text_reading_from(arguments).wanted_names
    for column in texts.text_columns:  # a first line of data may have passed for a header
        if name_rank(name := names[column], TEXT_NAMES) is None and column_name(name) not in wanted:
            (names[column],) = finder.redact([name], min_score=arguments.min_score)
            tell(f"the text is taken from the column headed {names[column]}")
    names = [names[column] for column in columns]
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


def _other_columns(texts: Texts) -> list[int]:
    """All but a tool's annotations, going by the first rows."""
    kept, left_out, prose = [], [], []
    for column, cells in enumerate(zip(*islice(texts.whole_rows(), BATCH_TEXTS), strict=True)):
        if column in texts.text_columns:
            continue
        name, is_list = texts.names[column], any(cell.startswith("[") for cell in cells)
        if any(map(NESTED.match, cells)) or (is_list and column_name(name) in ANNOTATION_NAMES):
            left_out.append(name)
            continue
        kept.append(column)
        if any(len(cell.split()) >= PROSE_WORDS for cell in cells):
            prose.append(name)
    if left_out:
        tell(f"lists that may repeat the text are left out, unless --keep names them: {listed(left_out)}")
    if prose:
        tell(f"other text is printed unchanged, unless --text-column names it too: {listed(prose)}")
    return kept


def _redacted(
    finder: Finder, texts: Texts, columns: list[int], min_score: float, repeats: Counter[str]
) -> Iterator[list[str]]:
    rest, others = texts.whole_rows(), [column for column in columns if column not in texts.text_columns]
    while batch := list(islice(rest, BATCH_TEXTS)):
        cells = [row[column] for row in batch for column in texts.text_columns]
        spans = iter(finder.removals(cells, min_score))
        for row in batch:
            removed = set[str]()
            for column, own in zip(texts.text_columns, spans, strict=False):
                removed |= _long_words(" ".join(row[column][start:end] for start, end, _ in own))
                row[column] = without(row[column], own)
            repeats.update(texts.names[at] for at in others if removed & _long_words(row[at]))
            yield [row[column] for column in columns]


def _long_words(text: str) -> set[str]:
    return set(LONG_WORD.findall(text.casefold()))
