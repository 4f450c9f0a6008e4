"""`fedp2p experiment`: run a grid of federations, and write a report."""

import logging
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from fedp2p.cli.flags.parser import add_machine_flags, add_options
from fedp2p.cli.logs import log_to_stderr
from fedp2p.errors import BadInput, Failure
from fedp2p.experiment.definition import DEFINITION, Definition, read_definition
from fedp2p.experiment.grid import Grid, completed, expand
from fedp2p.experiment.inputs import Files, gather
from fedp2p.experiment.job import Cell
from fedp2p.experiment.pools import LocalPool, RayPool
from fedp2p.experiment.report.groups import describe
from fedp2p.experiment.report.writing import FILES, PAGE, write_report
from fedp2p.experiment.sweep import Sweep
from fedp2p.options.table import only
from fedp2p.storage.files import private_folder


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE.toml")
    add("--out", type=Path, required=True, metavar="DIR", help="for results and the report; a rerun resumes")
    add_options(parser, only(DEFINITION, ["data", "test", "probe"]))
    add("--extra", type=Path, metavar="FILE", help="the other set's rows, for an augmentation")
    add("--cache-dir", type=Path, metavar="DIR", help="for frozen features (default: in --out)")
    add("--ray", metavar="ADDRESS", help="run the cells on this Ray cluster, which is sent the rows")
    add_machine_flags(parser, threads_help="for each cell (default: 1, with as many cells as cores)")


def run(arguments: Namespace) -> None:
    definition, folder, out = read_definition(arguments.file), arguments.file.parent, arguments.out
    try:
        grids = expand(definition, folder)
    except BadInput as error:
        raise BadInput(f"in {arguments.file}: {error}") from error
    inputs = gather(definition, _files(arguments, definition), folder, list(_names(grids)))
    grids = completed(grids)
    names = _names(grids)
    if taken := {source.path.resolve() for source in inputs.sources} & {
        out.resolve() / name for name in FILES
    }:
        raise BadInput(f"{taken.pop()} is an input and would be overwritten: give another folder with --out")
    log_to_stderr()
    for warning in inputs.warnings:
        logging.getLogger(__name__).warning("%s", warning)
    sweep = Sweep(
        inputs=inputs,
        runner=definition.runner,
        folder=private_folder(out) / "cells",
        cache_dir=arguments.cache_dir or out / "cache",
        device=arguments.device,
        threads=arguments.threads,
    )
    try:
        with FileLock(private_folder(sweep.folder) / "lock", blocking=False):
            results = sweep.run(
                names, partial(RayPool, arguments.ray, arguments.device) if arguments.ray else LocalPool
            )
            write_report(out, definition, inputs, grids, results)
    except Timeout:
        raise BadInput(f"another experiment is using {out}: wait for it, or give another --out") from None
    print(out / PAGE)
    if failed := sum(result.test is None for result in results.values()):
        raise Failure(f"{failed} of {len(results)} cells failed: see the report; a rerun tries them again")


def _names(grids: list[Grid]) -> dict[Cell, str]:
    return {
        cell: describe(cell.kind, {key: settings[key] for key in (*grid.varied, "seed") if key in settings})
        + (f" ({grid.name})" if grid.name else "")
        for grid in grids
        for settings, cell in grid.cells
    }


def _files(arguments: Namespace, definition: Definition) -> Files:
    """A flag wins. The file's test rows belong to the file's data, so --data sets both aside."""
    data, test = definition.data, definition.test
    if arguments.data:
        data, test = arguments.data, None if data else test
    if data is None:
        raise BadInput(f"{arguments.file} names no data: add --data FILE")
    return Files(data, arguments.test or test, arguments.probe or definition.probe, arguments.extra)
