"""Where this peer says that it is, in the register and on mDNS."""

import asyncio
import logging
import socket
from collections.abc import Callable

from fedp2p.daemon.settings import Settings
from fedp2p.network.endpoints import Endpoint, can_be_dialled, own_hosts
from fedp2p.protocol.concurrency import abandon

log = logging.getLogger(__name__)

CHECK_S = 2.0


def published_addresses(settings: Settings, sock: socket.socket) -> tuple[str, ...]:
    listening = Endpoint(*sock.getsockname()[:2])
    if advertised := settings.advertise:
        return (str(Endpoint(advertised.host, advertised.port if advertised.named else listening.port)),)
    hosts = () if settings.dial_out_only else own_hosts(listening)
    return tuple(str(Endpoint(host, listening.port)) for host in hosts)


async def announce(sock: socket.socket, found: Callable[[str], None]) -> None:
    """Until cancelled, from whatever addresses this machine has."""
    listening = Endpoint(*sock.getsockname()[:2])
    announced: list[str] = []
    discovery: asyncio.Task[None] | None = None
    try:
        while True:
            if announced != (announced := list(filter(can_be_dialled, own_hosts(listening)))):
                if discovery:
                    abandon(discovery)
                discovery = asyncio.create_task(_discover(announced, listening.port, found))
            await asyncio.sleep(CHECK_S)
    finally:
        if discovery:
            abandon(discovery)
            await asyncio.wait([discovery], timeout=CHECK_S)  # it says goodbye


async def _discover(hosts: list[str], port: int, found: Callable[[str], None]) -> None:
    from fedp2p.network.mdns import discover  # a peer on loopback never loads zeroconf

    try:
        if hosts:
            await discover(hosts, port, found)
    except Exception as error:  # zeroconf raises many kinds, and nobody else awaits this task
        log.warning("mDNS is not available (%r): name a member with --join HOST:PORT", error)
