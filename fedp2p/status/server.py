"""The status port: the dashboard, JSON, Prometheus metrics and predictions. No route serves weights."""

import socket
from collections.abc import Callable, Collection
from http import HTTPStatus
from importlib.resources import files

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from fedp2p.status import prometheus
from fedp2p.status.predictions import PredictRoutes, Scorer
from fedp2p.status.report import Status
from fedp2p.status.site import HEALTH_PATH, IS_NAMED, open_site
from fedp2p.status.usage import UsageMeter

SHUTDOWN_SECONDS = 0.1  # then waiting predictions are cancelled
ROUTES = "GET /, /status, /metrics, /healthz and /labels, and POST /predict"
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


async def serve_status(
    sock: socket.socket,
    report: Callable[[], Status],
    score: Scorer,
    meter: UsageMeter,
    *,
    remote_predict: Callable[[], bool],
    host_names: Collection[str],
    token: str | None = None,
) -> web.AppRunner:
    """Serve on a bound socket until `cleanup()` is awaited on the result, which closes the socket."""

    async def status(_: web.Request) -> web.Response:
        return web.json_response(body=msgspec.json.encode(report()))

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=prometheus.render(report()), headers={"Content-Type": prometheus.MEDIA_TYPE})

    async def health(request: web.Request) -> web.Response:
        now = report()
        code = HTTPStatus.SERVICE_UNAVAILABLE if now.state == "failed" else HTTPStatus.OK
        if not request[IS_NAMED]:  # a page from another site may be reading this
            return web.json_response({"state": "up" if code == HTTPStatus.OK else "failed"}, status=code)
        return web.json_response({"state": now.state, "detail": now.detail}, status=code)

    routes = [
        *_dashboard_routes(),
        web.get("/status", status),
        web.get("/metrics", metrics),
        web.get(HEALTH_PATH, health),
        *PredictRoutes(score, meter, remote_predict=remote_predict, token=token).routes(),
    ]
    return await open_site(
        sock, routes, listing=ROUTES, host_names=host_names, shutdown_seconds=SHUTDOWN_SECONDS
    )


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
