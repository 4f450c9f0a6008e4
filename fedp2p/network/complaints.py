"""Tells this peer's user why a caller was turned away, without letting callers fill the log."""

import logging
import time

log = logging.getLogger(__name__)

QUIET_S = 600.0
MAX_LINES = 64  # in each such period


class Complaints:
    def __init__(self) -> None:
        self._told: set[tuple[str, str]] = set()
        self._since = time.monotonic()

    def tell(self, host: str, kind: str, reason: str) -> None:
        """Once for each host and kind of mistake, until the period is over."""
        if time.monotonic() - self._since > QUIET_S:
            self._told, self._since = set(), time.monotonic()
        if (host, kind) not in self._told and len(self._told) < MAX_LINES:
            self._told.add((host, kind))
            log.warning("a caller from %s was refused: %s", host, reason)
