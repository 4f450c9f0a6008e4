"""`fedp2p evaluate`: score the model on a labelled file."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec
import numpy as np

from fedp2p.algorithms.metrics import Metrics, Scoresheet
from fedp2p.algorithms.model import Floats
from fedp2p.cli.flags.data import add_reading_flags, reading_from
from fedp2p.cli.flags.saved_model import add_model_flags, load_model, with_progress
from fedp2p.data.dataset import Dataset
from fedp2p.data.labels import parse_labels
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.errors import BadInput, printable
from fedp2p.status.client import fetch_status, request_predictions
from fedp2p.status.report import Prediction
from fedp2p.status.terminal import summary


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="FILE", help="labelled rows")
    parser.add_argument("--labels", metavar="A,B", help="keep only rows with these labels")
    parser.add_argument("--json", action="store_true", help="print a metrics object")
    add_reading_flags(parser)
    add_model_flags(parser, from_url=True)


def run(arguments: Namespace) -> None:
    kept = None if arguments.labels is None else parse_labels(arguments.labels)
    metrics = (_of_a_peer if arguments.url else _of_a_saved_model)(arguments, reading_from(arguments, kept))
    if arguments.json:
        print(msgspec.json.encode(metrics).decode())
        return
    print(summary(metrics))
    for one in metrics.classes:
        scores = f"precision {one.precision:.1%}, recall {one.recall:.1%}, F1 {one.f1:.1%}"
        print(f"  {printable(one.label)}: {scores} ({one.rows:,} rows)")
    if metrics.commonest_confusions:
        print("Commonest confusions:")
    for pair in metrics.commonest_confusions:
        rows = f"{pair.rows:,} row{'s' * (pair.rows != 1)}"
        print(printable(f"  {pair.true} taken for {pair.predicted}: {rows}"))


def _of_a_saved_model(arguments: Namespace, reading: Reading) -> Metrics:
    saved = load_model(arguments)
    dataset = _rows_for(saved.model.labels, arguments.data, reading)
    sheet = Scoresheet.of(saved.model.labels, dataset.labels)
    saved.classify(dataset.texts, sheet.add)
    return sheet.metrics(saved.checkpoint.state.progress.round)


def _of_a_peer(arguments: Namespace, reading: Reading) -> Metrics:
    status = fetch_status(arguments.url)
    dataset = _rows_for(status.labels, arguments.data, reading)
    rows = len(dataset.texts)
    predictions = list(with_progress(request_predictions(arguments.url, dataset.texts), rows, rows))
    labels = tuple(sorted({*status.labels, *(one.label for one in predictions)}))
    sheet = Scoresheet.of(labels, dataset.labels)
    for block in sheet.blocks():
        sheet.add(_probabilities(predictions[block], labels))
    return sheet.metrics(status.round)


def _rows_for(answers: tuple[str, ...], path: Path, reading: Reading) -> Dataset:
    dataset = read_dataset([path], reading.knowing(answers))
    if answers:
        _check_labels(dataset.labels, answers)
    return dataset


def _check_labels(truth: list[str], answers: tuple[str, ...]) -> None:
    unknown = sorted(set(truth) - set(answers))
    problem = (
        f"the file has the labels {', '.join(unknown[:8])}, and the model knows {', '.join(answers[:8])}"
    )
    if not set(truth) & set(answers):
        raise BadInput(f"{problem}: match them with --label-map")
    if unknown:
        print(printable(f"Note: {problem}; those rows count as wrong"), file=sys.stderr)


def _probabilities(predictions: list[Prediction], labels: tuple[str, ...]) -> Floats:
    """A peer tells only its best label's score. With over two labels, the loss assumes the rest are even."""
    places = {label: place for place, label in enumerate(labels)}
    scores = np.array([one.score for one in predictions], np.float32)
    rest = np.minimum((1 - scores) / max(1, len(labels) - 1), np.nextafter(scores, 0))
    probabilities = np.repeat(rest[:, None], len(labels), axis=1)
    probabilities[np.arange(len(predictions)), [places[one.label] for one in predictions]] = scores
    return probabilities
