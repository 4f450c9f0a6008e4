"""From the grids of an experiment file to its cells."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from msgspec import Meta, structs

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.config.plan import DEFAULT_MODEL, ENCODER_SETTINGS, Plan, draft
from fedp2p.daemon.planning.completion import new_plan
from fedp2p.daemon.plug_in import read_plug_in, strategy_for
from fedp2p.data.partition import DEFAULT_ALPHA, DEFAULT_PEERS, Split
from fedp2p.errors import BadInput
from fedp2p.experiment.definition import (
    LINEAR_HEAD,
    NO_AUGMENTATION,
    Definition,
    TomlTable,
    as_key,
    checked,
    named,
)
from fedp2p.experiment.job import Cell
from fedp2p.learner.encoder import pretrained
from fedp2p.privacy.cover import FEWEST_MEMBERS

MAX_CELLS = 10_000
PLAN_KINDS = get_type_hints(Plan, include_extras=True)
HEAD_KEYS = ("hidden", "activation", "dropout")
PLAN_KEYS = [name for name in PLAN_KINDS if name not in ("federation", "labels", *HEAD_KEYS)]
SPLIT_KINDS = {
    "split": Literal["iid", "shards", "dirichlet", "one-class"],
    "peers": Annotated[int, Meta(ge=1, le=MAX_MEMBERS)],
    "alpha": float,
    "shard_size": int,
}
KINDS = {name: PLAN_KINDS[name] for name in PLAN_KEYS} | SPLIT_KINDS | {"head": str, "augmentation": str}
# A baseline has one peer to a model, so these mean nothing to it.
FEDERATED_KEYS = ("mode", "strategy", "fraction", "local_epochs", "bits", "masking", "robust")


@dataclass(frozen=True)
class Grid:
    name: str
    varied: tuple[str, ...]  # keys with several values, but for the seed
    fixed: TomlTable
    cells: list[tuple[TomlTable, Cell]]  # each with its settings as the file wrote them


def expand(definition: Definition, folder: Path) -> list[Grid]:
    """`folder` is where relative paths start. The plans are drafts until they are `completed`."""
    tables = [named(table, ["name", *KINDS], " in [grid]") for table in definition.grids]
    if not tables:
        raise BadInput("there is no grid: add a line [grid], and settings under it")
    axes = [{key: _values(key, table[key]) for key in table if key != "name"} for table in tables]
    if (count := sum(math.prod(map(len, one.values())) for one in axes)) > MAX_CELLS:
        raise BadInput(f"the grid has {count:,} cells, and the limit is {MAX_CELLS:,}: split the file")
    heads = {name: _head(name, definition.heads.get(name, {})) for name in (LINEAR_HEAD, *definition.heads)}
    return [
        Grid(
            checked("name", table.get("name", ""), str),
            tuple(key for key, values in one.items() if len(values) > 1 and key != "seed"),
            {key: values[0] for key, values in one.items() if len(values) == 1},
            list(_cells(one, definition, heads, folder)),
        )
        for table, one in zip(tables, axes, strict=True)
    ]


def completed(grids: list[Grid]) -> list[Grid]:
    """With what each cell's encoder declares. This fetches the encoders, so it comes after all checks."""
    locate = cache(pretrained.locate)

    def whole(settings: TomlTable, cell: Cell) -> Cell:
        if cell.kind == "majority":
            return cell
        fields = structs.asdict(cell.plan)
        flags = {key: fields[key] for key in fields if key in settings or key not in ENCODER_SETTINGS}
        return structs.replace(cell, plan=new_plan(flags, locate(cell.plan.model)))

    return [replace(grid, cells=[(one, whole(one, cell)) for one, cell in grid.cells]) for grid in grids]


def _values(key: str, given: object) -> list[Any]:
    if given == []:
        raise BadInput(f"{as_key(key)} is an empty list: give a value, or remove the line")
    values = given if isinstance(given, list) else [given]
    return list(dict.fromkeys(checked(key, value, KINDS[key]) for value in values))


def _head(name: str, table: TomlTable) -> TomlTable:
    fields = named(table, HEAD_KEYS, f" in [heads.{name}]")
    if isinstance(fields.get("hidden"), int):
        fields["hidden"] = [fields["hidden"]]
    return {key: checked(key, value, PLAN_KINDS[key]) for key, value in fields.items()}


def _cells(
    axes: dict[str, list[Any]], definition: Definition, heads: dict[str, TomlTable], folder: Path
) -> Iterator[tuple[TomlTable, Cell]]:
    for key, split in [("alpha", "dirichlet"), ("shard_size", "shards")]:
        if key in axes and split not in axes.get("split", []):
            raise BadInput(f'{as_key(key)} has no effect here: add split = "{split}"')
    for key, defined in [("head", heads), ("augmentation", [NO_AUGMENTATION, *definition.augmentations])]:
        if unknown := [name for name in axes.get(key, []) if name not in defined]:
            raise BadInput(
                f"{key} can't be {unknown[0]!r}: choose from {', '.join(defined)}, or add [{key}s.NAME]"
            )
    seen = set()
    for kind in ("federation", *definition.baselines):
        for values in product(*axes.values()):
            settings = _relevant(kind, dict(zip(axes, values, strict=True)))
            if (identity := (kind, *settings.items())) not in seen:
                seen.add(identity)
                yield settings, _cell(kind, settings, heads, folder)


def _relevant(kind: str, settings: TomlTable) -> TomlTable:
    ignored = {
        "federation": (),
        "alone": FEDERATED_KEYS,
        "pooled": (*FEDERATED_KEYS, *SPLIT_KINDS),
        "majority": tuple(KINDS),
    }[kind]
    idle = {"alpha": settings.get("split") != "dirichlet", "shard_size": settings.get("split") != "shards"}
    return {key: value for key, value in settings.items() if key not in ignored and not idle.get(key)}


def _cell(kind: Any, settings: TomlTable, heads: dict[str, TomlTable], folder: Path) -> Cell:
    fields = {key: settings[key] for key in PLAN_KEYS if key in settings}
    if plug_in := read_plug_in(fields.get("strategy"), folder):
        fields["strategy"] = plug_in.name
    model = folder / os.path.expanduser(fields.get("model", DEFAULT_MODEL))  # noqa: PTH111 (never raises)
    if os.path.isdir(model):  # noqa: PTH112 (never raises)
        fields["model"] = str(model.resolve())
    plan = draft(fields | heads[settings.get("head", LINEAR_HEAD)])
    strategy_for(plan, plug_in)
    peers = settings.get("peers", DEFAULT_PEERS if kind in ("federation", "alone") else 1)
    if plan.masking == "required" and peers < FEWEST_MEMBERS:
        raise BadInput(f'masking = "required" needs {FEWEST_MEMBERS} peers or more')
    split = Split(
        peers, settings.get("split", "iid"), settings.get("alpha", DEFAULT_ALPHA), settings.get("shard_size")
    )
    return Cell(kind, plan, split, settings.get("augmentation", NO_AUGMENTATION), plug_in)
