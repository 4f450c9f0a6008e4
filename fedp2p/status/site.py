"""What a status port and `fedp2p serve` share: limits, host names, safe headers and errors in JSON."""

import asyncio
import logging
import socket
import ssl
import traceback
from collections.abc import Collection, Iterable
from http import HTTPStatus

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from fedp2p.network.connections import Connections, site_capacity
from fedp2p.network.listener import Http, Listener, connection_of
from fedp2p.status import callers

log = logging.getLogger(__name__)

LINGERING_S = 10.0
HEALTH_PATH = "/healthz"  # a load balancer calls it by whatever name it has, so any name may
IS_NAMED = web.RequestKey("is_named", bool)  # whether the request names this port as it should
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Server": "fedp2p",
    "X-Content-Type-Options": "nosniff",
}


class HttpRefusal(Exception):
    """A request that gets `{"error": reason}` for an answer."""

    def __init__(self, code: HTTPStatus, reason: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(reason)
        self.code, self.headers = code, headers


class _Runner(web.AppRunner):
    """Takes its callers from the peer port's kind of listener, since aiohttp's own has no limits."""

    async def listen(self, sock: socket.socket, tls: ssl.SSLContext | None) -> None:
        await self.setup()
        server, capacity = self.server, site_capacity()
        assert server is not None
        # aiohttp quotes malformed requests in its log, and they may hold a user's text.
        discarded = logging.Logger("discarded", logging.CRITICAL)
        listener = Listener(
            lambda connection: Http(server, connection, lingering_s=LINGERING_S, logger=discarded),
            tls,
            Connections(capacity, capacity),  # behind a proxy, every caller has one host
        )
        self._listening = asyncio.create_task(listener.run(sock, drain=super().cleanup))
        await asyncio.sleep(0)  # a task that is cancelled before it begins would close nothing

    async def cleanup(self) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])
        if not self._listening.cancelled():
            self._listening.result()


async def open_site(
    sock: socket.socket,
    routes: Iterable[web.RouteDef],
    *,
    listing: str,
    host_names: Collection[str],
    shutdown_seconds: float,
    tls: ssl.SSLContext | None = None,
) -> web.AppRunner:
    """Serve until `cleanup()` is awaited on the result. `listing` tells a lost caller of the routes."""
    own = socket.gethostname()
    app = web.Application(middlewares=[_gate([own, f"{own}.local", *host_names], listing)])
    app.add_routes(routes)
    app.on_response_prepare.append(_add_headers)
    # A handler is cancelled so that the model does no work for a caller that has gone.
    runner = _Runner(app, handler_cancellation=True, shutdown_timeout=shutdown_seconds)
    await runner.listen(sock, tls)
    return runner


def _gate(host_names: Collection[str], listing: str) -> Middleware:
    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        connection_of(request).note_request()
        request[IS_NAMED] = callers.names_this_peer(request.headers.get("Host"), host_names)
        if not (request[IS_NAMED] or (request.path == HEALTH_PATH and request.method in ("GET", "HEAD"))):
            reason = (
                "this port doesn't answer to that host name; use its IP address, "
                "or start it with --allow-host NAME"
            )
            return _error(HTTPStatus.FORBIDDEN, reason)
        try:
            return await handler(request)
        except HttpRefusal as refusal:
            return _error(refusal.code, str(refusal), refusal.headers)
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            allowed = {"Allow": error.headers["Allow"]} if "Allow" in error.headers else None
            return _error(HTTPStatus(error.status), f"no such route; this port serves {listing}", allowed)
        except Exception as error:
            # The exception's message is left out, since it may quote a text.
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("a request failed: %s\n%s", type(error).__name__, frames)
            return _error(HTTPStatus.INTERNAL_SERVER_ERROR, "fedp2p failed to answer; see its log")

    return gate


def _error(code: HTTPStatus, reason: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": reason}, status=code, headers=headers)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
