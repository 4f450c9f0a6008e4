"""A labelled file beside a model's scores, for `evaluate` and `review`."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fedp2p.answers import Predictions
from fedp2p.cli.flags.data import add_label_flags, add_reading_flags, reading_from
from fedp2p.cli.flags.saved_model import add_model_flags, tell, with_progress
from fedp2p.data.dataset import Dataset
from fedp2p.data.reading import Reading
from fedp2p.data.spelling import as_spelt_in
from fedp2p.errors import BadInput, listed
from fedp2p.serving.predictor import BATCH_TEXTS, Predictor
from fedp2p.tasks.rows import ENTITIES, read_rows


def add_labelled_flags(parser: ArgumentParser, from_url: bool) -> None:
    add_label_flags(parser)
    parser.add_argument("--keep", metavar="COLUMNS", help="columns to copy beside each listed row, as in id")
    add_reading_flags(parser)
    add_model_flags(parser, from_url)


def reading_for(predictor: Predictor, arguments: Namespace) -> Reading:
    if arguments.multi_label and not predictor.multi_label:
        raise BadInput("this model gives each text one label: drop --multi-label, or train with it")
    task = ENTITIES if predictor.about.entities else "tags" if predictor.multi_label else "labels"
    if vars(arguments).get("task") not in (None, task):
        raise BadInput(f"this model's task is {task}: drop --task")
    # The model takes the markup out, if it was trained so.
    reading = replace(reading_from(arguments), multi_label=predictor.multi_label, markup="keep")
    return replace(reading, task=task, keep=arguments.keep, trained_columns=predictor.about.text_columns)


def rows_for(predictor: Predictor, paths: Sequence[Path], reading: Reading) -> Dataset:
    dataset = read_rows(paths, reading.knowing(predictor.labels))
    dropped = (f"left out {rows:,} row{'s' * (rows != 1)}: {why}" for why, rows in dataset.dropped.items())
    tell(*dataset.warnings, *dropped)
    own = dataset.label_counts().keys()
    unknown = sorted(own - as_spelt_in(predictor.labels, own).keys())
    problem = f"the file has the labels {listed(unknown)}, and the model knows {listed(predictor.labels)}"
    if unknown and len(unknown) == len(own):
        raise BadInput(f"{problem}: match them with --label-map")
    if unknown:
        tell(f"{problem}; those rows count as wrong")
    return dataset


def as_read(predictor: Predictor, dataset: Dataset) -> Dataset:
    """For a person to check, who could make nothing of base64."""
    return replace(dataset, texts=list(map(predictor.words, dataset.texts)))


def scored(predictor: Predictor, texts: Sequence[str]) -> Iterator[tuple[slice, Predictions]]:
    """A block of rows at a time, since all their scores may not fit in memory."""
    for start in with_progress(range(len(texts)), len(texts)):
        if start % BATCH_TEXTS == 0:
            block = slice(start, start + BATCH_TEXTS)
            yield block, predictor.scores(texts[block])
