"""A second learner, which only answers: for a version of another plan, or while the first is busy."""

import asyncio
import logging
from dataclasses import replace

from msgspec import structs

from fedp2p.errors import Failure
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process.client import LearnerProcess
from fedp2p.learner.settings import LearnerSettings
from fedp2p.model import Floats
from fedp2p.protocol.concurrency import abandon, now
from fedp2p.storage.checkpoint import Provenance
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier.calls import ClassifierCalls
from fedp2p.tasks.classifier.model import Classifier

log = logging.getLogger(__name__)

FIRST_PAUSE_S, LONGEST_PAUSE_S = 5.0, 300.0  # between starts; it doubles until one has led to an answer
NO_ENCODER = (
    "the served version's encoder is gone or has changed: "
    "restore that encoder, or choose another version with `fedp2p models use`"
)
CANNOT_START = (
    "the standby learner, which answers for the served version, can't start: the peer's log says why"
)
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
        self.problem = ""  # why its last start failed. Callers read it, so it names no path
        self._provenance, self._settings = provenance, replace(settings, cache_dir=None)
        self._process: LearnerProcess | None = None
        self._pause_s, self._next_start_at = FIRST_PAUSE_S, now()
        self._logged: set[str] = set()
        self._starting = asyncio.create_task(self._start())

    @property
    def ready(self) -> bool:
        return self._starting.done() and self._process is not None and self._process.alive

    def suits(self, provenance: Provenance) -> bool:
        return read_alike(provenance, self._provenance)

    def restart_if_due(self) -> None:
        if self._starting.done() and not self.ready and now() >= self._next_start_at:
            if not self.problem:
                self._log_once("its process has ended, and may have run out of memory")
            self._starting = asyncio.create_task(self._start())

    async def predict(self, model: Classifier, texts: list[str]) -> Floats:
        await asyncio.shield(self._starting)
        self.used_at = now()
        if self.problem or not self._process:
            raise Failure(f"{self.problem}. The next try is in {max(0, self._next_start_at - now()):.0f} s")
        scores = await self._process.ask(ClassifierCalls.predict, model, texts)
        self._pause_s, self._next_start_at = FIRST_PAUSE_S, now()
        self._logged.clear()
        return scores

    async def close(self) -> None:
        abandon(self._starting)
        if self._process:
            await self._process.close()

    async def _start(self) -> None:
        if self._process:
            await self._process.close()
        provenance, self._process = self._provenance, None
        try:
            encoder = await asyncio.to_thread(
                pretrained.locate_same,
                provenance.plan.model,
                provenance.model_digest,
                provenance.reading_digest,
                provenance.model_commit,
            )
            self._process = LearnerProcess(built_in_task(provenance.plan), encoder, self._settings)
            await self._process.start()
            self.problem = ""
        except (Failure, OSError) as error:
            self._log_once(str(error))
            self.problem = CANNOT_START if self._process else NO_ENCODER
        finally:
            self._next_start_at = now() + self._pause_s
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)

    def _log_once(self, cause: str) -> None:
        if cause not in self._logged:
            self._logged.add(cause)
            log.error(
                "the standby learner can't answer, and is started again after growing pauses: %s", cause
            )
