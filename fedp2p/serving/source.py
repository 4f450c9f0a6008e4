"""Where a model is kept: a state folder with its versions, or an export."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from fedp2p.answers import Predictions
from fedp2p.errors import BadInput, Failure
from fedp2p.export.manifest import About
from fedp2p.learner.encoder import pretrained
from fedp2p.serving.exports import is_export, open_export
from fedp2p.serving.machine import Machine
from fedp2p.serving.predictor import Predictor
from fedp2p.storage import registry
from fedp2p.storage.checkpoint import NEWEST, PREVIOUS, read_checkpoint
from fedp2p.storage.files import Damaged
from fedp2p.storage.versions import Version, VersionStore
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.metrics import Metrics

if TYPE_CHECKING:
    from fedp2p.serving.version import VersionRunner

log = logging.getLogger(__name__)


def load(
    path: str | os.PathLike[str] | None = None,
    *,
    version: str | int | None = None,
    device: str | None = None,
    threads: int | None = None,
    encoder: str | os.PathLike[str] | None = None,
) -> Predictor:
    """The model in a state folder or an export. By default, this machine's newest state folder.

    `version` is a name or number from `fedp2p models`, and by default the served one. `encoder` names the
    pretrained encoder if it has moved. Raises `BadInput` with a message that says what to do.
    """
    machine = Machine(device, threads, None if encoder is None else os.fspath(encoder))
    folder = None if path is None else Path(path).expanduser()
    return ModelSource(folder, None if version is None else str(version), machine).predictor()


class ModelSource:
    """Finding the model is quick. It is loaded at the first call that needs it."""

    def __init__(
        self,
        folder: Path | None,
        wanted: str | None,
        machine: Machine,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        self._wanted, self._machine, self._warn = wanted, machine, warn
        self._predictor: Predictor | None = None
        self._stamp: object = None
        self.version: Version | None = None  # an export has none
        if folder is not None and folder.is_file() and is_export(folder.parent):
            folder = folder.parent
        if folder is not None and is_export(folder):
            if wanted is not None:
                raise BadInput(f"{folder} is an export, which holds one version: drop --version")
            self.folder = folder
            return
        if folder is not None and folder.is_file():
            raise BadInput(f"{folder} is a file: name a state folder, or an export's folder")
        for self.folder in [folder] if folder else _newest_first():
            self._store = VersionStore(self.folder)
            self._stamp = self._store.stamp()
            if not self._store.kept():
                self._note_damage(self.folder / NEWEST)
            if version := self._store.open(wanted):
                self.version = version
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

    def scores(self, texts: Sequence[str]) -> Predictions:
        """By the version that is served now, unless one was named."""
        if self.version and self._wanted is None and (stamp := self._store.stamp()) != self._stamp:
            self._stamp = stamp
            self._follow(self.version)
        return self.predictor().scores(texts)

    def runner(self, version: Version) -> "VersionRunner":
        provenance = version.provenance
        name = self._machine.encoder or provenance.plan.model
        folder = pretrained.locate_same(
            name, provenance.model_digest, provenance.reading_digest, provenance.model_commit
        )
        device = self._machine.torch_device()
        from fedp2p.serving.version import VersionRunner
        from fedp2p.tasks.classifier.network import ClassifierNetwork  # these import torch

        backbone = ClassifierNetwork(provenance.plan, folder, None, device, provenance.model_digest)
        return VersionRunner(backbone, Classifier.of(version.model))

    def _note_damage(self, checkpoint: Path) -> None:
        try:
            read_checkpoint(checkpoint)
        except Damaged as error:
            self._warn(f"passing over {checkpoint}, which is damaged: {error}")

    def _open(self, version: Version) -> Predictor:
        model = Classifier.of(version.model)
        about = About(
            version=version.name,
            labels=model.labels,
            calibration=model.calibration,
            text_columns=version.provenance.text_columns,
            metrics=Metrics.of(version.record.metrics),
            round=version.checkpoint.state.progress.round,
        )
        return Predictor(about, self.runner(version).probabilities)

    def _follow(self, current: Version) -> None:
        try:
            chosen = self._store.open()
            if chosen and chosen.name != current.name:
                self._predictor, self.version = self._open(chosen), chosen
                log.info("now serving version %s", chosen.name)
        except Failure as failure:
            log.warning("version %s is still served: %s", current.name, failure)


def _newest_first() -> list[Path]:
    saved_at = {}
    for folder in registry.state_dirs():
        for name in (PREVIOUS, NEWEST):  # in the middle of a save there is only the previous one
            with suppress(OSError):
                saved_at[folder] = (folder / name).stat().st_mtime
    return sorted(saved_at, key=lambda folder: -saved_at[folder])
