"""Accepts the callers of every port.

asyncio's own server hides a connection until its TLS handshake has passed, so it couldn't limit those.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.log import server_logger

from fedp2p.network.connections import Connection, Connections
from fedp2p.protocol.concurrency import abandon

TLS_START = b"\x16\x03"
ACCEPT_PAUSE_S = 0.1


class Http(web.RequestHandler):
    """Bytes that are not HTTP are the sender's mistake, and deserve no traceback."""

    def __init__(
        self,
        server: web.Server,
        connection: Connection,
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
        response = web.Response(status=400)
        response.force_close()
        return response


def connection_of(request: web.BaseRequest) -> Connection:
    assert isinstance(request.protocol, Http)
    return request.protocol.connection


class Listener:
    def __init__(
        self,
        http: Callable[[Connection], asyncio.Protocol],
        tls: ssl.SSLContext | None,
        connections: Connections,
        insists_on_tls: bool = True,
    ) -> None:
        self._http, self._tls = http, tls
        self._connections, self._insists_on_tls = connections, insists_on_tls

    async def run(self, listening: socket.socket, drain: Callable[[], Awaitable[None]] | None = None) -> None:
        """Until cancelled. Then the port closes, and its connections last until `drain` returns."""
        listening.setblocking(False)
        async with asyncio.TaskGroup() as callers:
            try:
                while True:
                    await _readable(listening)
                    try:
                        sock, (host, *_) = listening.accept()
                    except OSError:  # the caller has gone, or no file can be opened for now
                        await asyncio.sleep(ACCEPT_PAUSE_S)
                        continue
                    connection = Connection(host.removeprefix("::ffff:"))
                    self._connections.add(connection)
                    callers.create_task(self._attend(sock, connection))
            finally:
                listening.close()
                if drain:
                    await drain()

    async def _attend(self, sock: socket.socket, connection: Connection) -> None:
        with sock:
            opening = asyncio.create_task(self._open(sock, connection))
            try:
                await connection.ended.wait()
            finally:
                self._connections.end(connection)
                abandon(opening)
                await asyncio.wait([opening])
                if connection.transport:
                    connection.transport.abort()  # `close` would wait for ever on a caller that reads nothing

    async def _open(self, sock: socket.socket, connection: Connection) -> None:
        with suppress(OSError):
            sock.setblocking(False)
            await _readable(sock)
            if start := sock.recv(len(TLS_START), socket.MSG_PEEK):
                tls = self._tls if self._insists_on_tls or TLS_START.startswith(start) else None
                await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: self._http(connection), socket.socket(fileno=sock.detach()), ssl=tls
                )
                return
        connection.ended.set()


async def _readable(sock: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor := sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
