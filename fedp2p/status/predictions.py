"""`POST /predict` and `GET /labels`: check the caller, read a bounded body, and ask the model."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Annotated
from urllib.parse import quote

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from fedp2p.answers import Asking, Predictions, answers_for, gists_of, worth_scoring
from fedp2p.config.plan import MAX_LABELS
from fedp2p.decoding import decoded
from fedp2p.errors import Failure
from fedp2p.network.connections import site_capacity
from fedp2p.network.listener import connection_of
from fedp2p.status import callers, limits
from fedp2p.status.site import HttpRefusal
from fedp2p.status.usage import UsageMeter

# It gets one text at least, and no blank one. A `Failure` means that there is no model to ask yet.
Scorer = Callable[[list[str]], Awaitable[Predictions]]

IGNORED_HEADER = "Fedp2p-Ignored-Fields"
MOST_IGNORED, MAX_FIELD_CHARS = 10, 40  # proxies refuse long headers
STAND_IN = "a"  # scored for want of a text, to learn which model answers
CALLER_LEFT = 499  # as nginx counts it


class Request(Asking, frozen=True, kw_only=True):
    """Texts to classify. One that is null or blank gets no label."""

    texts: Annotated[list[str | None], msgspec.Meta(extra_json_schema={"maxItems": limits.MAX_TEXTS})]


class PredictRoutes:
    def __init__(
        self, score: Scorer, meter: UsageMeter, *, remote_predict: Callable[[], bool], token: str | None
    ) -> None:
        self._score, self._meter = score, meter
        self._remote_predict, self._token = remote_predict, token
        self._held: dict[int, int] = {}  # what has come of each open request's body, if it is large
        self._queued, self._half_the_connections = 0, site_capacity() // 2

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/predict", self._metered), web.get("/labels", self._labels)]

    async def _labels(self, request: web.Request) -> web.Response:
        self.check_caller(request)
        return web.json_response(body=msgspec.json.encode((await self._scores(request, [])).repertoire))

    async def _metered(self, request: web.Request) -> web.Response:
        began, code = time.perf_counter(), CALLER_LEFT
        try:
            response = await self._predict(request)
            code = response.status
            return response
        except Exception as error:
            code = int(error.code if isinstance(error, HttpRefusal) else HTTPStatus.INTERNAL_SERVER_ERROR)
            raise
        finally:
            self._meter.note_request(code, time.perf_counter() - began)

    async def _predict(self, request: web.Request) -> web.Response:
        self.check_caller(request)
        try:
            asked, headers = _parsed(await self._read_body(request))
            if not (texts := [text or "" for text in asked.texts]):
                return web.json_response([], headers=headers)
            scores = await self._scores(request, texts)
        finally:  # not before it is answered, so that the queue's memory is bounded too
            self._held.pop(id(request), None)
        answers, caller = answers_for(texts, scores, asked), request.remote or ""
        self._meter.note_answers(caller, worth_scoring(texts), gists_of(texts, answers, scores), scores)
        return web.json_response(body=msgspec.json.encode(answers), headers=headers)

    async def _read_body(self, request: web.Request) -> bytearray:
        body = bytearray()
        try:
            async with asyncio.timeout(limits.MAX_BODY_SECONDS):
                while max(len(body), request.content_length or 0) <= limits.MAX_BODY_BYTES:
                    if not (piece := await request.content.readany()):
                        return body
                    body += piece
                    if len(body) > limits.SMALL_BODY_BYTES:
                        self._held[id(request)] = len(body)
                        if sum(self._held.values()) > limits.MAX_HELD_BYTES:
                            raise _too_many("other large requests fill the memory for them")
        except TimeoutError:
            reason = f"the body took over {limits.MAX_BODY_SECONDS:g} seconds to arrive"
            raise HttpRefusal(HTTPStatus.REQUEST_TIMEOUT, reason) from None
        except (OSError, HttpProcessingError, web.RequestPayloadError):
            raise HttpRefusal(HTTPStatus.BAD_REQUEST, "the body broke off") from None
        reason = f"the body is over {limits.MAX_BODY_BYTES:,} bytes; send fewer or shorter texts"
        raise HttpRefusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)

    async def _scores(self, request: web.Request, texts: list[str]) -> Predictions:
        """Only a request that has wholly arrived takes a place in the queue."""
        if self._queued >= min(limits.MAX_QUEUED_REQUESTS, self._half_the_connections):
            raise _too_many(f"{self._queued} requests are already waiting for the model")
        self._queued += 1
        try:
            with connection_of(request).owed_an_answer():
                return await self._score(worth_scoring(texts) or [STAND_IN])
        except Failure as failure:
            raise HttpRefusal(HTTPStatus.SERVICE_UNAVAILABLE, str(failure)) from None
        finally:
            self._queued -= 1

    def check_caller(self, request: web.Request) -> None:
        header = request.headers.get
        if callers.is_cross_site(header("Host"), header("Origin"), header("Sec-Fetch-Site")):
            raise HttpRefusal(
                HTTPStatus.FORBIDDEN,
                "pages from other sites may not use this model; call it from a script or a server",
            )
        called = request.get_extra_info("sockname", ("",))[0]
        if not (self._remote_predict() or callers.is_this_machine(request.remote or "", called)):
            raise HttpRefusal(
                HTTPStatus.FORBIDDEN,
                "this peer predicts only for its own machine, unless it is started with --predict-for-others",
            )
        if self._token is not None and not callers.has_token(header("Authorization"), self._token):
            reason = "the token is missing or wrong; send the header `Authorization: Bearer TOKEN`"
            raise HttpRefusal(HTTPStatus.UNAUTHORIZED, reason, {"WWW-Authenticate": "Bearer"})


def _too_many(reason: str) -> HttpRefusal:
    return HttpRefusal(HTTPStatus.TOO_MANY_REQUESTS, f"{reason}; try again shortly", {"Retry-After": "1"})


def _parsed(body: bytearray) -> tuple[Request, dict[str, str]]:
    """The request, and the header that names its unknown fields, if it has any."""
    try:
        text = decoded(body)
        asked = msgspec.json.decode(text, type=Request)
        fields = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        reason = f'send JSON in UTF-8, such as {{"texts": ["a sentence"]}} ({error})'
        raise HttpRefusal(HTTPStatus.BAD_REQUEST, reason) from None
    texts = len(asked.texts)
    if texts > limits.MAX_TEXTS:
        reason = f"{texts:,} texts is over the limit of {limits.MAX_TEXTS:,} a request; send them in batches"
        raise HttpRefusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
    if texts * min(asked.top_k or 0, MAX_LABELS) > limits.MAX_CANDIDATES:
        reason = f"top_k times the texts is over the limit of {limits.MAX_CANDIDATES:,}; lower either"
        raise HttpRefusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, reason)
    unknown = [name for name in fields if name not in Request.__struct_fields__][:MOST_IGNORED]
    names = ", ".join(quote(name, safe="")[:MAX_FIELD_CHARS] for name in unknown)
    return asked, {IGNORED_HEADER: names} if unknown else {}
