"""`fedp2p evaluate`: score the model on a labelled file."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec
import numpy as np

from fedp2p.algorithms.metrics import metrics_of
from fedp2p.algorithms.model import Floats
from fedp2p.cli.flags.data import add_reading_flags, reading_from
from fedp2p.cli.flags.saved_model import add_model_flags, load_model, with_progress
from fedp2p.data.labels import parse_labels
from fedp2p.data.reading import read_dataset
from fedp2p.errors import BadInput, printable
from fedp2p.status.client import fetch_status, request_predictions
from fedp2p.status.terminal import summary


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, required=True, metavar="FILE", help="labelled rows")
    parser.add_argument("--labels", metavar="A,B", help="keep only rows with these labels")
    parser.add_argument("--json", action="store_true", help="print a metrics object")
    add_reading_flags(parser)
    add_model_flags(parser, from_url=True)


def run(arguments: Namespace) -> None:
    kept = None if arguments.labels is None else parse_labels(arguments.labels)
    dataset = read_dataset([arguments.data], reading_from(arguments, kept))
    if arguments.url:
        status = fetch_status(arguments.url)
        _check_labels(dataset.labels, status.labels or tuple(set(dataset.labels)))
        labels, probabilities = _asked(arguments.url, dataset.texts, status.labels)
        metrics = metrics_of(probabilities, labels, dataset.labels, status.round)
    else:
        saved = load_model(arguments)
        _check_labels(dataset.labels, saved.model.labels)
        round_number = saved.checkpoint.state.progress.round
        metrics = metrics_of(
            saved.probabilities(dataset.texts), saved.model.labels, dataset.labels, round_number
        )
    if arguments.json:
        print(msgspec.json.encode(metrics).decode())
        return
    print(summary(metrics))
    for one in metrics.classes:
        scores = f"precision {one.precision:.1%}, recall {one.recall:.1%}, F1 {one.f1:.1%}"
        print(f"  {printable(one.label)}: {scores} ({one.rows:,} rows)")


def _check_labels(truth: list[str], answers: tuple[str, ...]) -> None:
    unknown = sorted(set(truth) - set(answers))
    problem = (
        f"the file has the labels {', '.join(unknown[:8])}, and the model knows {', '.join(answers[:8])}"
    )
    if not set(truth) & set(answers):
        raise BadInput(f"{problem}: match them with --label-map")
    if unknown:
        print(printable(f"Note: {problem}; those rows count as wrong"), file=sys.stderr)


def _asked(url: str, texts: list[str], known: tuple[str, ...]) -> tuple[tuple[str, ...], Floats]:
    """A peer tells only its best label's score. With over two labels, the loss assumes the rest are even."""
    predictions = list(with_progress(request_predictions(url, texts), len(texts), len(texts)))
    labels = tuple(sorted({*known, *(one.label for one in predictions)}))
    scores = np.array([one.score for one in predictions], np.float32)
    rest = np.minimum((1 - scores) / max(1, len(labels) - 1), np.nextafter(scores, 0))
    probabilities = np.repeat(rest[:, None], len(labels), axis=1)
    probabilities[np.arange(len(texts)), [labels.index(one.label) for one in predictions]] = scores
    return labels, probabilities
