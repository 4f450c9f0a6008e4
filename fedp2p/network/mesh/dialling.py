"""Opens a WebSocket to a peer, through HTTPS_PROXY if that is set, or says which step failed.

The TLS around the WebSocket is there for firewalls and proxies. Its certificate is not checked, as it may be
a reverse proxy's or an inspecting firewall's, and the members' own TLS inside does not rest on it.
"""

import asyncio
import errno
import os
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from typing import Literal

import aiohttp
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from yarl import URL

from fedp2p.network import wire
from fedp2p.network.admission.certificates import fingerprint_of
from fedp2p.network.endpoints import Endpoint, host_of
from fedp2p.network.mesh import port
from fedp2p.network.mesh.channels import MAX_UNREAD_BYTES, secured
from fedp2p.network.mesh.frames import Frame, JoinRequest
from fedp2p.network.mesh.opening import STRANGER_S
from fedp2p.network.mesh.pathfinder import NobodyListens
from fedp2p.network.mesh.pipes import Closed, Contexts, Pipe

TIMEOUT_S = 8.0
BEFORE_PROXY_S = 2.0
OLDER = "its protocol differs, as that of an older fedp2p does"
Step = Literal["name", "port", "proxy", "TLS", "invitation", "plan"]
REFUSALS: dict[str, tuple[Step, str]] = {
    "federation": ("invitation", "the peer there belongs to another federation"),
    "invite-only": ("invitation", "its federation is invite-only: ask a member for an invitation"),
    "busy": ("port", "it has too many callers from this host"),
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
    host, proxies = host_of(address), urllib.request.getproxies()
    given = proxies.get("https")
    if not given or Endpoint(host, 0).is_loopback or urllib.request.proxy_bypass(address):
        return None
    for exempt in proxies.get("no", "").split(","):
        with suppress(ValueError):  # urllib knows no ranges, and no IPv6 address without a port
            if ip_address(host) in ip_network(exempt.strip().strip("[]"), strict=False):
                return None
    try:
        proxy = URL(given if "://" in given else f"http://{given}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    except ValueError:
        pass
    raise DialFailed("proxy", "HTTPS_PROXY must be of the form http://HOST:PORT")


@dataclass(frozen=True)
class Dialler:
    password: str = ""  # for an invite-only federation's ports, or to be shown to an invitation's issuer
    tries_without_proxy: bool = False  # first, as peers on one network seldom reach each other through it

    @asynccontextmanager
    async def dial(self, address: str, visiting: str | None = None) -> AsyncIterator[Pipe]:
        """`visiting` is the fingerprint of a member to ask, or empty for any. Raises `DialFailed`."""
        headers = {port.VERSION: str(wire.PROTOCOL_VERSION)}
        headers |= {port.FEDERATION: self.password} if self.password else {}
        headers |= {} if visiting is None else {port.VISITING: visiting}
        async with AsyncExitStack() as stack:
            pipe = None
            if self.tries_without_proxy and urllib.request.getproxies().get("https"):
                with suppress(DialFailed):
                    pipe = await stack.enter_async_context(_connect(address, headers, None, BEFORE_PROXY_S))
            yield pipe or await stack.enter_async_context(_connect(address, headers, proxy_for(address)))

    async def visit(
        self, address: str, fingerprint: str, key: Ed25519PrivateKey, request: Callable[[bytes], JoinRequest]
    ) -> tuple[bytes, Frame]:
        """One question, and no link. The host's public key, which `request` is given too, and its answer.

        With a fingerprint, nothing is sent before the host has proved its key. Raises `DialFailed`.
        """
        async with self.dial(address, visiting=fingerprint) as pipe:
            try:
                async with (
                    asyncio.timeout(STRANGER_S),
                    secured(pipe, Contexts.of(key).client, True) as channels,
                ):
                    if fingerprint not in ("", fingerprint_of(channels.their_key)):
                        raise Closed("it does not hold the key that was expected there")
                    channels.limit = MAX_UNREAD_BYTES
                    channels.urgent.post(request(channels.their_key))
                    return channels.their_key, await channels.urgent.receive()
            except (Closed, TimeoutError) as error:
                raise DialFailed("TLS", str(error) or "it did not answer in time") from error


class _ProxiedConnector(aiohttp.TCPConnector):
    def _get_ssl_context(self, req: aiohttp.ClientRequest) -> ssl.SSLContext | None:
        """aiohttp would leave an https:// proxy as unchecked as the peer, and then send it its password."""
        return (
            ssl.create_default_context() if req.is_ssl() and not req.proxy else super()._get_ssl_context(req)
        )


@asynccontextmanager
async def _connect(
    address: str, headers: dict[str, str], proxy: URL | None, timeout_s: float = TIMEOUT_S
) -> AsyncIterator[Pipe]:
    # Not `trust_env`, which would also send passwords from ~/.netrc to whatever address a member names.
    async with aiohttp.ClientSession(
        connector=_ProxiedConnector() if proxy else None,
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        middlewares=(_no_redirects,),
    ) as session:
        try:
            async with asyncio.timeout(timeout_s):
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
            theirs, cause = (headers.get(one) if headers else None for one in (port.VERSION, port.REFUSAL))
            if theirs not in (None, str(wire.PROTOCOL_VERSION)):
                return DialFailed("plan", wire.other_version(theirs))
            other = f"it answered with HTTP status {status}, so no peer runs behind it"
            return DialFailed(*REFUSALS.get(cause or "", ("port", other)))
        case aiohttp.ClientConnectorCertificateError():
            return DialFailed(
                "proxy", f"{via} has a certificate that is not trusted: name its CA in SSL_CERT_FILE"
            )
        case aiohttp.ClientSSLError():
            return DialFailed("TLS", f"the handshake failed: it is no peer port, or {OLDER}")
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
    return DialFailed("TLS", f"it hung up: a firewall may cut the connection, or {OLDER}")
