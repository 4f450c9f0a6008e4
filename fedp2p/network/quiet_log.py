"""Tells a peer's user about strangers, without letting them fill the log."""

import logging
import time

log = logging.getLogger(__name__)

QUIET_S = 600.0
MAX_LINES = 64  # in each such period
MAX_LINES_PER_HOST = 16


class QuietLog:
    def __init__(self) -> None:
        self._told: dict[str, str] = {}  # the host that each line is about
        self._since = time.monotonic()

    def warn(self, host: str, line: str) -> None:
        """Once, until the period is over."""
        if time.monotonic() - self._since > QUIET_S:
            self._told, self._since = {}, time.monotonic()
        hosts = list(self._told.values())
        if line not in self._told and len(hosts) < MAX_LINES and hosts.count(host) < MAX_LINES_PER_HOST:
            self._told[line] = host
            log.warning("%s", line)
