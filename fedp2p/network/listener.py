"""Accepts the callers of every port, and checks a peer port's key before HTTP sees a byte.

asyncio's own server hides a connection until its handshake has passed, so it could neither limit
unfinished handshakes nor say why one failed.
"""

import asyncio
import logging
import socket
import ssl
import time
from collections import Counter
from collections.abc import Awaitable, Callable

from fedp2p.network import limits
from fedp2p.network.connections import Connection, Connections, peer_port_capacity
from fedp2p.network.tls import KEY_NEEDED_STATUS, NO_KEY_HERE, NO_KEY_THERE, OTHER_KEY
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import abandon

TLS_START = b"\x16\x03"
BROKEN_HANDSHAKES = 3  # in a row from one host; a member's cancelled call breaks one too
MAX_REMEMBERED_HOSTS = 4096
QUIET_S = 600.0
MAX_LINES = 64  # in each such period
ACCEPT_PAUSE_S = 0.1


class RefusalLog:
    """Tells this peer's user why a caller was turned away, without letting callers fill the log."""

    def __init__(self) -> None:
        self._told: set[tuple[str, str]] = set()
        self._since = time.monotonic()

    def tell(self, host: str, kind: str, reason: str) -> None:
        """Once for each host and kind of mistake, until the period is over."""
        if time.monotonic() - self._since > QUIET_S:
            self._told, self._since = set(), time.monotonic()
        if (host, kind) not in self._told and len(self._told) < MAX_LINES:
            self._told.add((host, kind))
            log.warning("a caller from %s was refused: %s", host, reason)


class Listener:
    def __init__(
        self,
        http: Callable[[Connection], asyncio.Protocol],
        tls: ssl.SSLContext | None,
        meter: Meter,
        refusal_log: RefusalLog | None,
        keyed: bool = True,
        connections: Connections | None = None,
    ) -> None:
        """Unless it is `keyed`, TLS proves nothing here, and a caller may do without it.

        A port with no `refusal_log` is not for peers, so it says nothing of federation keys.
        """
        self._keyed = keyed
        self._http = http
        self._tls = tls
        self._meter = meter
        self._refusal_log = refusal_log
        self._connections = connections or Connections(peer_port_capacity(), limits.MAX_CONNECTIONS_PER_HOST)
        self._broken_handshakes: Counter[str] = Counter()

    async def run(self, listening: socket.socket, drain: Callable[[], Awaitable[None]] | None = None) -> None:
        """Until cancelled. Then the port closes, and its connections last until `drain` returns."""
        listening.setblocking(False)
        async with asyncio.TaskGroup() as callers:
            try:
                while True:
                    await _readable(listening)
                    try:
                        sock, (host, *_) = listening.accept()
                    except OSError:  # the caller has gone, or no file can be opened for now
                        await asyncio.sleep(ACCEPT_PAUSE_S)
                        continue
                    connection = Connection(host.removeprefix("::ffff:"))
                    self._connections.add(connection)
                    callers.create_task(self._attend(sock, connection))
            finally:
                listening.close()
                if drain:
                    await drain()

    async def _attend(self, sock: socket.socket, connection: Connection) -> None:
        with sock:
            opening = asyncio.create_task(self._open(sock, connection))
            try:
                await connection.ended.wait()
            finally:
                self._connections.end(connection)
                abandon(opening)
                await asyncio.wait([opening])
                if connection.transport:
                    connection.transport.abort()  # `close` would wait for ever on a caller that reads nothing
        self._meter.refused_messages += not connection.has_requested and not connection.left_unspoken

    async def _open(self, sock: socket.socket, connection: Connection) -> None:
        host, start, told = connection.host, b"", self._refusal_log
        try:
            sock.setblocking(False)
            await _readable(sock)
            start = sock.recv(len(TLS_START), socket.MSG_PEEK)
            tls = self._tls if self._keyed or TLS_START.startswith(start) else None
            if told and tls and not TLS_START.startswith(start):
                told.tell(host, "no key", NO_KEY_THERE)
                await _say_key_is_needed(sock)
            elif start:
                if told and start == TLS_START and not self._tls:
                    told.tell(host, "key", NO_KEY_HERE)  # HTTP's refusal tells the caller
                await asyncio.get_running_loop().connect_accepted_socket(
                    lambda: self._http(connection), socket.socket(fileno=sock.detach()), ssl=tls
                )
                self._broken_handshakes.pop(host, None)
                return
        except OSError as error:
            if told and self._tls and self._keyed and start == TLS_START:
                self._explain_handshake(told, host, error)
        connection.left_unspoken = not start
        connection.ended.set()

    def _explain_handshake(self, told: RefusalLog, host: str, error: OSError) -> None:
        if getattr(error, "reason", None) == "PEER_DID_NOT_RETURN_A_CERTIFICATE":
            return told.tell(host, "no key", NO_KEY_THERE)
        # A peer with another key distrusts this one's certificate, and hangs up without a word.
        if len(self._broken_handshakes) > MAX_REMEMBERED_HOSTS:
            self._broken_handshakes.clear()
        self._broken_handshakes[host] += 1
        if self._broken_handshakes[host] >= BROKEN_HANDSHAKES:
            told.tell(host, "other key", OTHER_KEY)
        return None


async def _readable(sock: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor := sock.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


async def _say_key_is_needed(sock: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    head = f"HTTP/1.1 {KEY_NEEDED_STATUS} Key Needed\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    await loop.sock_sendall(sock, head.encode())
    sock.shutdown(socket.SHUT_WR)
    while await loop.sock_recv(sock, 2**16):  # closing on unread bytes would reset the answer away
        await asyncio.sleep(0)


log = logging.getLogger(__name__)
