"""Call a peer's status port, or `fedp2p serve`.

`http.client` imports quickly, and follows neither proxies nor redirects.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection, InvalidURL
from ssl import SSLCertVerificationError
from typing import TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from fedp2p.answers import Answer, Asking, Repertoire
from fedp2p.errors import BadInput, Failure
from fedp2p.status import limits
from fedp2p.status.report import Status

DEFAULT_PORT = 8470
CONNECT_SECONDS = 5.0
STATUS_SECONDS = 10.0
PREDICT_SECONDS = 600.0  # a prediction may wait behind a training step on a slow machine
BUSY_PAUSES_SECONDS = (0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
MAX_ANSWER_BYTES = 32 * 2**20
BATCH_TEXTS = 64  # far under the limit, so that a progress bar moves and others get their turn
MAX_TEXT_CHARS = 100_000  # far past what an encoder reads, and under the body's limit even if all escaped
OTHER_FIELDS_BYTES = 200
PLAIN = Asking()

ReplyT = TypeVar("ReplyT")


class _Error(msgspec.Struct, frozen=True):
    error: str


def fetch_status(url: str) -> Status:
    base = base_url(url)
    return _decode(base, *_call(base, "/status", None, STATUS_SECONDS), Status)


def status_if_any(url: str | None) -> Status | None:
    """None for a peer that has stopped, or that is starting again to take a federation's plan."""
    with suppress(Failure):
        return fetch_status(url) if url else None
    return None


def fetch_repertoire(url: str, token: str | None = None) -> Repertoire:
    base = base_url(url)
    return _decode(base, *_call(base, "/labels", None, PREDICT_SECONDS, token), Repertoire)


def request_predictions(
    url: str, texts: Iterable[str], asking: Asking = PLAIN, token: str | None = None
) -> Iterator[Answer]:
    """One answer for each text, in order. Nothing is sent until the result is iterated."""
    base = base_url(url)
    for batch in _batches(texts):
        body = msgspec.json.encode({"texts": batch, **msgspec.structs.asdict(asking)})
        code, reply = _call(base, "/predict", body, PREDICT_SECONDS, token)
        for pause in BUSY_PAUSES_SECONDS:
            if code != HTTPStatus.TOO_MANY_REQUESTS:
                break
            time.sleep(pause)
            code, reply = _call(base, "/predict", body, PREDICT_SECONDS, token)
        answers = _decode(base, code, reply, list[Answer])
        if len(answers) != len(batch):
            raise Failure(f"{base} gave {len(answers)} predictions for {len(batch)} texts")
        yield from answers


def base_url(url: str) -> str:
    """The dashboard's URL, with no closing slash, from `host`, `host:port` or a URL of the peer's."""
    url = url.strip()
    has_scheme = "://" in url
    wrong = BadInput(f"{url!r} is not a status address; give one such as http://127.0.0.1:{DEFAULT_PORT}")
    try:
        parts = urlsplit(url if has_scheme else f"http://{url}")
        port = parts.port
    except ValueError:
        raise wrong from None
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise wrong
    host = parts.netloc if has_scheme or port is not None else f"{parts.netloc.rstrip(':')}:{DEFAULT_PORT}"
    return f"{parts.scheme}://{host}{parts.path.rstrip('/').removesuffix('/status').removesuffix('/predict')}"


def _batches(texts: Iterable[str]) -> Iterator[list[msgspec.Raw]]:
    """Texts as JSON strings, in groups that fit one request."""
    room = limits.MAX_BODY_BYTES - OTHER_FIELDS_BYTES
    batch: list[msgspec.Raw] = []
    size = 0
    for text in texts:
        encoded = msgspec.json.encode(text[:MAX_TEXT_CHARS])
        if len(batch) == BATCH_TEXTS or size + len(encoded) + 1 > room:
            yield batch
            batch, size = [], 0
        batch.append(msgspec.Raw(encoded))
        size += len(encoded) + 1
    if batch:
        yield batch


def _call(
    base: str, route: str, body: bytes | None, wait_seconds: float, token: str | None = None
) -> tuple[int, bytes]:
    parts = urlsplit(base)
    connect = HTTPSConnection if parts.scheme == "https" else HTTPConnection
    method, headers = ("GET", {}) if body is None else ("POST", {"Content-Type": "application/json"})
    if token:
        headers["Authorization"] = f"Bearer {token}"
    try:
        with closing(connect(parts.netloc, timeout=CONNECT_SECONDS)) as connection:
            connection.connect()
            connection.sock.settimeout(wait_seconds)
            connection.request(method, quote(parts.path, safe="/%") + route, body, headers)
            response = connection.getresponse()
            return response.status, response.read(MAX_ANSWER_BYTES)
    except (InvalidURL, UnicodeError):
        raise BadInput(f"{base!r} holds no valid host name") from None
    except SSLCertVerificationError as error:
        raise Failure(
            f"can't trust the certificate of {base} ({error.verify_message}); "
            "to trust an authority of your own, name its file in SSL_CERT_FILE"
        ) from None
    except OSError as error:
        raise Failure(
            f"can't reach {base} ({error.strerror or error}); check that the peer is running, "
            "and that this is the status address that it printed"
        ) from None
    except HTTPException:
        raise _not_a_peer(base) from None


def _decode(base: str, code: int, body: bytes, shape: type[ReplyT]) -> ReplyT:
    try:
        if code == HTTPStatus.OK:
            return msgspec.json.decode(body, type=shape)
        reason = msgspec.json.decode(body, type=_Error).error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise _not_a_peer(base) from None
    if code == HTTPStatus.NOT_FOUND:
        raise _not_a_peer(base)
    if code == HTTPStatus.UNAUTHORIZED:
        raise BadInput(f"{base} wants its token: give it with --token-file, or in FEDP2P_TOKEN")
    raise Failure(f"{base} answered: {reason[:500]}")


def _not_a_peer(base: str) -> Failure:
    return Failure(
        f"{base} is not the status address of a fedp2p peer of this release; "
        f"use the one that the peer printed (port {DEFAULT_PORT} by default)"
    )
