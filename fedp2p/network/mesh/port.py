"""The peer port of an invite-only federation: one WebSocket route, with TLS around it or, from a reverse
proxy, without. Nothing on this level is trusted."""

import asyncio
import hmac
import socket
from contextlib import suppress

import aiohttp
from aiohttp import web

from fedp2p.network import limits, wire
from fedp2p.network.connections import Connection
from fedp2p.network.listener import RefusalLog
from fedp2p.network.mesh.link import LinkPath
from fedp2p.network.mesh.mesh import VISIT_S, Mesh
from fedp2p.network.mesh.pipes import PIECE_BYTES, Closed
from fedp2p.network.server import Http, serve_peer_port
from fedp2p.network.tls import INVITE_ONLY_STATUS, wrapper_context
from fedp2p.network.wire import Meter

FEDERATION, VERSION, VISITING = "Fedp2p-Federation", "Fedp2p-Version", "Fedp2p-Visiting"
REFUSAL = "Fedp2p-Refusal"  # tells this port's own answers from those of a reverse proxy
MAX_MESSAGE_BYTES = 2 * PIECE_BYTES


class WebSocketPipe:
    def __init__(self, websocket: web.WebSocketResponse | aiohttp.ClientWebSocketResponse) -> None:
        self._websocket = websocket

    async def read(self) -> bytes:
        message = await self._websocket.receive()
        if message.type is not aiohttp.WSMsgType.BINARY or not message.data:
            raise Closed("the connection broke")
        return bytes(message.data)

    async def write(self, data: bytes) -> None:
        try:
            for at in range(0, len(data), MAX_MESSAGE_BYTES - 1):
                await self._websocket.send_bytes(data[at : at + MAX_MESSAGE_BYTES - 1])
        except (OSError, aiohttp.ClientError) as error:
            raise Closed("the connection broke") from error


class MeshPort:
    def __init__(self, mesh: Mesh, meter: Meter) -> None:
        self._mesh, self._meter = mesh, meter
        self._refusal_log = RefusalLog()

    async def serve(self, sock: socket.socket) -> None:
        """Until cancelled."""
        await serve_peer_port(
            sock, self._answer, wrapper_context(), self._meter, self._refusal_log, keyed=False
        )

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        assert isinstance(request.protocol, Http)
        connection, mesh, headers = request.protocol.connection, self._mesh, request.headers
        if (request.method, request.raw_path) != ("GET", wire.PATH) or FEDERATION not in headers:
            return self._refuse(INVITE_ONLY_STATUS if request.method == "POST" else 404, "other")
        theirs = headers[FEDERATION].encode(errors="replace")
        if not hmac.compare_digest(theirs, mesh.register.federation.encode()):
            return self._refuse(403, "federation")
        if headers.get(VERSION) != str(wire.PROTOCOL_VERSION):
            self._refusal_log.tell(connection.host, "version", "it has another version of fedp2p")
            return self._refuse(400, "version")
        host_id = mesh.can_show_in(headers[VISITING]) if VISITING in headers else mesh.own_id
        if host_id is None or mesh.is_removed:
            is_out = any(
                mesh.register.certificates[one].fingerprint == headers.get(VISITING)
                for one in mesh.register.removed
            )
            return self._refuse(404, "issuer removed" if is_out else "absent")
        websocket = web.WebSocketResponse(compress=False, max_msg_size=MAX_MESSAGE_BYTES, timeout=1.0)
        if not websocket.can_prepare(request).ok:
            return self._refuse(400, "upgrade")
        with suppress(Closed, OSError):
            await websocket.prepare(request)
            if VISITING in headers:
                connection.note_request()
                connection.end_after(VISIT_S)
                await mesh.show_in(WebSocketPipe(websocket), host_id)
            else:
                await self._hold(WebSocketPipe(websocket), connection)
        connection.ended.set()
        return websocket

    async def _hold(self, pipe: WebSocketPipe, connection: Connection) -> None:
        """Only a member's connection counts as in use, so those of strangers give way to it."""
        timers: list[asyncio.TimerHandle] = []

        def keep(*_: object) -> None:
            connection.note_request()
            timers[:] = [asyncio.get_running_loop().call_later(limits.FIRST_REQUEST_TIMEOUT_S / 2, keep)]

        try:
            await self._mesh.hold(pipe, LinkPath(dialled=False, address=connection.host), keep)
        finally:
            for timer in timers:
                timer.cancel()

    def _refuse(self, status: int, cause: str) -> web.Response:
        headers = {REFUSAL: cause, VERSION: str(wire.PROTOCOL_VERSION)}
        response = web.Response(status=status, headers=headers, text="This is a fedp2p peer port.\n")
        response.force_close()
        return response
