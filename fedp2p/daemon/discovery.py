"""Keeps this peer's addresses current, in its membership record and on mDNS."""

import asyncio
import logging
import socket

from fedp2p.daemon.settings import Settings
from fedp2p.network.endpoints import Endpoint, can_be_dialled, own_hosts
from fedp2p.protocol.concurrency import abandon
from fedp2p.protocol.node import Node

log = logging.getLogger(__name__)

CHECK_S = 2.0


def own_addresses(settings: Settings, listening: Endpoint) -> tuple[str, ...]:
    if advertised := settings.advertise:
        return (str(Endpoint(advertised.host, advertised.port if advertised.named else listening.port)),)
    return tuple(str(Endpoint(host, listening.port)) for host in own_hosts(listening))


def published_addresses(settings: Settings, sock: socket.socket) -> tuple[str, ...]:
    if settings.invite_only and settings.invite_only.dials_out_only:
        return ()
    return own_addresses(settings, Endpoint(*sock.getsockname()[:2]))


async def advertise(node: Node, settings: Settings, listening: Endpoint) -> None:
    """A laptop's address changes as it moves between networks."""
    announced: list[str] = []
    discovery: asyncio.Task[None] | None = None
    try:
        while True:
            node.moved_to(own_addresses(settings, listening))
            hosts = [host for host in own_hosts(listening) if settings.mdns and can_be_dialled(host)]
            if hosts != announced:
                if discovery:
                    abandon(discovery)
                announced = hosts
                discovery = asyncio.create_task(_discover(node, hosts, listening.port)) if hosts else None
            await asyncio.sleep(CHECK_S)
    finally:
        if discovery:
            abandon(discovery)
            await asyncio.wait([discovery], timeout=CHECK_S)  # it says goodbye


async def _discover(node: Node, hosts: list[str], port: int) -> None:
    from fedp2p.network.mdns import discover  # a peer on loopback never loads zeroconf

    try:
        await discover(hosts, port, node.heard_of)
    except Exception as error:  # zeroconf raises many kinds, and nobody else awaits this task
        log.warning("mDNS is not available (%r): name a member with --join HOST:PORT", error)
