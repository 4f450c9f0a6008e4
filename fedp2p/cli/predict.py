"""`fedp2p predict`: classify texts."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import msgspec

from fedp2p.cli.flags.saved_model import add_model_flags, load_model, with_progress
from fedp2p.data.formats.csv_writer import write_csv
from fedp2p.data.reading import read_texts
from fedp2p.errors import BadInput, printable
from fedp2p.status.client import request_predictions
from fedp2p.status.report import Prediction, predictions_from


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("texts", nargs="*", metavar="TEXT")
    parser.add_argument("--data", type=Path, metavar="FILE", help="classify every row, and print CSV")
    parser.add_argument(
        "--text-column", metavar="COLUMN", help="name, or number from 1 (default: recognised)"
    )
    parser.add_argument("--json", action="store_true", help="print a list of labels and scores")
    add_model_flags(parser, from_url=True)


def run(arguments: Namespace) -> None:
    if bool(arguments.texts) == bool(arguments.data):
        raise BadInput('give either texts, as in `fedp2p predict "some text"`, or --data FILE')
    texts = read_texts(arguments.data, arguments.text_column) if arguments.data else arguments.texts
    predictions = _predictions(arguments, texts)
    if arguments.json:
        print(msgspec.json.encode(predictions).decode())
    elif arguments.data:
        shown = map(printable, texts) if sys.stdout.isatty() else texts
        rows = ((text, one.label, round(one.score, 4)) for text, one in zip(shown, predictions, strict=True))
        write_csv(sys.stdout, ["text", "label", "score"], rows)
    else:
        for text, one in zip(texts, predictions, strict=True):
            print(f"{printable(one.label)}\t{one.score:.3f}\t{printable(text)}")


def _predictions(arguments: Namespace, texts: list[str]) -> list[Prediction]:
    if arguments.url:
        return list(with_progress(request_predictions(arguments.url, texts), len(texts), len(texts)))
    saved = load_model(arguments)
    predictions: list[Prediction] = []
    saved.classify(texts, lambda batch: predictions.extend(predictions_from(batch, saved.model.labels)))
    return predictions
