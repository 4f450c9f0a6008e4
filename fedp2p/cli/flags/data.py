"""Flags shared by the commands that read or split a table."""

from argparse import ArgumentParser, Namespace

from fedp2p.data.labels import parse_label_map
from fedp2p.data.partition import DEFAULT_ALPHA, DEFAULT_PEERS, KINDS, Split
from fedp2p.data.reading import Reading
from fedp2p.errors import BadInput


def add_reading_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading the file")
    group.add_argument("--text-column", metavar="COLUMN", help="name, or number from 1 (default: recognised)")
    group.add_argument(
        "--label-column", metavar="COLUMN", help="name, or number from 1 (default: recognised)"
    )
    group.add_argument("--label-map", metavar="OLD=NEW,...", help="rename labels, as in 4=0,0=1")


def reading_from(arguments: Namespace, labels: tuple[str, ...] | None = None) -> Reading:
    label_map = {} if arguments.label_map is None else parse_label_map(arguments.label_map)
    return Reading(arguments.text_column, arguments.label_column, label_map, labels)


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
