"""From the grids of an experiment file to its cells."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from msgspec import structs

from fedp2p.config.option import as_key
from fedp2p.config.plan import ENCODER_SETTINGS, draft
from fedp2p.config.plug_in import PlugIn
from fedp2p.daemon.planning.completion import new_plan
from fedp2p.errors import BadInput
from fedp2p.experiment.definition import LINEAR_HEAD, NO_AUGMENTATION, Definition, TomlTable
from fedp2p.experiment.job import Cell
from fedp2p.learner.encoder import pretrained
from fedp2p.options.plan import PLAN
from fedp2p.options.plug_ins import plan_options, strategy_for
from fedp2p.options.rows import SPLIT, SPLIT_OF, split_from
from fedp2p.options.table import Given, Option, checked, each, named, only
from fedp2p.privacy.cover import FEWEST_MEMBERS

MAX_CELLS = 10_000
HEAD = only(PLAN, ["hidden", "activation", "dropout"])
AXES = {name: PLAN[name] for name in PLAN if name not in ("federation", "labels", "markup", *HEAD)} | SPLIT
AXES |= {name: Option(name, str) for name in ("head", "augmentation")}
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
    tables = [named(table, ["name", *AXES], " in [grid]") for table in definition.grids]
    if not tables:
        raise BadInput("there is no grid: add a line [grid], and settings under it")
    axes = [{key: _values(key, table[key], folder) for key in table if key != "name"} for table in tables]
    if (count := sum(math.prod(map(len, one.values())) for one in axes)) > MAX_CELLS:
        raise BadInput(f"the grid has {count:,} cells, and the limit is {MAX_CELLS:,}: split the file")
    heads = {
        name: checked(table, HEAD, folder, f" in [heads.{name}]")
        for name, table in {LINEAR_HEAD: TomlTable(), **definition.heads}.items()
    }
    return [
        Grid(
            Option("name", str).check(table.get("name", ""), folder),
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


def _values(key: str, given: object, folder: Path) -> list[Any]:
    if given == []:
        raise BadInput(f"{as_key(key)} is an empty list: give a value, or remove the line")
    return list({AXES[key].check(value, folder): value for value in each(given)}.values())


def _cells(
    axes: dict[str, list[Any]], definition: Definition, heads: dict[str, Given], folder: Path
) -> Iterator[tuple[TomlTable, Cell]]:
    for key, split in SPLIT_OF.items():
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
        "pooled": (*FEDERATED_KEYS, *SPLIT),
        "majority": tuple(AXES),
    }[kind]
    idle = [key for key, split in SPLIT_OF.items() if settings.get("split") != split]
    return {key: value for key, value in settings.items() if key not in (*ignored, *idle)}


def _cell(kind: Any, settings: TomlTable, heads: dict[str, Given], folder: Path) -> Cell:
    given = {**checked(settings, AXES, folder), **heads[settings.get("head", LINEAR_HEAD)]}
    if isinstance(given.get("task"), PlugIn):
        raise BadInput("an experiment scores labels or tags, and can't score a task file")
    wanted = plan_options(given)
    plan = draft(wanted.flags)
    strategy_for(plan, wanted.strategy_file)
    split = split_from(given if kind in ("federation", "alone") else {"peers": 1})
    if plan.masking == "required" and split.peers < FEWEST_MEMBERS:
        raise BadInput(f'masking = "required" needs {FEWEST_MEMBERS} peers or more')
    return Cell(kind, plan, split, settings.get("augmentation", NO_AUGMENTATION), wanted.strategy_file)
