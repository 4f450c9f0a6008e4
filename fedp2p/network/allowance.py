"""Whether there is room for one more request."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from fedp2p.network import limits
from fedp2p.protocol.limits import MAX_MESSAGE_BYTES


class Busy(Exception):
    """A limit on requests is reached."""


class Allowance:
    def __init__(self) -> None:
        self._open: Counter[str] = Counter()
        self._this_second: Counter[str] = Counter()
        self._second = 0
        self._held_bytes = 0

    @contextmanager
    def room_for(self, host: str, declared_bytes: int | None) -> Iterator[None]:
        """Raises `Busy`."""
        if self._second != (second := int(time.monotonic())):
            self._second = second
            self._this_second.clear()
        self._this_second[host] += 1
        size = MAX_MESSAGE_BYTES if declared_bytes is None else min(declared_bytes, MAX_MESSAGE_BYTES)
        held = size if size > limits.SMALL_BODY_BYTES else 0
        if (
            self._this_second[host] > limits.MAX_REQUESTS_PER_S
            or self._open[host] >= limits.MAX_REQUESTS_PER_HOST
            or self._held_bytes + held > limits.MAX_HELD_BYTES
        ):
            raise Busy
        self._open[host] += 1
        self._held_bytes += held
        try:
            yield
        finally:
            self._held_bytes -= held
            self._open[host] -= 1
            if not self._open[host]:
                del self._open[host]
