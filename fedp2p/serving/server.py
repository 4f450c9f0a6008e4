"""The port of `fedp2p serve`: a model's answers, and nothing of a federation."""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager

from aiohttp import web

from fedp2p.answers import Predictions
from fedp2p.serving import openapi
from fedp2p.serving.batcher import Batcher
from fedp2p.serving.predictor import Predictor
from fedp2p.status import prometheus
from fedp2p.status.drift import DRIFTED
from fedp2p.status.predictions import PredictRoutes
from fedp2p.status.site import HEALTH_PATH, open_site
from fedp2p.status.usage import UsageMeter

log = logging.getLogger(__name__)

ROUTES = "POST /predict, and GET /labels, /metrics, /healthz and /openapi.json"
SHUTDOWN_SECONDS = 20.0  # for the requests that have arrived


@asynccontextmanager
async def serving(
    sock: socket.socket,
    served: Callable[[], Awaitable[Predictor]],
    *,
    token: str | None,
    host_names: Collection[str],
    tls: ssl.SSLContext | None,
) -> AsyncIterator[None]:
    batcher = Batcher[Predictor](lambda predictor, texts: asyncio.to_thread(predictor.scores, texts))
    description = openapi.description(with_token=token is not None)

    async def score(texts: list[str]) -> Predictions:
        return await batcher.score(await served(), texts)

    meter = UsageMeter(_tell_of_drift)
    predicting = PredictRoutes(score, meter, remote_predict=lambda: True, token=token)

    async def metrics(request: web.Request) -> web.Response:
        predicting.check_caller(request)  # they name the labels, as `/labels` does
        about = (await served()).about
        body = prometheus.render_usage(meter.usage((about.version, about.profile)))
        return web.Response(body=body, headers={"Content-Type": prometheus.MEDIA_TYPE})

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"state": "serving"})

    async def describe(_: web.Request) -> web.Response:
        return web.json_response(description)

    routes = [
        *predicting.routes(),
        web.get("/metrics", metrics),
        web.get(HEALTH_PATH, health),
        web.get("/openapi.json", describe),
    ]
    runner = await open_site(
        sock, routes, listing=ROUTES, host_names=host_names, shutdown_seconds=SHUTDOWN_SECONDS, tls=tls
    )
    batching = asyncio.create_task(batcher.run())
    try:
        yield
    finally:
        await runner.cleanup()
        batching.cancel()


def _tell_of_drift(version: str, drifted: bool) -> None:
    if drifted:
        log.warning("version %s: %s", version, DRIFTED)
    else:
        log.info("version %s: the texts are as usual again", version)
