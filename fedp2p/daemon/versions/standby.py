"""A second learner, which only answers: for a version of another plan, or while the first is busy."""

import asyncio
import logging
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from fedp2p.algorithms.model import Floats, Model
from fedp2p.errors import BadInput, Failure
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.learner.settings import LearnerSettings
from fedp2p.protocol.tasks import abandon, now
from fedp2p.storage.checkpoint import Provenance

log = logging.getLogger(__name__)

RETRY_S = 60.0  # for an encoder that could not be had
TRAINING_FIELDS = {
    *("federation", "model", "mode", "strategy", "epochs", "local_epochs", "fraction", "labels"),
    *("rate", "batch_size", "start", "bits", "masking", "robust", "epsilon"),
}


def read_alike(one: Provenance, other: Provenance) -> bool:
    """Whether one process can answer with the models of both."""
    ours, theirs = structs.asdict(one.plan), structs.asdict(other.plan)
    readings = {one.reading_digest, other.reading_digest} - {None}
    differing = {field for field in ours if ours[field] != theirs[field]}
    return one.model_digest == other.model_digest and len(readings) < 2 and differing <= TRAINING_FIELDS


class Standby:
    def __init__(self, provenance: Provenance, settings: LearnerSettings) -> None:
        self.used_at = now()
        self._provenance = provenance
        self._process: LearnerProcess | None = None
        self._starting = asyncio.create_task(self._start(replace(settings, cache_dir=None)))

    @property
    def ready(self) -> bool:
        return self._starting.done() and self._process is not None and self._process.alive

    def suits(self, provenance: Provenance) -> bool:
        usable = (
            self.ready or not self._starting.done() or (not self._process and now() - self.used_at < RETRY_S)
        )
        return usable and read_alike(provenance, self._provenance)

    async def predict(self, model: Model, texts: list[str]) -> Floats:
        process = await asyncio.shield(self._starting)
        self.used_at = now()
        return await process.predict(model, texts)

    async def close(self) -> None:
        abandon(self._starting)
        if self._process:
            await self._process.close()

    async def _start(self, settings: LearnerSettings) -> LearnerProcess:
        self._process = LearnerProcess(
            self._provenance.plan, await asyncio.to_thread(self._encoder), settings
        )
        await self._process.start()
        return self._process

    def _encoder(self) -> Path:
        provenance = self._provenance
        try:
            return pretrained.locate_same(
                provenance.plan.model, provenance.model_digest, provenance.reading_digest
            )
        except BadInput as error:
            log.error("the served version can't answer: %s", error)
            raise Failure(
                "the served version's encoder is gone or has changed: "
                "restore that encoder, or choose another version with `fedp2p models use`"
            ) from error
