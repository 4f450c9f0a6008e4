"""`fedp2p review`: list the rows whose labels the model doubts, likeliest mistakes first."""

import math
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedp2p.answers import Answer, Asking, answers_for
from fedp2p.cli.flags.saved_model import source_from, tell
from fedp2p.cli.labelled import add_labelled_flags, as_read, reading_for, rows_for, scored
from fedp2p.cli.sheets import free_names, print_csv, print_json, score_cell, tags_cell
from fedp2p.data.dataset import Dataset, split_tags
from fedp2p.errors import BadInput
from fedp2p.storage.sources import read_sources
from fedp2p.tasks.scoring import doubts

DOUBTFUL = 0.5
COLUMNS = ("row", "text", "label", "suggested", "score", "doubt")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE", help="labelled rows (default: the peer's own file)")
    add("--top", type=_amount, metavar="N|P%", help="list this many rows (default: the doubtful ones)")
    add("--json", action="store_true", help="print a list of rows, and not CSV")
    add_labelled_flags(parser, from_url=False)


def run(arguments: Namespace) -> None:
    source = source_from(arguments, classifier_for="review")
    own = read_sources(source.folder)
    if arguments.data is None and len(own.data) != 1:
        known = f", such as {own.data[0]}" if own.data else ""
        raise BadInput(f"name the file to review with --data{known}")
    predictor, path = source.predictor(), arguments.data or own.data[0]
    reading = reading_for(predictor, arguments)
    if same := [one for one in own.data if one.resolve() == path.resolve()]:
        # As the peer reads it, with its label map, but for the flags that are given here.
        given = {name: value for name, value in vars(reading).items() if value}
        reading = replace(own.reading.of_each(same)[0], **given, per_file=())
    dataset, about = rows_for(predictor, [path], reading), predictor.about
    tags, annotated = dataset.tags(), dataset.annotated(about.labels)
    doubt, answers = np.zeros(len(tags)), list[Answer]()
    for block, scores in scored(predictor, dataset.texts):
        doubt[block] = doubts(scores.probabilities, about.labels, about.calibration, tags[block], annotated)
        answers += answers_for(dataset.texts[block], scores, Asking())
    doubtful = int((doubt >= DOUBTFUL).sum())
    listed = np.argsort(-doubt, kind="stable")[: arguments.top(len(doubt)) if arguments.top else doubtful]
    rows = [(row, answers[row], float(doubt[row])) for row in listed.tolist()]
    _print(as_read(predictor, dataset), rows, arguments.json)
    tell(f"the model doubts {doubtful:,} of {len(doubt):,} rows, and {len(listed):,} are listed")


def _print(dataset: Dataset, listed: list[tuple[int, Answer, float]], as_json: bool) -> None:
    def cells(row: int, answer: Answer, doubt: float) -> list[object]:
        labels: list[object] = [dataset.labels[row], answer.label]
        if answer.labels is not None:
            both = split_tags(dataset.labels[row]), answer.labels
            labels = [tags if as_json else tags_cell(tags) for tags in both]
        kept = dataset.kept[row] if dataset.kept_names else ()
        scores = score_cell(answer.score), score_cell(doubt)
        return [*kept, dataset.positions[row], dataset.texts[row], *labels, *scores]

    header = [*free_names(dataset.kept_names, COLUMNS), *COLUMNS]
    if as_json:
        print_json(dict(zip(header, cells(*one), strict=True)) for one in listed)
    else:
        print_csv(header, (cells(*one) for one in listed))


def _amount(text: str) -> Callable[[int], int]:
    """How many to list, of so many rows."""
    if re.fullmatch(r"[0-9]{1,9}", text):
        return lambda _: int(text)
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?%", text):
        return lambda rows: math.ceil(rows * float(text[:-1]) / 100)
    raise ArgumentTypeError(f"{text!r} is neither a number of rows nor a share, such as 50 or 10%")
