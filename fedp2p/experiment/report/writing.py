"""Puts the report's files into the experiment's folder."""

from pathlib import Path

import msgspec
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from fedp2p.config.option import as_key
from fedp2p.config.plan import FEW_LABELS
from fedp2p.data.dataset import split_tags
from fedp2p.experiment.definition import Definition
from fedp2p.experiment.grid import Grid
from fedp2p.experiment.inputs import Inputs
from fedp2p.experiment.job import Cell, Result
from fedp2p.experiment.report import charts
from fedp2p.experiment.report.groups import KIND_WORDS, best_of, groups_of
from fedp2p.experiment.report.sheets import cells_sheet, summary_sheet
from fedp2p.storage.files import write_atomically

PAGE, CELLS, SUMMARY = FILES = "report.html", "cells.csv", "summary.csv"


def write_report(
    folder: Path, definition: Definition, inputs: Inputs, grids: list[Grid], results: dict[Cell, Result]
) -> None:
    grouped = [(grid, groups_of(grid, results)) for grid in grids]
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"as_key": as_key, "as_json": lambda value: msgspec.json.encode(value).decode()}
    environment.filters["as_labels"] = _as_labels
    page = environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        definition=definition,
        inputs=inputs,
        grids=grouped,
        charts=charts,
        best_of=best_of,
        few_labels=FEW_LABELS,
        kind_words=KIND_WORDS,
        failed=sum(result.test is None for result in results.values()),
        cells=len(results),
        threads=sorted({result.threads for result in results.values() if result.test}),
        versions=sorted({pair for result in results.values() for pair in result.versions.items()}),
        frozen_seconds={
            model: max(result.frozen_seconds for cell, result in results.items() if cell.plan.model == model)
            for model in inputs.model_digests
        },
    )
    for name, content in [(CELLS, cells_sheet(grouped)), (SUMMARY, summary_sheet(grouped)), (PAGE, page)]:
        write_atomically(folder / name, [content.encode(errors="replace")])


def _as_labels(entry: str) -> Markup:
    """Long labels wrap after their underscores."""
    return Markup("_<wbr>").join((", ".join(split_tags(entry)) or "no tag").split("_"))
