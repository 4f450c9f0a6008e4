"""Flags shared by the commands that read or split a table."""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedp2p.data.labels import parse_label_map, parse_labels
from fedp2p.data.options import Reading
from fedp2p.data.partition import DEFAULT_ALPHA, DEFAULT_PEERS, KINDS, Split
from fedp2p.errors import BadInput

FILE_FLAGS = (
    "text_column",
    "label_column",
    "group_column",
    "label_map",
    "label_separator",
    "encoding",
    "sheet",
)


def add_text_flags(parser: ArgumentParser) -> Any:
    group = parser.add_argument_group("reading the file")
    group.add_argument(
        "--text-column", metavar="A,B", help="names, paths or numbers from 1, joined (default: recognised)"
    )
    group.add_argument("--encoding", metavar="NAME", help="such as windows-1252 (default: UTF-8)")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook (default: the one with the rows)")
    return group


def add_reading_flags(parser: ArgumentParser) -> None:
    add = add_text_flags(parser).add_argument
    add("--label-column", metavar="COLUMN", help="name, path or number from 1 (default: recognised)")
    add("--group-column", metavar="COLUMN", help="rows with one value, such as a customer, validate together")
    add("--label-map", metavar="OLD=NEW,...", help="rename labels, as in 4=0,0=1")
    add("--label-separator", metavar="TEXT", help="between the labels in a cell (default: recognised)")
    add(
        "--annotates",
        metavar="A,B|all",
        help="with --multi-label, the tags that these rows were checked for (default: those that they use)",
    )


def add_label_flags(parser: ArgumentParser) -> None:
    """For commands that have no plan to take these from."""
    parser.add_argument("--labels", metavar="A,B", help="keep only these labels")
    parser.add_argument("--multi-label", action="store_true", help="a text has any number of labels")


def text_reading_from(arguments: Namespace) -> Reading:
    return Reading(**file_fields(arguments))


def reading_from(
    arguments: Namespace, labels: tuple[str, ...] | None = None, multi_label: bool = False
) -> Reading:
    annotates = None if arguments.annotates is None else parse_labels(arguments.annotates, "--annotates")
    return replace(
        text_reading_from(arguments),
        labels=labels,
        multi_label=multi_label,
        annotates=annotates,
        per_file=(*getattr(arguments, "data_fields", ()), *getattr(arguments, "test_fields", ())),
    )


def labelled_reading_from(arguments: Namespace) -> Reading:
    """Goes with `add_label_flags`."""
    labels = None if arguments.labels is None else parse_labels(arguments.labels)
    return reading_from(arguments, labels, arguments.multi_label)


def add_extra_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--extra", type=Path, metavar="FILE", help="rows of another set, to train on and never to score")
    add("--extra-label-map", metavar="OLD=NEW,...", help="which labels of --extra to use, and as what")
    add("--extra-text-column", metavar="A,B", help="as --text-column, for --extra")
    add("--extra-label-column", metavar="COLUMN", help="as --label-column, for --extra")


def extra_reading_from(arguments: Namespace, labels: tuple[str, ...] | None, multi_label: bool) -> Reading:
    given = {name: vars(arguments)[f"extra_{name}"] for name in ("text_column", "label_column", "label_map")}
    fields = next((dict(own) for _, own in getattr(arguments, "extra_fields", ())), {})
    fields |= file_fields(Namespace(**given), "--extra-label-map")
    if arguments.extra is None and not fields:
        return Reading()
    if not (arguments.data and arguments.extra and fields.get("label_map")):
        raise BadInput(
            "--extra needs --data and --extra-label-map, as in negative=1,positive=0: give all three"
        )
    return Reading(**fields, labels=labels, multi_label=multi_label)


def file_fields(arguments: Namespace, map_flag: str = "--label-map") -> dict[str, Any]:
    """The fields of `Reading` that can differ from file to file, as far as they were given."""
    fields = {name: value for name in FILE_FLAGS if (value := getattr(arguments, name, None)) is not None}
    if "label_map" in fields:
        fields["label_map"] = parse_label_map(fields["label_map"], map_flag)
    return fields


def add_split_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("splitting the rows")
    group.add_argument(
        "--peers", type=int, default=DEFAULT_PEERS, metavar="N", help="how many peers (default: %(default)s)"
    )
    group.add_argument("--split", choices=KINDS, default="iid", help="how labels are mixed (default: iid)")
    group.add_argument(
        "--alpha", type=float, help=f"for dirichlet: smaller is more skewed (default: {DEFAULT_ALPHA})"
    )
    group.add_argument(
        "--shard-size",
        type=int,
        metavar="ROWS",
        help="for shards: the length of each label-sorted run (default: two runs a peer)",
    )


def split_from(arguments: Namespace) -> Split:
    if arguments.alpha is not None and arguments.split != "dirichlet":
        raise BadInput("--alpha has no effect here; add --split dirichlet")
    if arguments.shard_size is not None and arguments.split != "shards":
        raise BadInput("--shard-size has no effect here; add --split shards")
    alpha = DEFAULT_ALPHA if arguments.alpha is None else arguments.alpha
    return Split(arguments.peers, arguments.split, alpha, arguments.shard_size)
