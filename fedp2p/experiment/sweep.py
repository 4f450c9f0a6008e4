"""Runs the cells that have no stored result yet, and stores each as it ends."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import structs

from fedp2p import __version__
from fedp2p.experiment.definition import Runner
from fedp2p.experiment.inputs import Inputs, rows_digest
from fedp2p.experiment.job import RESULT_FORMAT, Cell, Job, Result
from fedp2p.experiment.pools import Pool
from fedp2p.protocol.state.state import short_hash
from fedp2p.storage.files import Damaged, private_folder, read_record, write_record

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Sweep:
    inputs: Inputs
    runner: Runner
    folder: Path
    cache_dir: Path
    device: str | None
    threads: int | None

    def run(self, names: dict[Cell, str], open_pool: Callable[[], Pool]) -> dict[Cell, Result]:
        """A cell that failed before is tried again."""
        private_folder(self.folder)
        # Two cells are one if they differ only in what they call a model, a plug-in or extra rows.
        paths = {cell: self._path(cell) for cell in names}
        results = {path: result for path in set(paths.values()) if (result := _stored(path))}
        missing = {path: cell for cell, path in reversed(paths.items()) if path not in results}
        log.info("%d cells, of which %d are done already", len(results) + len(missing), len(results))
        if missing:
            waiting = {cell: name for cell, name in names.items() if missing.get(paths[cell]) is cell}
            results |= asyncio.run(self._run_all(waiting, open_pool()))
        return {cell: results[path] for cell, path in paths.items()}

    async def _run_all(self, names: dict[Cell, str], pool: Pool) -> dict[Path, Result]:
        results: dict[Path, Result] = {}

        async def run_one(cell: Cell, threads: int, room: asyncio.Semaphore) -> None:
            async with room:
                answer = await pool.run(msgspec.json.encode(self._job(cell, threads)), threads, names[cell])
            results[self._path(cell)] = result = msgspec.json.decode(answer, type=Result)
            if result.test:
                write_record(self._path(cell), result)
            log.info("[%d of %d] %s: %s", len(results), len(names), names[cell], _outcome(result))

        for large in (False, True):
            threads = pool.cores if large else self.threads or 1
            room = asyncio.Semaphore(pool.room(threads))
            await asyncio.gather(
                *(run_one(cell, threads, room) for cell in names if self._is_large(cell) == large)
            )
        return results

    def _is_large(self, cell: Cell) -> bool:
        """Such a cell has a machine to itself."""
        return cell.plan.tune == "full" or self.runner == "processes"

    def _job(self, cell: Cell, threads: int) -> Job:
        inputs = self.inputs
        return Job(
            cell=cell,
            runner=self.runner,
            rows=inputs.rows,
            extra=inputs.extras[cell.augmentation, cell.plan.private],
            test=inputs.test,
            probe=inputs.probe.texts,
            cache_dir=str(self.cache_dir.resolve()),
            device=self.device,
            threads=threads,
        )

    def _path(self, cell: Cell) -> Path:
        """Named by all that its result depends on."""
        plan = structs.replace(cell.plan, model=self.inputs.model_digests.get(cell.plan.model, ""))
        rows = self._digests[cell.augmentation, plan.private]
        facts = [__version__, self.runner, cell.kind, plan, cell.split, rows]
        return self.folder / f"{short_hash(facts)}.json"

    @cached_property
    def _digests(self) -> dict[tuple[str, bool], str]:
        inputs = self.inputs
        shared = inputs.rows, inputs.test, inputs.probe
        return {key: rows_digest(*shared, extra) for key, extra in inputs.extras.items()}


def _stored(path: Path) -> Result | None:
    try:
        return read_record(path, Result, RESULT_FORMAT)
    except Damaged:
        log.warning("%s is damaged, so its cell runs again", path)
        return None


def _outcome(result: Result) -> str:
    if result.test is None:
        return f"failed: {result.error}"
    test = result.test
    first = f"accuracy {test.accuracy:.1%}" if test.micro_f1 is None else f"micro-F1 {test.micro_f1:.1%}"
    return f"{first}, macro-F1 {test.macro_f1:.1%}, in {result.seconds:.0f} s"
