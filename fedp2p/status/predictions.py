"""`POST /predict`: check the caller, read a bounded body, and ask the model."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import msgspec
from aiohttp import web

from fedp2p.errors import Failure
from fedp2p.status import callers, limits
from fedp2p.status.report import Prediction

Predict = Callable[[list[str]], Awaitable[list[Prediction]]]


class Refused(Exception):
    """A request that gets `{"error": reason}` for an answer."""

    def __init__(self, code: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class _Body(msgspec.Struct, frozen=True):
    texts: list[str]


class PredictRoute:
    def __init__(self, predict: Predict, *, remote_predict: bool) -> None:
        self._predict = predict
        self._remote_predict = remote_predict
        self._queued = 0

    async def answer(self, request: web.Request) -> web.Response:
        self._check_caller(request)
        if self._queued >= limits.MAX_QUEUED_REQUESTS:
            raise Refused(
                HTTPStatus.TOO_MANY_REQUESTS,
                f"{self._queued} requests are already waiting for the model; try again shortly",
            )
        # Counted from before the body is read, so that the queue's bound is one on memory too.
        self._queued += 1
        try:
            texts = _texts_in(await _read_body(request))
            predictions = await self._predict(texts) if texts else []
        except Failure as failure:
            raise Refused(HTTPStatus.SERVICE_UNAVAILABLE, str(failure)) from None
        finally:
            self._queued -= 1
        return web.json_response(body=msgspec.json.encode(predictions))

    def _check_caller(self, request: web.Request) -> None:
        header = request.headers.get
        if callers.is_cross_site(header("Host"), header("Origin"), header("Sec-Fetch-Site")):
            raise Refused(
                HTTPStatus.FORBIDDEN,
                "pages from other sites may not use this peer; use its dashboard or a script",
            )
        called = request.get_extra_info("sockname", ("",))[0]
        if not (self._remote_predict or callers.is_this_machine(request.remote or "", called)):
            raise Refused(
                HTTPStatus.FORBIDDEN,
                "this peer predicts only for its own machine, unless it is started with --predict-for-others",
            )


async def _read_body(request: web.Request) -> bytes:
    too_large = Refused(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        f"the body is over {limits.MAX_BODY_BYTES:,} bytes; send fewer or shorter texts",
    )
    if (request.content_length or 0) > limits.MAX_BODY_BYTES:
        raise too_large
    try:
        async with asyncio.timeout(limits.MAX_BODY_SECONDS):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except TimeoutError:
        reason = f"the body took over {limits.MAX_BODY_SECONDS:g} seconds to arrive"
        raise Refused(HTTPStatus.REQUEST_TIMEOUT, reason) from None
    except (ConnectionError, web.RequestPayloadError):
        raise Refused(HTTPStatus.BAD_REQUEST, "the body broke off") from None


def _texts_in(body: bytes) -> list[str]:
    try:
        texts = msgspec.json.decode(body, type=_Body).texts
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        reason = f'send JSON in UTF-8, such as {{"texts": ["a sentence"]}} ({error})'
        raise Refused(HTTPStatus.BAD_REQUEST, reason) from None
    if len(texts) > limits.MAX_TEXTS:
        raise Refused(
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
            f"{len(texts):,} texts is over the limit of {limits.MAX_TEXTS:,} a request; send them in batches",
        )
    return texts
