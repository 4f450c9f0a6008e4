"""Deal one dataset's rows to several peers, evenly or with skewed labels."""

import heapq
import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from random import Random
from typing import NamedTuple, TextIO

from fedp2p.data.dataset import Dataset, split_tags
from fedp2p.data.formats.csv_writer import write_csv
from fedp2p.errors import BadInput

KINDS = ("iid", "shards", "dirichlet", "one-class")
DEFAULT_PEERS = 3
DEFAULT_ALPHA = 0.5

_MAX_ALPHA = 1e6
_SHARD_FILE = re.compile(r"shard([1-9][0-9]*)\.(?:csv|jsonl)")

Hands = list[list[int]]  # for each peer, the indexes of its rows


@dataclass(frozen=True)
class Split:
    peers: int = DEFAULT_PEERS
    kind: str = "iid"
    alpha: float = DEFAULT_ALPHA
    shard_size: int | None = None  # None gives each peer two runs of rows

    def __post_init__(self) -> None:
        if self.peers < 1:
            raise BadInput(f"--peers must be at least 1, not {self.peers}")
        if self.kind not in KINDS:
            raise BadInput(f"--split must be one of {', '.join(KINDS)}, not {self.kind}")
        if not 0 < self.alpha <= _MAX_ALPHA:
            raise BadInput(f"--alpha must be above 0 and at most {_MAX_ALPHA:,.0f}, not {self.alpha}")
        if self.shard_size is not None and self.shard_size < 1:
            raise BadInput(f"--shard-size must be at least 1, not {self.shard_size}")


def partition(dataset: Dataset, split: Split, seed: int) -> list[Dataset]:
    """Every row lands in exactly one shard, in its original order, and no shard is empty."""
    count = len(dataset.texts)
    if count < split.peers:
        raise BadInput(f"{count} rows can't fill {split.peers} shards; use --peers {count} or fewer")
    random = Random(seed)
    rows = random.sample(range(count), count)
    rarest = _rarest_tags(dataset)
    by_label: dict[str, list[int]] = {label: [] for label in sorted(set(rarest.values()))}
    for row in rows:
        by_label[rarest[dataset.labels[row]]].append(row)
    classes = list(by_label.values())

    if split.kind == "iid" or split.peers == 1:
        hands = _deal(rows, split.peers)
    elif split.kind == "shards":
        hands = _sorted_runs(classes, split, random)
    elif split.kind == "dirichlet":
        hands = _dirichlet(classes, split, random)
    else:
        hands = _one_class(classes, split.peers)
    return [dataset.select(sorted(hand)) for hand in hands]


def _rarest_tags(dataset: Dataset) -> dict[str, str]:
    """A row with several tags is dealt by its rarest, and rows with none are dealt as one more label."""
    counts = dataset.label_counts()
    return {
        entry: min(split_tags(entry), key=counts.__getitem__, default="") for entry in set(dataset.labels)
    }


def _deal(rows: list[int], peers: int) -> Hands:
    return [rows[peer::peers] for peer in range(peers)]


def _sorted_runs(classes: list[list[int]], split: Split, random: Random) -> Hands:
    """Sort by label, cut into equal runs, and deal the runs at random (McMahan et al., 2017)."""
    rows = [row for members in classes for row in members]
    size = split.shard_size or max(1, len(rows) // (2 * split.peers))
    starts = list(range(0, len(rows), size))
    if len(starts) < split.peers:
        raise BadInput(
            f"--shard-size {size} cuts {len(rows)} rows into too few runs for {split.peers} peers; "
            f"use --shard-size {len(rows) // split.peers} or less"
        )
    # A short last run is dealt last, so that it doesn't take the place of a whole one.
    whole = len(rows) // size
    starts[:whole] = random.sample(starts[:whole], whole)
    return [[row for at in hand for row in rows[at : at + size]] for hand in _deal(starts, split.peers)]


def _dirichlet(classes: list[list[int]], split: Split, random: Random) -> Hands:
    """Share out each label by its own draw from Dirichlet(alpha)."""
    hands: Hands = [[] for _ in range(split.peers)]
    for members in classes:
        totals = list(accumulate(_dirichlet_weights(split, random)))
        cuts = [0, *(round(len(members) * total / totals[-1]) for total in totals)]
        for hand, (start, end) in zip(hands, pairwise(cuts), strict=True):
            hand.extend(members[start:end])
    for hand in hands:
        if not hand:
            hand.append(max(hands, key=len).pop())
    return hands


def _dirichlet_weights(split: Split, random: Random) -> list[float]:
    # Gamma(a) is Gamma(a + 1) * U^(1/a). In logarithms, a small alpha can't round every weight to zero.
    alpha = max(split.alpha, 1e-12)
    logs = [
        math.log(random.gammavariate(alpha + 1, 1)) - random.expovariate(1) / alpha
        for _ in range(split.peers)
    ]
    largest = max(logs)
    return [math.exp(value - largest) for value in logs]


def _one_class(classes: list[list[int]], peers: int) -> Hands:
    """Each label gets one peer, and each further peer goes where it evens the load most (Sainte-Laguë)."""
    if peers < len(classes):
        raise BadInput(
            f"--split one-class needs a peer for each of the {len(classes)} labels; "
            f"use --peers {len(classes)} or more, or --split shards"
        )
    claims = [
        (len(members) / (held + 0.5), label)
        for label, members in enumerate(classes)
        for held in range(1, min(len(members), peers))
    ]
    seats = [1] * len(classes)
    for _, label in heapq.nlargest(peers - len(classes), claims):
        seats[label] += 1
    return [hand for members, count in zip(classes, seats, strict=True) for hand in _deal(members, count)]


class ShardFormat(NamedTuple):
    suffix: str
    write: Callable[[TextIO, Dataset], None]


def _write_table(stream: TextIO, shard: Dataset) -> None:
    name, cells = _label_column(shard)
    columns = {"text": shard.texts, name: cells}
    columns |= {"group": list(shard.groups)} if shard.groups else {}
    write_csv(stream, list(columns), zip(*columns.values(), strict=True))


CSV = ShardFormat(".csv", _write_table)


def write_shards(
    shards: Sequence[Dataset], folder: Path, inputs: Sequence[Path] = (), form: ShardFormat = CSV
) -> list[Path]:
    """Write shard1.csv and onwards over any earlier ones, but never over one of `inputs`."""
    paths = [folder / f"shard{number}{form.suffix}" for number in range(1, len(shards) + 1)]
    try:
        for path in paths:
            if path.exists() and any(path.samefile(source) for source in inputs):
                raise BadInput(
                    f"{path} is the input and would be overwritten; give another folder with --out"
                )
        folder.mkdir(parents=True, exist_ok=True)
        for shard, path in zip(shards, paths, strict=True):
            with path.open("w", encoding="utf-8", newline="") as stream:
                form.write(stream, shard)
    except OSError as error:
        raise BadInput(
            f"can't write to {folder} ({error.strerror}); give another folder with --out"
        ) from None
    return paths


def _label_column(shard: Dataset) -> tuple[str, list[str]]:
    if shard.multi_label:
        return "labels", [json.dumps(tags, ensure_ascii=False) for tags in shard.tags()]
    return "label", shard.labels


def stale_shards(folder: Path, peers: int) -> list[Path]:
    """Shards left by an earlier split among more peers. Their rows may also be in the new ones."""
    found = [
        (int(match[1]), path) for path in folder.iterdir() if (match := _SHARD_FILE.fullmatch(path.name))
    ]
    return [path for number, path in sorted(found) if number > peers]
