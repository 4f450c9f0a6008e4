"""Tells the log what a peer is doing, without a line for every round."""

import logging
import shlex
from pathlib import Path

from fedp2p.protocol.concurrency import now
from fedp2p.status.report import Status
from fedp2p.status.terminal import duration, summary

log = logging.getLogger(__name__)

PROGRESS_EVERY_S = 5.0
HOW_TO_USE = 'use the model with: fedp2p predict --state-dir %s "some text"'


class ProgressLog:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._told: Status | None = None
        self._told_at, self._scored_round = now(), 0
        self._warned: tuple[str, ...] = ()

    def note(self, status: Status, is_saved: bool) -> None:
        scores = status.history[-1] if status.history else status.scores
        if scores and scores.round != self._scored_round and status.state == "training":
            self._scored_round = scores.round
            log.info("validation after round %d: %s", scores.round, summary(scores))
        warned, self._warned = self._warned, status.warnings if status.state == "done" else ()
        for warning in self._warned:
            if warning not in warned:
                log.warning("%s", warning)
        told, due = self._told, now() - self._told_at > PROGRESS_EVERY_S
        if told is None or _gist(status) != _gist(told) or (due and status.detail != told.detail):
            _tell(status, told)
            if status.state == "done" and is_saved and not status.task_file:  # which gives no answers
                tell_how_to_use(self._state_dir)
            self._told, self._told_at = status, now()


def tell_how_to_use(state_dir: Path) -> None:
    log.info(HOW_TO_USE, shlex.quote(str(state_dir)))


class LastLine(logging.Handler):
    """Notes whether the log ends with how to use the model, so that a peer that stops needn't repeat it."""

    tells_how_to_use = False

    def emit(self, record: logging.LogRecord) -> None:
        self.tells_how_to_use = record.msg == HOW_TO_USE


def _gist(status: Status) -> object:
    """What changes when something new happens, and not when a count goes up."""
    counting = status.state in ("preparing", "training")
    return (
        status.state,
        status.model_hash if status.state == "done" else None,
        None if counting else status.detail,
    )


def _tell(status: Status, told: Status | None) -> None:
    left = f" (about {duration(status.seconds_left)} left)" if status.seconds_left else ""
    log.info("%s: %s%s", status.state, status.detail, left)
    if status.state == "done":
        is_news = told is None or (told.state, told.model_hash) != ("done", status.model_hash)
        test = status.test or status.test_scores
        for rows, metrics in [("validation", status.metrics or status.scores), ("test", test)]:
            if metrics and is_news:
                log.info("%s scores of model %.8s: %s", rows, status.model_hash, summary(metrics))
        if is_news and (answers := status.answers) and answers.metrics:
            log.info(
                "it answers in %s labels, as %s: %s", answers.labels, answers.reason, summary(answers.metrics)
            )
