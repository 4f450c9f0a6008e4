"""Calls other peers over HTTP, on connections that are kept and reused."""

import asyncio
import errno
import io
import os
import ssl

import aiohttp

from fedp2p.network import wire
from fedp2p.network.bodies import read_body
from fedp2p.network.traffic import Meter
from fedp2p.protocol.messages import Letter
from fedp2p.protocol.surroundings import Gone, Incompatible, Invalid, Unreachable

PATH = "/fedp2p"
KEEP_ALIVE_S = 15.0  # less than the server's, so that it is this side that closes
OTHER_KEY = "it has another federation key: copy one key file to every machine"
NO_KEY_THERE = "this peer has a federation key and that one has none: import the key there"
NO_KEY_HERE = "it hangs up on this peer, as a closed federation does without its key: see `fedp2p key import`"
HANG_UPS_OF_A_CLOSED_PEER = 2


class HttpTransport:
    def __init__(self, tls: ssl.SSLContext | None, meter: Meter) -> None:
        self._scheme = "https" if tls else "http"
        self._meter = meter
        self._hang_ups: dict[str, int] = {}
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

    async def call(self, address: str, letter: Letter, timeout_s: float) -> Letter:
        body, url = wire.encode(letter), f"{self._scheme}://{address}{PATH}"
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._session.post(url, data=_payload(body), allow_redirects=False) as response,
            ):
                self._meter.sent_bytes += len(body)
                self._hang_ups.pop(address, None)
                reply = await read_body(response.content, response.content_length)
            self._meter.received_bytes += len(reply)
            return wire.decode(reply)
        except wire.OtherVersion as error:
            raise Incompatible(str(error)) from error
        except Invalid as error:
            raise Unreachable("it is busy, or is not a fedp2p peer port") from error
        except TimeoutError as error:
            raise Unreachable("timed out") from error
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._explained(address, error) from error

    async def close(self) -> None:
        await self._session.close()

    def _explained(self, address: str, error: Exception) -> Unreachable:
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return Incompatible(OTHER_KEY)
        if isinstance(error, aiohttp.ClientConnectorSSLError):
            return Incompatible(NO_KEY_THERE)
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            return Unreachable("the host name is unknown")
        if isinstance(error, aiohttp.ClientConnectorError):
            kind = Gone if error.errno == errno.ECONNREFUSED else Unreachable
            return kind(os.strerror(error.errno).lower() if error.errno else "no connection")
        if isinstance(error, ValueError):
            return Unreachable("the address is not valid")
        if self._scheme == "http":
            if len(self._hang_ups) > 4096:
                self._hang_ups.clear()
            self._hang_ups[address] = self._hang_ups.get(address, 0) + 1
            if self._hang_ups[address] >= HANG_UPS_OF_A_CLOSED_PEER:
                return Incompatible(NO_KEY_HERE)
        return Unreachable("the connection broke")


def _payload(body: bytes) -> bytes | io.BytesIO:
    return (
        body if len(body) < 2**20 else io.BytesIO(body)
    )  # aiohttp writes a stream without blocking the loop
