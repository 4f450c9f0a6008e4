"""`fedp2p partition`: split a file into shards, one for each peer."""

import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from fedp2p.cli.flags.data import add_label_flags, add_reading_flags, reading_from
from fedp2p.cli.flags.parser import add_options
from fedp2p.config.plan import FEW_LABELS
from fedp2p.config.plug_in import PlugIn
from fedp2p.data.partition import partition, stale_shards, write_shards
from fedp2p.errors import BadInput, printable
from fedp2p.options.rows import SPLIT, split_from
from fedp2p.tasks.rows import read_rows, sample_rows, shard_format


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, nargs="?", metavar="FILE", help="default: the built-in sample")
    parser.add_argument("--out", type=Path, default=Path(), metavar="DIR", help="default: the current folder")
    parser.add_argument(
        "--seed", type=int, default=0, help="the same seed gives the same shards (default: 0)"
    )
    add_label_flags(parser, "task")
    add_options(parser, SPLIT, "splitting the rows")
    add_reading_flags(parser)


def run(arguments: Namespace) -> None:
    if isinstance(arguments.task, PlugIn):
        raise BadInput(
            "fedp2p can't write the format that a task file reads: split the file yourself, "
            "or try it with `fedp2p demo --task FILE.py --data FILE`"
        )
    split = split_from(vars(arguments))
    reading = replace(reading_from(arguments), markup="keep")  # for the peers
    files = [arguments.file] if arguments.file else []
    dataset = read_rows(files, reading) if files else sample_rows(reading)
    shards = partition(dataset, split, arguments.seed)
    paths = write_shards(shards, arguments.out, files, shard_format(reading.task))
    for path, shard in zip(paths, shards, strict=True):
        counts = shard.label_counts()
        mix = ", ".join(f"{label}: {count:,}" for label, count in counts.items())
        mix = mix if len(counts) <= FEW_LABELS else f"{len(counts):,} labels"
        print(printable(f"{path}  {len(shard.texts):,} rows  ({mix})"))
    for reason, count in dataset.dropped.items():
        print(f"Rows dropped, {reason}: {count:,}", file=sys.stderr)
    for warning in dataset.warnings:
        print(printable(f"Warning: {warning}"), file=sys.stderr)
    if stale := stale_shards(arguments.out, split.peers):
        names = ", ".join(path.name for path in stale)
        print(f"Not part of this split, and may repeat its rows: {names}", file=sys.stderr)
