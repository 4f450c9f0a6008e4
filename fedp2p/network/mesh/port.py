"""The peer port: one WebSocket route, with TLS around it or, from a reverse proxy, without.

Nothing on this level is trusted.
"""

import hmac
import socket
from collections import Counter
from contextlib import ExitStack, suppress

import aiohttp
from aiohttp import web

from fedp2p.network import limits, wire
from fedp2p.network.connections import Connections, peer_port_capacity
from fedp2p.network.listener import Http, Listener, connection_of
from fedp2p.network.mesh.link import LinkPath
from fedp2p.network.mesh.mesh import Mesh
from fedp2p.network.mesh.opening import OPENING_S
from fedp2p.network.mesh.pipes import PIECE_BYTES, Closed, wrapper_context
from fedp2p.network.quiet_log import QuietLog
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import now

FEDERATION, VERSION, VISITING = "Fedp2p-Federation", "Fedp2p-Version", "Fedp2p-Visiting"
REFUSAL = "Fedp2p-Refusal"  # tells this port's own answers from those of a reverse proxy
HEALTH_PATH = "/healthz"
MAX_MESSAGE_BYTES = 4 * PIECE_BYTES
SIGN = b"This is fedp2p's peer port. The dashboard is on the status port.\n"


class WebSocketPipe:
    def __init__(self, websocket: web.WebSocketResponse | aiohttp.ClientWebSocketResponse) -> None:
        self._websocket = websocket
        sock = websocket.get_extra_info("socket")
        with suppress(AttributeError, OSError):  # these keep a NAT from forgetting an idle link
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in (socket.TCP_KEEPINTVL, socket.TCP_KEEPIDLE):
                sock.setsockopt(socket.IPPROTO_TCP, option, limits.KEEPALIVE_S)

    async def read(self) -> bytes:
        message = await self._websocket.receive()
        if message.type is not aiohttp.WSMsgType.BINARY or not message.data:
            raise Closed("the connection broke")
        return bytes(message.data)

    async def write(self, data: bytes) -> None:
        try:
            await self._websocket.send_bytes(data)
        except (OSError, aiohttp.ClientError) as error:
            raise Closed("the connection broke") from error


class PeerPort:
    def __init__(self, mesh: Mesh, meter: Meter) -> None:
        self._mesh, self._meter = mesh, meter
        self._log, self._second, self._openings = QuietLog(), 0, Counter[str]()  # in that second, by host

    async def serve(self, sock: socket.socket) -> None:
        """Until cancelled."""
        server, tls = web.Server(self._answer), wrapper_context()
        callers = Connections(peer_port_capacity(), limits.MAX_CONNECTIONS_PER_HOST)
        try:
            await Listener(lambda one: Http(server, one), tls, callers, insists_on_tls=False).run(sock)
        finally:
            await server.shutdown(0.1)

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        connection, mesh, headers = connection_of(request), self._mesh, request.headers
        if request.path == HEALTH_PATH:
            return web.Response(body=SIGN, content_type="text/plain", headers={"Connection": "close"})
        if request.path != wire.PATH or (request.method == "GET" and VERSION not in headers):
            return self._refuse(404, "other")
        if request.method != "GET" or headers[VERSION] != str(wire.PROTOCOL_VERSION):
            problem = wire.other_version(headers.get(VERSION, "older"))
            self._log.warn(connection.host, f"a caller from {connection.host} was refused: {problem}")
            return self._refuse(400, "version", wire.encode(None))  # which an older peer reads
        password, register = headers.get(FEDERATION, ""), mesh.register
        if register.invite_only and not hmac.compare_digest(
            password.encode(errors="replace"), register.root.encode()
        ):
            return self._refuse(403, "federation" if password else "invite-only")
        host_id = mesh.host_of_visit(headers[VISITING], password) if headers.get(VISITING) else mesh.own_id
        if host_id is None or mesh.is_removed:
            gone = [
                (register.certificates[one].fingerprint, register.password(one)) for one in register.removed
            ]
            return self._refuse(
                404, "issuer removed" if (headers.get(VISITING), password) in gone else "absent"
            )
        websocket = web.WebSocketResponse(compress=False, max_msg_size=MAX_MESSAGE_BYTES, timeout=1.0)
        if not websocket.can_prepare(request).ok:
            return self._refuse(400, "upgrade")
        if self._second != (second := int(now())):
            self._second, self._openings = second, Counter()
        self._openings[connection.host] += 1
        if self._openings[connection.host] > limits.MAX_OPENINGS_PER_S:
            return self._refuse(429, "busy")
        connection.end_after(OPENING_S)
        # Only a member's connection counts as in use, so those of strangers give way to it.
        with suppress(Closed, OSError), ExitStack() as in_use:
            await websocket.prepare(request)
            pipe, route = WebSocketPipe(websocket), LinkPath(dialled=False, host=connection.host)
            if VISITING in headers:
                await mesh.show_in(pipe, host_id, route)
            else:
                await mesh.hold(pipe, route, lambda _: in_use.enter_context(connection.owed_an_answer()))
        connection.ended.set()
        return websocket if websocket.prepared else web.Response(status=400)  # the caller has gone

    def _refuse(self, status: int, cause: str, body: bytes = SIGN) -> web.Response:
        self._meter.refused_messages += 1
        headers = {REFUSAL: cause, VERSION: str(wire.PROTOCOL_VERSION), "Connection": "close"}
        response = web.Response(status=status, headers=headers, body=body, content_type="text/plain")
        response.force_close()
        return response
