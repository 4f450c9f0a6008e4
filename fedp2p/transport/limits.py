"""What the peer port grants its callers. Each limit is well above real use."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import StreamReader

from fedp2p.config.limits import MAX_MESSAGE_BYTES
from fedp2p.protocol.environment import Invalid

MAX_CONNECTIONS = 4096  # or half of the files that the process may open, if that is fewer
MAX_CONNECTIONS_PER_HOST = 512
MAX_REQUESTS_PER_HOST = 128  # being read or answered at once
MAX_REQUESTS_PER_S = 2000  # from one host
MAX_HELD_BYTES = 256 * 2**20  # of the large bodies of all open requests
SMALL_BODY_BYTES = 2**15  # never refused for lack of room, so heartbeats pass a flood of large ones
FIRST_REQUEST_TIMEOUT_S = 10.0  # from connecting to the end of the headers, with the TLS handshake
BODY_TIMEOUT_S = 30.0
IDLE_TIMEOUT_S = 40.0


class Busy(Exception):
    """A limit on requests is reached."""


class RateLimiter:
    """Whether there is room for one more request."""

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
        held = size if size > SMALL_BODY_BYTES else 0
        if (
            self._this_second[host] > MAX_REQUESTS_PER_S
            or self._open[host] >= MAX_REQUESTS_PER_HOST
            or self._held_bytes + held > MAX_HELD_BYTES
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


class TooLarge(Invalid):
    def __init__(self) -> None:
        super().__init__(f"a message is limited to {MAX_MESSAGE_BYTES} bytes")


async def read_body(stream: StreamReader, declared: int | None) -> bytearray:
    if (declared or 0) > MAX_MESSAGE_BYTES:
        raise TooLarge
    body = bytearray()
    async for piece in stream.iter_any():
        body += piece
        if len(body) > MAX_MESSAGE_BYTES:
            raise TooLarge
    return body
