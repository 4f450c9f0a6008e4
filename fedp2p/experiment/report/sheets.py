"""The results as CSV: a row for each cell, and a row for each group of seeds."""

import io
from collections.abc import Iterable, Sequence

from msgspec import structs

from fedp2p.data.formats.csv_writer import write_csv
from fedp2p.experiment.definition import TomlTable
from fedp2p.experiment.grid import Grid
from fedp2p.experiment.job import Cell
from fedp2p.experiment.report.groups import FIGURES, CellGroup

Grouped = Sequence[tuple[Grid, list[CellGroup]]]


def cells_sheet(grids: Grouped) -> str:
    return _sheet(
        _settings(grid, group, cell)
        | {name: figure(result) for name, figure in FIGURES.items()}
        | {"model_hash": result.model_hash, "error": result.error}
        for grid, groups in grids
        for group in groups
        for cell, result in group.runs
    )


def summary_sheet(grids: Grouped) -> str:
    return _sheet(_summary(grid, group) for grid, groups in grids for group in groups)


def _summary(grid: Grid, group: CellGroup) -> TomlTable:
    row = _settings(grid, group, group.runs[0][0]) | {
        "seeds": len(group.finished),
        "failed": len(group.errors),
    }
    del row["seed"]
    for name in FIGURES:
        spread = group.spread(name)
        row |= {name: spread and spread.mean, f"{name}_sd": spread and spread.deviation}
    return row


def _settings(grid: Grid, group: CellGroup, cell: Cell) -> TomlTable:
    plan = structs.asdict(cell.plan) | {"hidden": ",".join(map(str, cell.plan.hidden))}
    del plan["federation"], plan["labels"]
    settings = plan | {
        "multi_label": cell.plan.multi_label,
        "head": group.varied.get("head", grid.fixed.get("head")),
        "augmentation": cell.augmentation,
        "split": cell.split.kind,
        "peers": cell.split.peers,
        "alpha": cell.split.alpha if cell.split.kind == "dirichlet" else None,
        "shard_size": cell.split.shard_size,
    }
    return {"grid": grid.name, "kind": cell.kind} | (
        dict.fromkeys(settings) if cell.kind == "majority" else settings
    )


def _sheet(tables: Iterable[TomlTable]) -> str:
    rows, stream = list(tables), io.StringIO(newline="")
    write_csv(stream, list(rows[0]), (list(row.values()) for row in rows))
    return stream.getvalue()
