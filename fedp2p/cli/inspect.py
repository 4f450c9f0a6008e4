"""`fedp2p inspect`: how a file is read, before any training."""

import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from fedp2p.cli.flags.data import add_reading_flags, reading_from
from fedp2p.data.dataset import Dataset
from fedp2p.data.labels import parse_labels
from fedp2p.data.reading import read_dataset
from fedp2p.errors import printable


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, TSV, JSON Lines, Parquet or xlsx")
    parser.add_argument("--labels", metavar="A,B", help="keep only rows with these labels")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_reading_flags(parser)


def run(arguments: Namespace) -> None:
    labels = None if arguments.labels is None else parse_labels(arguments.labels)
    dataset = read_dataset([arguments.file], reading_from(arguments, labels))
    counts = dict(sorted(Counter(dataset.labels).items()))
    if arguments.json:
        print(json.dumps(_summary(dataset, counts)))
    else:
        print("\n".join(map(printable, _report(dataset, counts))))


def _summary(dataset: Dataset, counts: dict[str, int]) -> dict[str, object]:
    return {
        "rows": len(dataset.texts),
        "dropped": sum(dataset.dropped.values()),
        "dropped_reasons": dataset.dropped,
        "text_column": dataset.text_column,
        "label_column": dataset.label_column,
        "labels": counts,
    }


def _report(dataset: Dataset, counts: dict[str, int]) -> list[str]:
    rows = len(dataset.texts)
    lines = [
        f"Text column   {dataset.text_column}",
        f"Label column  {dataset.label_column}",
        f"Usable rows   {rows:,}",
        f"Dropped rows  {sum(dataset.dropped.values()):,}",
        *(f"  {count:>9,}  {reason}" for reason, count in dataset.dropped.items()),
        f"Labels        {len(counts)}",
        *(f"  {count:>9,}  {count / rows:>4.0%}  {label}" for label, count in counts.items()),
    ]
    if len(counts) == 1:
        lines.append("With one label here, training needs a peer that holds another.")
    elif 1 in counts.values():
        lines.append(
            "A label with one row may be a slip: rename it with --label-map, or drop it with --labels."
        )
    return lines
