"""The port of `fedp2p serve`: a model's answers, and nothing of a federation."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager

from aiohttp import web

from fedp2p.answers import Predictions
from fedp2p.serving import openapi
from fedp2p.serving.batcher import Batcher
from fedp2p.serving.predictor import Predictor
from fedp2p.status.predictions import PredictRoutes
from fedp2p.status.site import open_site

ROUTES = "POST /predict, and GET /labels, /healthz and /openapi.json"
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

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"state": "serving"})

    async def describe(_: web.Request) -> web.Response:
        return web.json_response(description)

    routes = [
        *PredictRoutes(score, remote_predict=lambda: True, token=token).routes(),
        web.get("/healthz", health),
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
