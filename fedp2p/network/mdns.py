"""Announces this peer on the local network, and reports where others are.

A record holds a random name, addresses, a port and its own version: nothing of the plan, so a closed
federation gives nothing away. Records outlive killed peers, so they never say who is alive.
"""

import asyncio
import logging
import secrets
from collections.abc import Callable

from zeroconf import DNSQuestionType, IPVersion, ServiceStateChange, Zeroconf
from zeroconf.asyncio import AsyncServiceBrowser, AsyncServiceInfo, AsyncZeroconf

from fedp2p.config.limits import MAX_ADDRESSES
from fedp2p.network.endpoints import Endpoint, can_be_dialled
from fedp2p.protocol.concurrency import TaskSet

SERVICE = "_fedp2p._tcp.local."
TXT = {"txtvers": "1"}  # RFC 6763 forbids an empty record (6.1), and suggests this key (6.7)
RESOLVE_TIMEOUT_MS = 3000
# A browser asks four times in its first 15 s, and then only refreshes what it has heard. Peers that
# started while the cable was out, or whose multicasts were lost, meet only if it begins again.
BROWSE_S = 30.0

# It warns, with a traceback, when it says goodbye from an address that this machine has just lost.
logging.getLogger("zeroconf").setLevel(logging.ERROR)


async def discover(hosts: list[str], port: int, found: Callable[[str], None]) -> None:
    """Until cancelled. `found` gets each address of each other peer."""
    instance = secrets.token_hex(8)  # a lingering record of the same name would make registering fail
    own = AsyncServiceInfo(
        SERVICE,
        f"{instance}.{SERVICE}",
        port=port,
        properties=TXT,
        parsed_addresses=hosts,
        server=f"{instance}.local.",
    )
    tasks = TaskSet()
    ipv6 = [":" in host for host in hosts]
    version = IPVersion.V6Only if all(ipv6) else IPVersion.All if any(ipv6) else IPVersion.V4Only

    async def resolve(zeroconf: Zeroconf, name: str) -> None:
        info = AsyncServiceInfo(SERVICE, name)
        if await info.async_request(zeroconf, RESOLVE_TIMEOUT_MS, question_type=DNSQuestionType.QM):
            for host in info.parsed_addresses(version)[:MAX_ADDRESSES]:
                if info.port and can_be_dialled(host):
                    found(str(Endpoint(host, info.port)))

    def on_change(zeroconf: Zeroconf, service_type: str, name: str, state_change: ServiceStateChange) -> None:
        if state_change is not ServiceStateChange.Removed and name != own.name:
            tasks.start(resolve(zeroconf, name))

    async def browse(zeroconf: Zeroconf) -> None:
        while True:
            # Multicast answers reach every peer on a host; a unicast one would reach only one of them.
            async with AsyncServiceBrowser(zeroconf, SERVICE, [on_change], question_type=DNSQuestionType.QM):
                await asyncio.sleep(BROWSE_S)

    async def announce(network: AsyncZeroconf) -> None:
        await (await network.async_register_service(own))

    async with AsyncZeroconf(interfaces=hosts, ip_version=version) as network:
        tasks.start(browse(network.zeroconf))
        tasks.start(announce(network))
        await tasks.supervise()
