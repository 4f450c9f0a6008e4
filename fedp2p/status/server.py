"""The status port: the dashboard, JSON, Prometheus metrics and predictions. No route serves weights."""

import logging
import socket
import traceback
from collections.abc import Callable, Collection
from http import HTTPStatus
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from fedp2p.status import callers, limits, prometheus
from fedp2p.status.predictions import Predict, PredictRoute, Refused
from fedp2p.status.report import Status

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 0.1  # then waiting predictions are cancelled
ROUTES = "GET /, /status, /metrics and /healthz, and POST /predict"
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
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


async def serve_status(
    sock: socket.socket,
    report: Callable[[], Status],
    predict: Predict,
    *,
    remote_predict: bool,
    host_names: Collection[str],
) -> web.AppRunner:
    """Serve on a bound socket until `cleanup()` is awaited on the result, which closes the socket."""

    async def status(_: web.Request) -> web.Response:
        return web.json_response(body=msgspec.json.encode(report()))

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=prometheus.render(report()), headers={"Content-Type": prometheus.MEDIA_TYPE})

    async def health(_: web.Request) -> web.Response:
        now = report()
        code = HTTPStatus.SERVICE_UNAVAILABLE if now.state == "failed" else HTTPStatus.OK
        return web.json_response({"state": now.state, "detail": now.detail}, status=code)

    app = web.Application(middlewares=[_gate(host_names)], client_max_size=limits.MAX_BODY_BYTES)
    app.add_routes(
        [
            *_dashboard_routes(),
            web.get("/status", status),
            web.get("/metrics", metrics),
            web.get("/healthz", health),
            web.post("/predict", PredictRoute(predict, remote_predict=remote_predict).answer),
        ]
    )
    app.on_response_prepare.append(_add_headers)
    runner = web.AppRunner(
        app,
        access_log=None,
        # aiohttp quotes malformed requests in its log, and they may hold a user's text.
        logger=logging.Logger("discarded", logging.CRITICAL),
        auto_decompress=False,
        shutdown_timeout=SHUTDOWN_SECONDS,
    )
    await runner.setup()
    await web.SockSite(runner, sock).start()
    return runner


def _gate(host_names: Collection[str]) -> Middleware:
    """Turn away unknown host names, and answer every error in JSON."""

    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not callers.names_this_peer(request.headers.get("Host"), host_names):
            reason = (
                "this peer doesn't answer to that host name; use its IP address, or localhost on its machine"
            )
            return _error(HTTPStatus.FORBIDDEN, reason)
        try:
            return await handler(request)
        except Refused as refusal:
            return _error(refusal.code, str(refusal))
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            response = _error(HTTPStatus(error.status), f"no such route; this port serves {ROUTES}")
            if "Allow" in error.headers:
                response.headers["Allow"] = error.headers["Allow"]
            return response
        except Exception as error:
            # The exception's message is left out, since it may quote a text.
            frames = "".join(traceback.format_tb(error.__traceback__))
            log.error("the status port failed to answer: %s\n%s", type(error).__name__, frames)
            return _error(HTTPStatus.INTERNAL_SERVER_ERROR, "the peer failed to answer; see its log")

    return gate


def _error(code: HTTPStatus, reason: str) -> web.Response:
    return web.json_response({"error": reason}, status=code)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)


def _dashboard_routes() -> list[web.RouteDef]:
    """One route for each file, read now, so that nothing in a request is ever used as a path."""
    return [
        web.get(
            "/" if file.name == "index.html" else f"/dashboard/{file.name}", _fixed(file.read_bytes(), kind)
        )
        for file in (files("fedp2p.status") / "dashboard").iterdir()
        if (kind := MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    ]


def _fixed(body: bytes, media_type: str) -> Handler:
    async def handler(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=media_type, charset="utf-8")

    return handler
