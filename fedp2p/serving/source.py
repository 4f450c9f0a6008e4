"""Where a model is kept: a state folder with its versions, or an export."""

import asyncio
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from fedp2p.errors import BadInput, Failure
from fedp2p.export.tensors import TENSORS_FILE
from fedp2p.serving.exports import is_export, open_export
from fedp2p.serving.machine import Machine
from fedp2p.serving.own import check_fitted
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.served import Follower, Servable
from fedp2p.storage import registry
from fedp2p.storage.checkpoint import NEWEST, PREVIOUS, read_checkpoint
from fedp2p.storage.files import Damaged
from fedp2p.storage.records import Answers, SavedAnswers
from fedp2p.storage.table import ANSWERS
from fedp2p.storage.versions import Version, VersionStore
from fedp2p.tasks.file.model import ModuleWeights

if TYPE_CHECKING:
    from fedp2p.serving.version import TaggerRunner, VersionRunner

log = logging.getLogger(__name__)


def load(
    path: str | os.PathLike[str] | None = None,
    *,
    version: str | int | None = None,
    answers: Answers | None = None,
    device: str | None = None,
    threads: int | None = None,
    encoder: str | os.PathLike[str] | None = None,
) -> Predictor:
    """The model in a state folder or an export. By default, this machine's newest state folder.

    `version` is a name or number from `fedp2p models`, and by default the served one. `encoder` names the
    pretrained encoder if it has moved. `answers` is "auto", "own" or "shared": whose labels to answer in, by
    default as the folder's peer does. Raises `BadInput` with a message that says what to do.
    """
    if answers not in (None, *get_args(Answers)):
        raise BadInput(f'answers must be "auto", "own" or "shared", not {answers!r}')
    machine = Machine(device, threads, None if encoder is None else os.fspath(encoder))
    folder = None if path is None else Path(path).expanduser()
    return ModelSource(
        folder, None if version is None else str(version), machine, answers=answers
    ).predictor()


class ModelSource:
    """Finding the model is quick. It is loaded at the first call that needs it."""

    def __init__(
        self,
        folder: Path | None,
        wanted: str | None,
        machine: Machine,
        warn: Callable[[str], None] = log.warning,
        answers: Answers | None = None,
    ) -> None:
        self._machine, self._warn = machine, warn
        self._predictor: Predictor | None = None
        self._follower: Follower | None = None
        self._loading = asyncio.Lock()
        self._failed_at: object = None  # the store's stamp
        self.version: Version | None = None  # an export has none
        self.answers: Answers = "auto"
        if folder is not None and folder.is_file() and is_export(folder.parent):
            folder = folder.parent
        if folder is not None and is_export(folder):
            if wanted is not None:
                raise BadInput(f"{folder} is an export, which holds one version: drop --version")
            if answers not in (None, "auto"):
                raise BadInput(f"{folder} is an export, which holds one head: give --answers to `export`")
            self.folder = folder
            return
        if folder is not None and (folder / TENSORS_FILE).is_file():
            raise BadInput(
                f"{folder} holds a task file's model, which gives no labels: use fedp2p.load_module"
            )
        if folder is not None and folder.is_file():
            raise BadInput(f"{folder} is a file: name a state folder, or an export's folder")
        for self.folder in [folder] if folder else _newest_first():
            self._store = VersionStore(self.folder)
            if not self._store.kept():
                self._note_damage(self.folder / NEWEST)
            if version := self._store.open(wanted):
                self.answers = answers or (ANSWERS.read(self.folder) or SavedAnswers()).answers
                Servable.of(version, self.answers)  # so that all commands refuse alike
                if self.answers == "auto":
                    check_fitted(version, self.folder)
                self.version, self._follower = version, None if wanted else Follower(self._store, version)
                return
        where = f"in {folder}" if folder else "on this machine"
        raise BadInput(
            f"there is no trained model {where}: run `fedp2p peer` or `fedp2p demo`, or check --state-dir"
        )

    def predictor(self) -> Predictor:
        if self._predictor is None:
            version = self.version
            self._predictor = self._open(version) if version else open_export(self.folder, self._machine)
        return self._predictor

    async def served(self) -> Predictor:
        """Of the version that is served now, unless one was named."""
        await asyncio.shield(self._follow())  # a load outlasts a caller that gives up
        return self.predictor()

    def runner(self, version: Version) -> "VersionRunner | TaggerRunner":
        servable = Servable.of(version, self.answers)
        from fedp2p.serving.version import open_runner  # imports torch

        return open_runner(self._machine, servable)

    def _note_damage(self, checkpoint: Path) -> None:
        try:
            read_checkpoint(checkpoint)
        except Damaged as error:
            self._warn(f"passing over {checkpoint}, which is damaged: {error}")

    def _open(self, version: Version) -> Predictor:
        return self.runner(version).predictor()

    async def _follow(self) -> None:
        async with self._loading:
            if not (self._follower and self.version) or (stamp := self._store.stamp()) == self._failed_at:
                return
            try:
                if (chosen := await self._follower.served()) and chosen is not self.version:
                    self._predictor, self.version = await asyncio.to_thread(self._open, chosen), chosen
                    log.info("now serving version %s", chosen.name)
            except Failure as failure:
                self._failed_at = stamp
                log.warning("version %s is still served: %s", self.version.name, failure)


def of_a_task_file(folder: Path | None, wanted: str | None) -> tuple[Path, Version] | None:
    """The state folder and version that `ModelSource` would find, if a task file trained that."""
    for one in [folder] if folder else _newest_first():
        if one.is_dir() and not is_export(one) and (version := VersionStore(one).open(wanted)):
            return (one, version) if isinstance(version.model, ModuleWeights) else None
    return None


def _newest_first() -> list[Path]:
    saved_at = {}
    for folder in registry.state_dirs():
        for name in (PREVIOUS, NEWEST):  # a damaged newest one may have been set aside
            with suppress(OSError):
                saved_at[folder] = (folder / name).stat().st_mtime
    return sorted(saved_at, key=lambda folder: -saved_at[folder])
