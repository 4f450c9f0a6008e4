"""What is asked of zeroconf. Nothing here opens a socket."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from zeroconf import IPVersion, ServiceStateChange
from zeroconf.asyncio import AsyncServiceInfo

from fedp2p.network import mdns

OTHERS = ["192.0.2.9", "127.0.0.1", "2001:db8::9", "fe80::9"]


@pytest.fixture
def discover(monkeypatch):
    """Gives what a peer on these hosts announced, and where it found one other peer."""
    seen = SimpleNamespace(found=[], announced=asyncio.Event())

    class Info(AsyncServiceInfo):
        async def async_request(self, *_, **__):
            self.addresses, self.port = OTHERS, 9
            return True

    async def register(info):
        seen.record = info
        seen.announced.set()
        return asyncio.sleep(0)

    def network(interfaces, ip_version):
        seen.version = ip_version
        return nullcontext(SimpleNamespace(zeroconf=None, async_register_service=register))

    def browser(zeroconf, service, handlers, **_):
        handlers[0](zeroconf, service, f"other.{service}", ServiceStateChange.Added)
        return nullcontext()

    for name, fake in [
        ("AsyncZeroconf", network),
        ("AsyncServiceBrowser", browser),
        ("AsyncServiceInfo", Info),
    ]:
        monkeypatch.setattr(mdns, name, fake)

    async def run(hosts):
        task = asyncio.create_task(mdns.discover(hosts, 7470, seen.found.append))
        await seen.announced.wait()
        task.cancel()
        await asyncio.wait([task])
        return seen

    return run


async def test_the_txt_record_holds_a_version_and_nothing_else(discover):
    assert (await discover(["192.0.2.7"])).record.text == b"\x09txtvers=1"


@pytest.mark.parametrize(
    ("hosts", "version", "found"),
    [
        (["192.0.2.7"], IPVersion.V4Only, ["192.0.2.9:9"]),
        (["2001:db8::7"], IPVersion.V6Only, ["[2001:db8::9]:9"]),
        (["192.0.2.7", "2001:db8::7"], IPVersion.All, ["192.0.2.9:9", "[2001:db8::9]:9"]),
    ],
)
async def test_others_are_found_over_each_protocol_that_this_peer_has(discover, hosts, version, found):
    seen = await discover(hosts)
    assert (seen.version, seen.found) == (version, found)
