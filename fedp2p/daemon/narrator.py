"""Tells the log what a peer is doing, without a line for every round."""

import asyncio
import logging
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from fedp2p.protocol.waiting import now
from fedp2p.status.report import Status
from fedp2p.status.terminal import summary

log = logging.getLogger(__name__)

CHECK_S = 0.5
PROGRESS_EVERY_S = 5.0


async def narrate(report: Callable[[], Status], state_dir: Path) -> None:
    told: Status | None = None
    told_at, scores = now(), 0
    while True:
        status = report()
        if status.history and status.history[-1].round != scores and status.state == "training":
            scores = status.history[-1].round
            log.info("after round %d, on validation rows: %s", scores, summary(status.history[-1]))
        due = now() - told_at > PROGRESS_EVERY_S
        if told is None or _gist(status) != _gist(told) or (due and status.detail != told.detail):
            _tell(status, state_dir)
            told, told_at = status, now()
        await asyncio.sleep(CHECK_S)


def tell_how_to_use(state_dir: Path) -> None:
    folder = shlex.quote(str(state_dir))
    log.info('use the model with: fedp2p predict --state-dir %s "some text"', folder)


def _gist(status: Status) -> object:
    """What changes when something new happens, and not when a count goes up."""
    counting = status.state in ("preparing", "training")
    return (
        status.state,
        status.model_hash if status.state == "done" else None,
        (re.sub(r"\d+", "", status.detail.partition(";")[0]) if counting else status.detail),
    )


def _tell(status: Status, state_dir: Path) -> None:
    left = f" (about {status.seconds_left:.0f} s left)" if status.seconds_left else ""
    log.info("%s: %s%s", status.state, status.detail, left)
    if status.state == "done":
        for rows, metrics in [("validation", status.metrics), ("test", status.test)]:
            if metrics:
                log.info(
                    "model %.8s on %d %s rows: %s", status.model_hash, metrics.rows, rows, summary(metrics)
                )
        tell_how_to_use(state_dir)
