"""A peer answers from a process of its own, so that it needs neither torch nor its learner for that."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any

from fedp2p.answers import Predictions
from fedp2p.errors import BadInput, Failure
from fedp2p.learner.process import channel
from fedp2p.learner.process.client import HUNG_AFTER_S, TorchProcess
from fedp2p.learner.settings import LearnerSettings
from fedp2p.protocol.concurrency import now
from fedp2p.serving.served import Servable

log = logging.getLogger(__name__)

WORKER = "fedp2p.serving.version:ServingWorker"  # by name, since it imports torch
CHECK_S = 1.0
IDLE_S = 120.0  # after which the process gives its memory back
FIRST_PAUSE_S, LONGEST_PAUSE_S = 5.0, 300.0  # between starts; it doubles until one has led to an answer
# Callers read these, so they name no path.
NO_ENCODER = (
    "the served version's encoder is gone or has changed: "
    "restore that encoder, or choose another version with `fedp2p models use`"
)
FAILED = "the process that answers for the served version has failed: the peer's log says why"


@dataclass(frozen=True)
class Outage:
    version: str
    reason: str
    cause: str  # for the log
    pause_s: float
    ends_at: float


class ServingProcess:
    """It starts at the first request, and holds one version at a time."""

    def __init__(self, settings: LearnerSettings) -> None:
        self.outage: Outage | None = None
        self._settings, self._turn, self._used_at = settings, asyncio.Lock(), now()
        self._child: TorchProcess | None = None
        self._loaded: Servable[Any] | None = None

    async def scores(self, servable: Servable[Any], texts: list[str]) -> Predictions:
        async with self._turn:
            version, self._used_at = servable.about.version, now()
            outage = self.outage if self.outage and self.outage.version == version else None
            if outage is None or now() >= outage.ends_at:
                try:
                    scores, self.outage = await self._ask(servable, texts), None
                    return scores
                except (Failure, OSError) as error:
                    self.outage = outage = _after(outage, version, error)
                    await self._close()
            raise Failure(f"{outage.reason}. The next try is in {max(0, outage.ends_at - now()):.0f} s")

    async def run(self) -> None:
        """Ends the process when it is idle or hangs, and with the peer."""
        try:
            while True:
                await asyncio.sleep(CHECK_S)
                if is_idle := not self._turn.locked() and now() - self._used_at > IDLE_S:
                    self.outage = None
                if is_idle or (self._child and self._child.stalled_s >= HUNG_AFTER_S):
                    await self._close()
        finally:
            await self._close()

    async def _close(self) -> None:
        child, self._child, self._loaded = self._child, None, None
        if child:
            await child.close()

    async def _ask(self, servable: Servable[Any], texts: list[str]) -> Predictions:
        if not ((child := self._child) and child.alive):
            await self._close()
            child = self._child = TorchProcess()
            await child.host(WORKER, self._settings)
        if servable != self._loaded:
            self._loaded = None
            await child.call("load_tagger" if servable.about.entities else "load", servable)
            self._loaded = servable
        return channel.restore(await child.call("scores", texts), Predictions)


def _after(last: Outage | None, version: str, error: Exception) -> Outage:
    if not (last and last.cause == str(error)):
        log.error("version %s can't answer, and is tried again after growing pauses: %s", version, error)
    pause_s = min(2 * last.pause_s, LONGEST_PAUSE_S) if last else FIRST_PAUSE_S
    reason = NO_ENCODER if isinstance(error, BadInput) else FAILED
    return Outage(version, reason, str(error), pause_s, now() + pause_s)
