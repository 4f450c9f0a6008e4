"""Announces this peer on the local network, and reports where others are.

A record holds a random name, addresses and a port: nothing of the plan, so a closed federation
gives nothing away. Records outlive killed peers, so they never say who is alive.
"""

import asyncio
import secrets
from collections.abc import Callable

from zeroconf import DNSQuestionType, IPVersion, ServiceStateChange, Zeroconf
from zeroconf.asyncio import AsyncServiceBrowser, AsyncServiceInfo, AsyncZeroconf

from fedp2p.protocol.waiting import Errands

SERVICE = "_fedp2p._tcp.local."
RESOLVE_TIMEOUT_MS = 3000


async def discover(hosts: list[str], port: int, found: Callable[[str], None]) -> None:
    """Until cancelled. `found` gets each address of each other peer."""
    instance = secrets.token_hex(8)  # a lingering record of the same name would make registering fail
    own = AsyncServiceInfo(
        SERVICE, f"{instance}.{SERVICE}", port=port, parsed_addresses=hosts, server=f"{instance}.local."
    )
    errands = Errands()

    async def resolve(zeroconf: Zeroconf, name: str) -> None:
        info = AsyncServiceInfo(SERVICE, name)
        if await info.async_request(zeroconf, RESOLVE_TIMEOUT_MS, question_type=DNSQuestionType.QM):
            for host in info.parsed_addresses(IPVersion.V4Only):
                found(f"{host}:{info.port}")

    def on_change(zeroconf: Zeroconf, service_type: str, name: str, state_change: ServiceStateChange) -> None:
        if state_change is not ServiceStateChange.Removed and name != own.name:
            errands.start(resolve(zeroconf, name))

    async with AsyncZeroconf(interfaces=hosts, ip_version=IPVersion.V4Only) as network:
        # Multicast answers reach every peer on a host; a unicast one would reach only one of them.
        browser = AsyncServiceBrowser(
            network.zeroconf, SERVICE, [on_change], question_type=DNSQuestionType.QM
        )
        try:
            await (await network.async_register_service(own))
            await asyncio.Event().wait()
        finally:
            await errands.stop()
            await browser.async_cancel()
