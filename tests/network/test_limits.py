import asyncio
import resource
import socket
from types import SimpleNamespace

import pytest
from msgspec import structs

from fedp2p.config.limits import CHUNK_BYTES
from fedp2p.network import limits, listener, wire
from fedp2p.network.tls import tls_from
from fedp2p.protocol.messages import Chunk
from tests.network.raw_http import head, post, status

KEY = bytes(32)


@pytest.fixture
def request_bytes(envelope):
    return post(wire.encode(envelope))


@pytest.mark.parametrize("key", [None, KEY], ids=["open", "closed"])
@pytest.mark.parametrize("start", [b"", b"POST /fedp2p HTTP/1.1\r\nHo"], ids=["silent", "half a head"])
async def test_a_caller_that_never_gets_to_a_request_is_dropped(serve, monkeypatch, until, key, start):
    monkeypatch.setattr(limits, "FIRST_REQUEST_TIMEOUT_S", 0.05)
    port = serve(key)
    await port.connect(start)
    await until(lambda: port.meter.refused_messages == 1)


async def test_an_unfinished_handshake_is_dropped(serve, monkeypatch, until):
    monkeypatch.setattr(limits, "FIRST_REQUEST_TIMEOUT_S", 0.05)
    port = serve(KEY)
    reader, _ = await port.connect(b"\x16\x03\x01\x02\x00")
    assert await status(reader) is None
    await until(lambda: port.meter.refused_messages == 1)


async def test_a_slow_body_is_refused(serve, monkeypatch):
    monkeypatch.setattr(limits, "BODY_TIMEOUT_S", 0.05)
    port = serve()
    reader, _ = await port.connect(head(100) + b"x")
    assert (await status(reader), port.meter.refused_messages) == (408, 1)


@pytest.mark.parametrize("key", [None, KEY], ids=["open", "closed"])
async def test_a_caller_that_reads_nothing_loses_its_connection(serve, envelope, monkeypatch, until, key):
    monkeypatch.setattr(limits, "IDLE_TIMEOUT_S", 0.1)

    async def answer(request, _host):
        return structs.replace(request, message=Chunk(bytes(CHUNK_BYTES)))

    port = serve(key, answer)
    _, writer = await port.connect(post(wire.encode(envelope)) * 30, ssl=key and tls_from(key).client)
    writer.transport.pause_reading()

    def is_reset():
        writer.write(b"\r\n")
        return writer.transport.is_closing()

    await until(is_reset)
    assert port.meter.sent_bytes < 30 * CHUNK_BYTES


@pytest.mark.parametrize("key", [None, KEY], ids=["open", "closed"])
@pytest.mark.parametrize("limit", ["MAX_CONNECTIONS", "MAX_CONNECTIONS_PER_HOST", "open files"])
async def test_a_members_connection_outlasts_a_flood(serve, request_bytes, monkeypatch, until, key, limit):
    monkeypatch.setattr(limits, "FIRST_REQUEST_TIMEOUT_S", 600)
    if limit == "open files":
        monkeypatch.setattr(resource, "getrlimit", lambda _: (10, 10))
        monkeypatch.setattr(resource, "setrlimit", lambda *_: None)
    else:
        monkeypatch.setattr(limits, limit, 5)
    port = serve(key)
    member, writer = await port.connect(request_bytes, ssl=key and tls_from(key).client)
    assert await status(member) == 200
    flood = [(await port.connect())[0] for _ in range(30)]
    await until(lambda: sum(reader.at_eof() for reader in flood) == 26)
    writer.write(request_bytes)
    assert (await status(member), port.meter.refused_messages) == (200, 26)


async def test_requests_beyond_the_rate_wait_for_the_next_second(serve, request_bytes, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 1.0)
    monkeypatch.setattr(limits, "time", clock)
    monkeypatch.setattr(limits, "MAX_REQUESTS_PER_S", 3)
    port = serve()
    reader, _ = await port.connect(request_bytes * 4)
    assert [await status(reader) for _ in range(4)] == [200, 200, 200, 429]
    clock.monotonic = lambda: 2.0
    assert await status((await port.connect(request_bytes))[0]) == 200
    assert port.meter.refused_messages == 1


async def test_open_requests_are_limited_until_they_end(serve, request_bytes, monkeypatch, until):
    monkeypatch.setattr(limits, "MAX_REQUESTS_PER_HOST", 2)
    held, release = [], asyncio.Event()

    async def answer(request, _host):
        held.append(request)
        await release.wait()
        return request

    port = serve(handler=answer)
    waiting = [(await port.connect(request_bytes))[0] for _ in range(2)]
    await until(lambda: len(held) == 2)
    assert await status((await port.connect(request_bytes))[0]) == 429
    release.set()
    assert [await status(reader) for reader in waiting] == [200, 200]
    assert await status((await port.connect(request_bytes))[0]) == 200


def test_large_bodies_share_one_allowance_and_heartbeats_need_none(monkeypatch):
    monkeypatch.setattr(limits, "MAX_HELD_BYTES", 5 * 2**20)
    bodies = limits.BodyAllowance()
    with bodies.share() as first, bodies.share() as second:
        first(2**20)
        first(4 * 2**20)
        second(2**20)
        with pytest.raises(limits.Busy), bodies.share() as third:
            third(2**20)
        with bodies.share() as heartbeat:
            heartbeat(2000)
    with bodies.share() as later:
        later(5 * 2**20)


async def test_slow_bodies_leave_room_for_a_members_large_message(serve, envelope, request_bytes):
    port = serve()
    for _ in range(64):
        reader, _ = await port.connect(request_bytes + head(None, "Transfer-Encoding: chunked"))
        assert await status(reader) == 200
    large = post(wire.encode(structs.replace(envelope, message=Chunk(bytes(CHUNK_BYTES)))))
    assert await status((await port.connect(large))[0]) == 200


def test_one_hosts_rate_is_not_anothers(monkeypatch):
    monkeypatch.setattr(limits, "MAX_REQUESTS_PER_HOST", 1)
    room = limits.RateLimiter()
    with room.room_for("a"), room.room_for("b"), pytest.raises(limits.Busy), room.room_for("a"):
        pass


async def test_a_caller_that_leaves_without_a_word_is_no_refusal(serve, client, envelope):
    port = serve()
    reader, writer = await port.connect()
    writer.get_extra_info("socket").shutdown(socket.SHUT_WR)
    assert await status(reader) is None
    await client().call(port.address, envelope, 30)
    assert port.meter.refused_messages == 0


def test_callers_cannot_fill_the_log(caplog):
    told = listener.RefusalLog()
    for host in range(1000):
        told.tell(str(host), "key", "it has another key")
    assert len(caplog.records) == listener.MAX_LINES
