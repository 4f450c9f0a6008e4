"""The peer port: one route, which takes an envelope and answers with one."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger

from fedp2p.network import limits, wire
from fedp2p.network.connections import Connection
from fedp2p.network.limits import BodyAllowance, Busy, RateLimiter, TooLarge, read_body
from fedp2p.network.listener import Listener, RefusalLog
from fedp2p.network.wire import Meter
from fedp2p.protocol.environment import Handler, Invalid


class PeerServer:
    def __init__(self, handler: Handler, meter: Meter) -> None:
        self._handler = handler
        self._meter = meter
        self._rate_limiter, self._bodies = RateLimiter(), BodyAllowance()
        self._refusal_log = RefusalLog()

    async def serve(self, sock: socket.socket, tls: ssl.SSLContext | None) -> None:
        """Until cancelled."""
        await serve_peer_port(sock, self._answer, tls, self._meter, self._refusal_log)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        assert isinstance(request.protocol, Http)
        connection = request.protocol.connection
        connection.note_request()
        # A browser can't send this type across sites without asking first, and is never told yes.
        if (request.method, request.raw_path, request.content_type) != ("POST", wire.PATH, wire.CONTENT_TYPE):
            return self._refuse(404, b"This is fedp2p's peer port. The dashboard is on the status port.\n")
        try:
            with self._rate_limiter.room_for(connection.host), self._bodies.share() as hold:
                return await self._deliver(request, connection, hold)
        except Busy:
            return self._refuse(429)

    async def _deliver(
        self, request: web.BaseRequest, connection: Connection, hold: Callable[[int], None]
    ) -> web.Response:
        try:
            async with asyncio.timeout(limits.BODY_TIMEOUT_S):
                body = await read_body(request.content, request.content_length, hold)
            self._meter.received_bytes += len(body)
            envelope = wire.decode(body)
        except TooLarge:
            return self._refuse(413)
        except Invalid as error:
            if isinstance(error, wire.OtherVersion):
                self._refusal_log.tell(connection.host, "version", str(error))
            return self._refuse(400, wire.encode(None), hang_up=False)
        except (TimeoutError, OSError, HttpProcessingError, web.RequestPayloadError):
            return self._refuse(408)
        connection.note_request()
        reply = wire.encode(await self._handler(envelope, connection.host))
        connection.note_request()
        self._meter.sent_bytes += len(reply)
        return web.Response(body=reply, content_type=wire.CONTENT_TYPE)

    def _refuse(self, status: int, body: bytes = b"", hang_up: bool = True) -> web.Response:
        self._meter.refused_messages += 1
        response = web.Response(status=status, body=body, content_type="text/plain")
        if hang_up:
            response.force_close()
        return response


async def serve_peer_port(
    sock: socket.socket,
    answer: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
    tls: ssl.SSLContext | None,
    meter: Meter,
    refusal_log: RefusalLog,
    keyed: bool = True,
) -> None:
    server = web.Server(answer)
    listener = Listener(lambda connection: Http(server, connection, meter), tls, meter, refusal_log, keyed)
    try:
        await listener.run(sock)
    finally:
        await server.shutdown(0.1)


class Http(web.RequestHandler):
    """Bytes that are not HTTP are the sender's mistake: they are counted, and deserve no traceback."""

    def __init__(
        self,
        server: web.Server,
        connection: Connection,
        meter: Meter,
        *,
        lingering_s: float = 0,
        logger: logging.Logger = server_logger,
    ) -> None:
        """The rest of a refused body is read for `lingering_s`, so that its sender gets to see why."""
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type, unused-ignore]  # documented, but not in its hints
            auto_decompress=False,
            lingering_time=lingering_s,
            logger=logger,
        )
        self.connection = connection
        self._meter = meter

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.connection.transport = self.transport

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self.connection.transport = None
        self.connection.ended.set()

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if not isinstance(exc, HttpProcessingError):
            return super().handle_error(request, status, exc, message)
        self.connection.note_request()
        self._meter.refused_messages += 1
        response = web.Response(status=400)
        response.force_close()
        return response
