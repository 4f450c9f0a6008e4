"""Opens a WebSocket to a member, through HTTPS_PROXY if that is set, or says which step failed.

The TLS around the WebSocket is there for firewalls and proxies. Its certificate is not checked, as it may be
a reverse proxy's or an inspecting firewall's, and the members' own TLS inside does not rest on it.
"""

import asyncio
import errno
import os
import urllib.request
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

import aiohttp
from yarl import URL

from fedp2p.network import wire
from fedp2p.network.endpoints import Endpoint
from fedp2p.network.mesh import port
from fedp2p.network.mesh.pathfinder import NobodyListens
from fedp2p.network.mesh.pipes import Closed, Pipe

TIMEOUT_S = 8.0
Step = Literal["name", "port", "proxy", "TLS", "invitation", "plan"]
REFUSALS: dict[str, tuple[Step, str]] = {
    "federation": ("invitation", "the peer there belongs to another federation"),
    "absent": ("invitation", "the member that was asked for is not connected there now"),
    "issuer removed": ("invitation", "the invitation's issuer has been removed from the federation"),
    "upgrade": ("proxy", "a reverse proxy there drops the headers Upgrade and Connection"),
}


class DialFailed(Closed):
    def __init__(self, step: Step, reason: str) -> None:
        super().__init__(reason)
        self.step = step


class PortClosed(DialFailed, NobodyListens):
    pass


def proxy_for(address: str) -> URL | None:
    """Raises `DialFailed`."""
    host = address.rpartition(":")[0].strip("[]")
    given = urllib.request.getproxies().get("https")
    if not given or Endpoint(host, 0).is_loopback or urllib.request.proxy_bypass(address):
        return None
    try:
        proxy = URL(given if "://" in given else f"http://{given}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    except ValueError:
        pass
    raise DialFailed("proxy", "HTTPS_PROXY must be of the form http://HOST:PORT")


@asynccontextmanager
async def dial(address: str, federation: str, visiting: str | None = None) -> AsyncIterator[Pipe]:
    """`visiting` is the fingerprint of a member to ask about joining. Raises `DialFailed`."""
    headers = {port.FEDERATION: federation, port.VERSION: str(wire.PROTOCOL_VERSION)}
    headers |= {port.VISITING: visiting} if visiting else {}
    proxy = proxy_for(address)
    # Not `trust_env`, which would also send passwords from ~/.netrc to whatever address a member names.
    async with aiohttp.ClientSession(
        timeout=aiohttp.ClientTimeout(), cookie_jar=aiohttp.DummyCookieJar(), middlewares=(_no_redirects,)
    ) as session:
        try:
            async with asyncio.timeout(TIMEOUT_S):
                websocket = await session.ws_connect(
                    f"https://{address}{wire.PATH}",
                    headers=headers,
                    proxy=proxy,
                    ssl=False,
                    max_msg_size=port.MAX_MESSAGE_BYTES,
                )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _explained(error, proxy) from error
        try:
            yield port.WebSocketPipe(websocket)
        finally:
            await session.close()  # first, or the WebSocket would wait on a member that may be gone
            await websocket.close()


async def _no_redirects(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    response = await send(request)
    if 300 <= response.status < 400:
        response.close()
        raise DialFailed("port", f"a web server there redirects {wire.PATH}, and must pass it to the peer")
    return response


def _explained(error: Exception, proxy: URL | None) -> DialFailed:
    via = f"the proxy {proxy.host}:{proxy.port}" if proxy else ""
    match error:
        case aiohttp.ClientHttpProxyError(status=407):
            return DialFailed("proxy", f"{via} wants a user and password: put them in HTTPS_PROXY")
        case aiohttp.ClientHttpProxyError(status=status):
            return DialFailed("proxy", f"{via} answered {status}: it forbids this address, or can't reach it")
        case aiohttp.WSServerHandshakeError(status=status, headers=headers):
            cause = headers.get(port.REFUSAL) if headers else None
            if cause == "version":
                return DialFailed("plan", "protocol differs: install the same fedp2p on both")
            other = f"it answered with HTTP status {status}, so no invite-only peer runs behind it"
            return DialFailed(*REFUSALS.get(cause or "", ("port", other)))
        case aiohttp.ClientSSLError():
            return DialFailed("TLS", "the handshake failed: it is no HTTPS port, or its federation is open")
        case aiohttp.ClientProxyConnectionError() | aiohttp.ClientConnectorDNSError() if proxy:
            return DialFailed("proxy", f"{via} can't be reached: check HTTPS_PROXY")
        case TimeoutError() if proxy:
            return DialFailed("proxy", f"no answer came through {via} in {TIMEOUT_S:.0f} s")
        case aiohttp.ClientConnectorDNSError() | ValueError():
            return DialFailed("name", "the host name is unknown here")
        case TimeoutError():
            return DialFailed("port", f"no answer came in {TIMEOUT_S:.0f} s: a firewall may drop it")
        case aiohttp.ClientConnectorError(errno=errno.ECONNREFUSED):
            return PortClosed("port", "the connection was refused: no peer listens, or a firewall forbids it")
        case aiohttp.ClientConnectorError(errno=int(number)) if number != errno.ECONNRESET:
            return DialFailed("port", os.strerror(number).lower())
    return DialFailed("TLS", "it hung up: it may use a shared key, or a firewall may cut the connection")
