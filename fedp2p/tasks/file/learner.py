"""Runs a task file in a child process, to read it and its rows, and as a peer's learner. Imports no torch."""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from fedp2p.config.plan import Plan
from fedp2p.config.plug_in import PlugIn
from fedp2p.data.dataset import Dataset
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.near_copies import Indexes
from fedp2p.errors import BadInput, plural
from fedp2p.learner.process.channel import restore
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.learner.settings import LearnerSettings
from fedp2p.model import Shape
from fedp2p.tasks.file.outline import TaskOutline
from fedp2p.tasks.file.shards import PackedRows
from fedp2p.tasks.file.task import FileTask


@dataclass(frozen=True, eq=False)
class Survey:
    outline: TaskOutline
    rows: Dataset | None
    test: Dataset | None


class FileLearner(LearnerProcess):
    def __init__(self, file: PlugIn, plan: Plan, settings: LearnerSettings, digest: str = "") -> None:
        """`digest` is that of the outline which members were shown, if they were."""
        super().__init__(FileTask(plan), Path(), settings)
        self._file, self._digest = file, digest

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.alive:
            asyncio.run(self.close())

    def survey(self, data: Sequence[Path], test: Path | None) -> Survey:
        """Raises `BadInput`. It blocks, so it needs a thread with no running loop."""

        async def ask() -> Survey:
            try:
                return Survey(
                    await self._open(), await self._read(data), await self._read([test] if test else [])
                )
            except BaseException:
                await self.close()
                raise

        survey = asyncio.run(ask())
        if survey.rows and not len(split_rows(survey.rows)[0]):
            rows = plural(len(survey.rows.texts), "row")
            raise BadInput(f"none of the {rows} is left to train on: give more rows, or more groups")
        return survey

    async def start(self) -> Shape:
        """It may follow `survey`, which spares building the module twice."""
        outline = await self._open()
        if self._digest not in ("", outline.digest):
            raise BadInput(outline.differs_from("when this peer started"))
        return restore(await self.call("shape"), Shape)

    async def _open(self) -> TaskOutline:
        if self.pid is None:
            self._spawn()
            await self.call("open", FileTask.worker, self._file, self._task.plan.seed, self._settings)
        return restore(await self.call("outline"), TaskOutline)

    async def _read(self, paths: Sequence[Path]) -> Dataset | None:
        return restore(await self.call("read", list(paths)), PackedRows).as_dataset() if paths else None


def split_rows(rows: Dataset) -> tuple[Indexes, Indexes]:
    """A row's content or its group alone decides its side, since nothing is known of near-copies."""
    texts, groups = ([one and _digest(one) for one in part] for part in (rows.texts, rows.groups))
    return split_for_validation(replace(rows, texts=texts, groups=groups), private=True)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
