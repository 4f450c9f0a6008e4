"""The peer port, over real sockets."""

import asyncio
import resource

import msgpack
import numpy as np
import pytest
from aiohttp import web

from fedp2p.config.limits import CHUNK_BYTES
from fedp2p.network import limits, quiet_log, wire
from fedp2p.network.admission.ways import Ways
from fedp2p.network.mesh import mesh
from fedp2p.network.mesh.dialling import DialFailed, Dialler
from fedp2p.protocol.messages import Chunk, Refused

UPGRADE = "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13"
OPENING = (*UPGRADE, f"Sec-WebSocket-Key: {'A' * 22}==", f"Fedp2p-Version: {wire.PROTOCOL_VERSION}")


def request(*headers, line=f"GET {wire.PATH}"):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: peer", *headers, "", ""]).encode()


async def test_an_envelope_crosses_either_way_and_is_metered_on_both_sides(peer):
    one, other = peer(), peer()
    await one.meet(other)
    chunk = Chunk(np.random.default_rng(0).bytes(CHUNK_BYTES))
    assert await asyncio.gather(*[one.ask(other, chunk), other.ask(one, chunk)] * 8) == [chunk] * 16
    assert one.meter == other.meter and one.meter.sent_bytes > 2 * CHUNK_BYTES
    assert one.meter.refused_messages == 0


REFUSED = {
    "a browser": (request(line="GET /"), 404),
    "a browser's WebSocket": (request(*OPENING[:-1]), 404),
    "a cross-site form": (request("Content-Length: 0", line=f"POST {wire.PATH}"), 400),
    "no upgrade": (request(OPENING[-1]), 400),
    "an issuer that is no member": (request(*OPENING, f"Fedp2p-Visiting: {'0' * 32}"), 404),
    "not HTTP": (b"SSH-2.0-OpenSSH_9.6\r\n", 400),
    "binary": (bytes(range(256)), 400),
    "a broken URL": (request(line="GET http://[::1"), 400),
    "a long header": (request("X: " + "x" * 20_000), 400),
    "a load balancer": (request(line="GET /healthz"), 200),
}


async def test_what_is_no_link_gets_a_status_and_no_traceback(peer):
    port = peer()
    statuses = {name: await (await port.connect(data)).status() for name, (data, _) in REFUSED.items()}
    assert statuses == {name: status for name, (_, status) in REFUSED.items()}
    await peer().meet(port)


async def test_a_caller_that_is_gone_before_its_answer_leaves_no_traceback(peer, caplog, monkeypatch):
    gone, prepare = asyncio.Event(), web.WebSocketResponse.prepare

    async def too_late(websocket, request):
        if not gone.is_set():
            request.transport.abort()
            gone.set()
        return await prepare(websocket, request)

    monkeypatch.setattr(web.WebSocketResponse, "prepare", too_late)
    port = peer()
    await port.connect(request(*OPENING))
    await gone.wait()
    await peer().meet(port)
    assert not [record for record in caplog.records if record.exc_info]


async def test_an_older_peer_is_told_this_version_and_logged_once(peer, caplog):
    port = peer()
    for _ in range(3):
        caller = await port.connect(request("Content-Length: 0", line=f"POST {wire.PATH}"))
        assert await caller.status() == 400
        assert msgpack.unpackb(await caller.reader.read()) == [wire.PROTOCOL_VERSION, None]
    assert await (await port.connect(request(*UPGRADE, "Fedp2p-Version: 99"))).status() == 400
    assert [f"{wire.PROTOCOL_VERSION} here, {one} there" in caplog.text for one in ("older", 99)] == [
        True
    ] * 2
    assert len(caplog.records) == 2


async def test_an_invite_only_port_shows_a_stranger_not_even_its_key(peer):
    with pytest.raises(DialFailed, match="invite-only"):
        async with Dialler().dial(peer(invite_only=True).address):
            pass


@pytest.mark.parametrize(
    "start", [b"", b"GET /fedp2p HTTP/1.1\r\nHo", b"\x16\x03\x01\x02\x00", request(*OPENING)]
)
async def test_a_caller_that_gets_no_further_is_dropped(peer, monkeypatch, start):
    monkeypatch.setattr(limits, "FIRST_REQUEST_TIMEOUT_S", 0.05)
    monkeypatch.setattr(mesh, "STRANGER_S", 0.05)
    caller = await peer().connect(start)
    assert await caller.status() == (101 if start.endswith(b"\r\n\r\n") else None)
    assert await caller.status() is None


@pytest.mark.parametrize("limit", ["MAX_CONNECTIONS", "MAX_CONNECTIONS_PER_HOST", "open files"])
async def test_a_members_link_outlasts_a_flood(peer, monkeypatch, until, limit):
    if limit == "open files":
        monkeypatch.setattr(resource, "getrlimit", lambda _: (10, 10))
        monkeypatch.setattr(resource, "setrlimit", lambda *_: None)
    else:
        monkeypatch.setattr(limits, limit, 5)
    member, port = peer(), peer()
    await member.meet(port)
    link = member.links.best(port.id)
    flood = [await port.connect() for _ in range(30)]
    await until(lambda: sum(one.reader.at_eof() for one in flood) == 26)
    assert await member.ask(port) and member.links.all == [link]


async def test_a_hosts_openings_are_limited_in_each_second_and_its_links_go_on(peer, monkeypatch):
    member, port = peer(), peer()
    await member.meet(port)
    monkeypatch.setattr(limits, "MAX_OPENINGS_PER_S", 2)
    for second in (1, 2):
        monkeypatch.setattr("fedp2p.network.mesh.port.now", lambda second=second: second)
        assert [await (await port.connect(request(*OPENING))).status() for _ in range(3)] == [101, 101, 429]
    assert await member.ask(port)


def test_one_host_fills_neither_the_log_nor_anothers_share_of_it(caplog):
    log = quiet_log.QuietLog()
    for number in range(1000):
        log.warn("flood", f"flood {number}")
    log.warn("real", "real")
    assert caplog.messages[quiet_log.MAX_LINES_PER_HOST :] == ["real"]
    for number in range(1000):
        log.warn(str(number), f"host {number}")
    assert len(caplog.records) == quiet_log.MAX_LINES


@pytest.mark.parametrize("ways", [Ways(open=True), Ways(key=bytes(32))], ids=["open", "key"])
async def test_whoever_ends_the_outer_tls_reads_nothing(peer, ways):
    one, other, captured = peer("ward-3", ways), peer("ward-4", ways), []
    dial = one.pathfinder._dial

    class Tap:
        async def __aenter__(self):
            self._dialling = dial(other.address)
            self._pipe = await self._dialling.__aenter__()
            return self

        async def __aexit__(self, *error):
            await self._dialling.__aexit__(*error)

        async def read(self):
            captured.append(await self._pipe.read())
            return captured[-1]

        async def write(self, data):
            captured.append(data)
            await self._pipe.write(data)

    one.pathfinder._dial = lambda _: Tap()
    await one.meet(other)
    secret = Refused("unable", "a secret label")
    assert await one.ask(other, secret) == secret and len(captured) > 6
    assert not any(word in b"".join(captured) for word in (b"secret", b"ward-"))
