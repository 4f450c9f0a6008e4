"""The peer port: one route, which takes a letter and answers with one."""

import asyncio
import logging
import socket
import ssl
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from fedp2p.network import wire
from fedp2p.network.bodies import TooLarge, read_body
from fedp2p.network.client import PATH
from fedp2p.network.traffic import Meter
from fedp2p.protocol.messages import Letter
from fedp2p.protocol.surroundings import Invalid

Handler = Callable[[Letter, str | None], Awaitable[Letter]]

MAX_CONNECTIONS = 4096
MAX_CONNECTIONS_PER_HOST = 512
MAX_REQUESTS_PER_HOST = 128  # being read or answered at once
MAX_REQUESTS_PER_S = 2000  # from one host
BODY_TIMEOUT_S = 30.0
IDLE_TIMEOUT_S = 40.0
HANDSHAKE_TIMEOUT_S = 10.0


class PeerServer:
    def __init__(self, handler: Handler, meter: Meter) -> None:
        self._handler = handler
        self._meter = meter
        self._open_requests: Counter[str | None] = Counter()
        self._requests_this_second: Counter[str | None] = Counter()
        self._second = 0
        self._last_active: dict[web.RequestHandler, float] = {}
        logger = logging.getLogger(__name__)
        logger.addFilter(self._count_instead_of_logging)
        self._server = web.Server(
            self._answer, access_log=None, auto_decompress=False, lingering_time=0, logger=logger
        )

    async def serve(self, sock: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Until cancelled."""
        listener = await asyncio.get_running_loop().create_server(
            self._server,
            sock=sock,
            ssl=tls,
            ssl_handshake_timeout=HANDSHAKE_TIMEOUT_S if tls else None,
            backlog=512,
        )
        try:
            while True:
                await asyncio.sleep(1)
                self._close_idle_and_surplus()
        finally:
            listener.close()
            self._server.pre_shutdown()
            await self._server.shutdown(0.1)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        self._last_active[request.protocol] = time.monotonic()
        # A browser can't send this type across sites without asking first, and is never told yes.
        if (request.method, request.path, request.content_type) != ("POST", PATH, wire.CONTENT_TYPE):
            return self._refuse(404, b"This is fedp2p's peer port. The dashboard is on the status port.\n")
        if not self._within_rate(request.remote):
            return self._refuse(429)
        self._open_requests[request.remote] += 1
        try:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                body = await read_body(request.content, request.content_length)
            self._meter.received_bytes += len(body)
            letter = wire.decode(body)
        except TooLarge:
            return self._refuse(413)
        except Invalid:
            return self._refuse(400, wire.encode(None), hang_up=False)
        except (TimeoutError, OSError, HttpProcessingError, web.RequestPayloadError):
            return self._refuse(408)
        else:
            reply = wire.encode(await self._handler(letter, request.remote))
        finally:
            self._open_requests -= Counter([request.remote])
        self._meter.sent_bytes += len(reply)
        return web.Response(body=reply, content_type=wire.CONTENT_TYPE)

    def _refuse(self, status: int, body: bytes = b"", hang_up: bool = True) -> web.Response:
        self._meter.refused_messages += 1
        response = web.Response(status=status, body=body, content_type="text/plain")
        if hang_up:
            response.force_close()
        return response

    def _within_rate(self, host: str | None) -> bool:
        if self._second != (second := int(time.monotonic())):
            self._second = second
            self._requests_this_second.clear()
        self._requests_this_second[host] += 1
        busy = self._open_requests[host] >= MAX_REQUESTS_PER_HOST
        return not busy and self._requests_this_second[host] <= MAX_REQUESTS_PER_S

    def _close_idle_and_surplus(self) -> None:
        """The most recently used stay, so members' connections outlast a flood of silent ones."""
        now = time.monotonic()
        unused = now - IDLE_TIMEOUT_S + HANDSHAKE_TIMEOUT_S
        self._last_active = {one: self._last_active.get(one, unused) for one in self._server.connections}
        per_host: Counter[str] = Counter()
        for rank, connection in enumerate(sorted(self._last_active, key=lambda one: -self._last_active[one])):
            host = (connection.transport and connection.transport.get_extra_info("peername")) or ("",)
            per_host[host[0]] += 1
            surplus = rank >= MAX_CONNECTIONS or per_host[host[0]] > MAX_CONNECTIONS_PER_HOST
            self._meter.refused_messages += surplus
            if surplus or now - self._last_active[connection] > IDLE_TIMEOUT_S:
                connection.force_close()

    def _count_instead_of_logging(self, record: logging.LogRecord) -> bool:
        """Bytes that are not HTTP are the sender's mistake, and deserve no traceback here."""
        malformed = bool(record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
        self._meter.refused_messages += malformed
        return not malformed
