"""Calls other peers over HTTP, on connections that are kept and reused."""

import asyncio
import errno
import io
import os
import socket
import ssl

import aiohttp
from aiohttp.http import HttpProcessingError

from fedp2p.network import wire
from fedp2p.network.limits import read_body
from fedp2p.network.tls import (
    INVITE_ONLY,
    INVITE_ONLY_STATUS,
    KEY_NEEDED_STATUS,
    NO_KEY_HERE,
    NO_KEY_THERE,
    OTHER_KEY,
)
from fedp2p.network.wire import Meter
from fedp2p.protocol.environment import Gone, Incompatible, Invalid, Unreachable
from fedp2p.protocol.messages import Envelope

KEEP_ALIVE_S = 15.0  # less than the server's, so that it is this side that closes
PLAIN_ANSWERS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")  # OpenSSL's words for a reply with no TLS


class HttpTransport:
    def __init__(self, tls: ssl.SSLContext | None, meter: Meter) -> None:
        self._scheme = "https" if tls else "http"
        self._meter = meter
        # No cap on connections: a heartbeat must never queue behind a big transfer.
        connector = aiohttp.TCPConnector(limit=0, ssl=tls or False, keepalive_timeout=KEEP_ALIVE_S)
        self._session = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Content-Type": wire.CONTENT_TYPE},
            skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding"),
        )

    async def call(self, address: str, envelope: Envelope, timeout_s: float) -> Envelope:
        body, url = wire.encode(envelope), f"{self._scheme}://{address}{wire.PATH}"
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._session.post(url, data=_payload(body), allow_redirects=False) as response,
            ):
                self._meter.sent_bytes += len(body)
                if response.status == KEY_NEEDED_STATUS:
                    raise Incompatible(NO_KEY_HERE)
                if response.status == INVITE_ONLY_STATUS:
                    raise Incompatible(INVITE_ONLY)
                reply = await read_body(response.content, response.content_length)
            self._meter.received_bytes += len(reply)
            return wire.decode(reply)
        except wire.OtherVersion as error:
            raise Incompatible(str(error)) from error
        except Invalid as error:
            raise Unreachable("it is busy, or is not a fedp2p peer port") from error
        except TimeoutError as error:
            raise Unreachable("timed out") from error
        except (aiohttp.ClientError, HttpProcessingError, OSError, ValueError) as error:
            raise _explained(error) from error

    async def close(self) -> None:
        await self._session.close()


def _explained(error: Exception) -> Unreachable:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return Incompatible(OTHER_KEY)
    if isinstance(error, aiohttp.ClientConnectorSSLError):
        plain = getattr(error.os_error, "reason", None) in PLAIN_ANSWERS
        return Incompatible(NO_KEY_THERE) if plain else Unreachable("the TLS handshake failed")
    if isinstance(error, aiohttp.ClientConnectorError):
        if isinstance(error.os_error, socket.gaierror):
            return Unreachable("the host name is unknown")
        kind = Gone if error.errno == errno.ECONNREFUSED else Unreachable
        return kind(os.strerror(error.errno).lower() if error.errno else "no connection")
    if isinstance(error, ValueError):
        return Unreachable("the address is not valid")
    return Unreachable("the connection broke")


def _payload(body: bytes) -> bytes | io.BytesIO:
    """aiohttp writes a stream without blocking the loop."""
    return body if len(body) < 2**20 else io.BytesIO(body)
