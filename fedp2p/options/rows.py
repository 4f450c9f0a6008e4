"""The options that say how files are read, and how their rows are split among peers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.config.option import as_key, flag
from fedp2p.config.plan import MAX_LABEL_CHARS, MAX_LABELS
from fedp2p.data.columns.names import ColumnChoice
from fedp2p.data.labels import canonical_label
from fedp2p.data.options import Reading
from fedp2p.data.partition import DEFAULT_ALPHA, DEFAULT_PEERS, Split
from fedp2p.errors import BadInput
from fedp2p.options.table import Given, checked, converted, each, items, only, options_of, text


def labels(value: object, _: Path) -> tuple[str, ...]:
    found = {label for item in items(value) if (label := _label(item))}
    if not 1 <= len(found) <= MAX_LABELS:
        raise ValueError(f"name from 1 to {MAX_LABELS:,} labels, as in A,B")
    return tuple(sorted(found))


def label_map(value: object, _: Path) -> dict[str, str]:
    """Each is applied once, so `0=1,1=0` swaps."""
    pairs = (
        value.items()
        if isinstance(value, Mapping)
        else [text(one).rpartition("=")[::2] for one in items(value)]
    )
    mapping: dict[str, str] = {}
    for old, new in ((canonical_label(str(old)), _label(new)) for old, new in pairs):
        if mapping.setdefault(old, new) != new:
            raise ValueError(f'it gives "{old}" two new names; keep one')
    if not all([*mapping, *mapping.values()]) or (isinstance(value, str) and not mapping):
        raise ValueError("write each as OLD=NEW, like 4=0,0=1")
    return mapping


def columns(value: object, _: Path) -> ColumnChoice:
    """A text stays whole, as only the file can tell whether a column is really named `A,B`."""
    names = tuple(map(text, each(value)))
    if not names or not all(names):
        raise ValueError("name a column")
    return names if isinstance(value, Iterable) and not isinstance(value, str) else names[0]


def _label(value: object) -> str:
    label = canonical_label(str(value) if isinstance(value, bool) else text(value))
    if len(label) > MAX_LABEL_CHARS:
        raise ValueError(f"a label has at most {MAX_LABEL_CHARS} characters")
    return label


READING = options_of(
    Reading, text_column=columns, label_column=columns, label_map=label_map, annotates=labels
)
ONE_FILE = {name: option for name, option in READING.items() if name != "annotates"}
EXTRA_READING = {
    f"extra_{name}": replace(READING[name], name=f"extra_{name}", description=description)
    for name, description in {
        "label_map": "which labels of --extra to use, and as what",
        "text_column": "as --text-column, for --extra",
        "label_column": "as --label-column, for --extra",
    }.items()
}


@dataclass(frozen=True)
class DataFile:
    path: Path
    reading: Given  # fields of `Reading` that are otherwise for this file

    def __fspath__(self) -> str:
        return str(self.path)


def data_file(value: Any, folder: Path) -> DataFile:
    """A path, or a table of the file and its own options."""
    table = dict(value) if isinstance(value, Mapping) else {"file": value}
    if "file" not in table:
        raise ValueError('a table needs file = "PATH"')
    path = converted(table.pop("file"), Path, folder)
    place = " for one file, and the peer's other keys go above the first table"
    return DataFile(path, checked(table, ONE_FILE, folder, place))


@dataclass(frozen=True)
class SplitOptions:
    peers: Annotated[int, flag("how many peers", ge=1, le=MAX_MEMBERS)] = DEFAULT_PEERS
    split: Annotated[Literal["iid", "shards", "dirichlet", "one-class"], flag("how labels are mixed")] = "iid"
    alpha: Annotated[float, flag("for dirichlet: smaller is more skewed", "ALPHA")] = DEFAULT_ALPHA
    shard_size: Annotated[
        int | None, flag("for shards: the length of each label-sorted run (default: two runs a peer)", "ROWS")
    ] = None


SPLIT = options_of(SplitOptions)
SPLIT_OF = {"alpha": "dirichlet", "shard_size": "shards"}  # the one that each has an effect on


def split_from(given: Given) -> Split:
    options = SplitOptions(**only(given, SPLIT))
    for name in only(given, SPLIT_OF):
        if options.split != SPLIT_OF[name]:
            raise BadInput(f"--{as_key(name)} has no effect here; add --split {SPLIT_OF[name]}")
    return Split(options.peers, options.split, options.alpha, options.shard_size)
