"""What a port grants its callers. Each limit is well above real use."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from aiohttp import StreamReader

from fedp2p.config.limits import MAX_MESSAGE_BYTES
from fedp2p.protocol.environment import Invalid

MAX_CONNECTIONS = 4096  # or half of the files that the process may open, if that is fewer
MAX_CONNECTIONS_PER_HOST = 512
MAX_SITE_CONNECTIONS = 1024  # of a status port or `fedp2p serve`, or a quarter of those files
MAX_OPENINGS_PER_HOST = 64  # of links, under way at once
MAX_OPENINGS_PER_S = 50  # from one host
MAX_HELD_BYTES = 256 * 2**20  # of the large bodies of a port's open requests
SMALL_BODY_BYTES = 2**15  # never refused for lack of room, so they pass a flood of large ones
FIRST_REQUEST_TIMEOUT_S = 10.0  # from connecting to the end of the headers, with the TLS handshake
IDLE_TIMEOUT_S = 40.0
KEEPALIVE_S = 15


class Busy(Exception):
    """A limit on requests is reached."""


class RateLimiter:
    """Whether there is room for one more opening."""

    def __init__(self) -> None:
        self._open: Counter[str] = Counter()
        self._this_second: Counter[str] = Counter()
        self._second = 0

    @contextmanager
    def room_for(self, host: str) -> Iterator[None]:
        """Raises `Busy`."""
        if self._second != (second := int(time.monotonic())):
            self._second = second
            self._this_second.clear()
        self._this_second[host] += 1
        if self._this_second[host] > MAX_OPENINGS_PER_S or self._open[host] >= MAX_OPENINGS_PER_HOST:
            raise Busy
        self._open[host] += 1
        try:
            yield
        finally:
            self._open[host] -= 1
            if not self._open[host]:
                del self._open[host]


class BodyAllowance:
    """The memory for a port's bodies. Only bytes that have arrived count, so slow callers use little."""

    def __init__(self) -> None:
        self._held_bytes = 0

    @contextmanager
    def share(self) -> Iterator[Callable[[int], None]]:
        """For one request: a function that takes its body's size so far, and raises `Busy`."""
        own = 0

        def hold(size: int) -> None:
            nonlocal own
            if size > SMALL_BODY_BYTES:
                self._held_bytes, own = self._held_bytes + size - own, size
                if self._held_bytes > MAX_HELD_BYTES:
                    raise Busy

        try:
            yield hold
        finally:
            self._held_bytes -= own


class TooLarge(Invalid):
    def __init__(self) -> None:
        super().__init__(f"a message is limited to {MAX_MESSAGE_BYTES} bytes")


async def read_body(
    stream: StreamReader, declared: int | None, hold: Callable[[int], None] = lambda _: None
) -> bytearray:
    if (declared or 0) > MAX_MESSAGE_BYTES:
        raise TooLarge
    body = bytearray()
    async for piece in stream.iter_any():
        body += piece
        if len(body) > MAX_MESSAGE_BYTES:
            raise TooLarge
        hold(len(body))
    return body
