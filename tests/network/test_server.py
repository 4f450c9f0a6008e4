import asyncio
import gzip

import msgpack
import numpy as np
import pytest
from msgspec import structs

from fedp2p.config.limits import CHUNK_BYTES, MAX_MESSAGE_BYTES
from fedp2p.network import wire
from fedp2p.network.wire import Meter
from fedp2p.protocol.membership.chunks import ChunkStore
from fedp2p.protocol.messages import Fetch
from tests.network.raw_http import head, post, response, status

CHUNKED = "Transfer-Encoding: chunked"


async def test_a_letter_crosses_with_its_host_and_is_metered_on_both_sides(serve, client, envelope):
    port, meter = serve(), Meter()
    assert await client(meter=meter).call(port.address, envelope, 30) == envelope
    assert port.envelopes == [(envelope, "127.0.0.1")]
    size = len(wire.encode(envelope))
    assert port.meter == meter == Meter(size, size, 0)


REFUSED = {
    "garbage body": (post(b"\xc1\xc1"), 400),
    "empty body": (post(b""), 400),
    "declared too large": (head(MAX_MESSAGE_BYTES + 1), 413),
    "a browser": (b"GET / HTTP/1.1\r\nHost: peer\r\n\r\n", 404),
    "a cross-site form": (post(b"x").replace(wire.CONTENT_TYPE.encode(), b"text/plain"), 404),
    "another path": (post(b"x").replace(b"/fedp2p", b"/../fedp2p"), 404),
    "an upgrade": (b"GET / HTTP/1.1\r\nHost: p\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n", 404),
    "not HTTP": (b"SSH-2.0-OpenSSH_9.6\r\n", 400),
    "binary": (bytes(range(256)), 400),
    "a broken URL": (b"GET http://[::1 HTTP/1.1\r\nHost: peer\r\n\r\n", 400),
    "a URL with a bad port": (b"GET http://127.0.0.1:99999/ HTTP/1.1\r\nHost: peer\r\n\r\n", 400),
    "a long header": (head(0, "X: " + "x" * 20_000), 400),
    "a negative length": (head(-1), 400),
    "two lengths": (head(1, CHUNKED), 400),
    "a bad chunk": (head(None, CHUNKED) + b"zz\r\n", 400),
}


@pytest.mark.parametrize("name", REFUSED)
async def test_a_bad_request_is_refused_and_counted_once_in_silence(
    serve, client, envelope, caplog, until, name
):
    request, expected = REFUSED[name]
    port = serve()
    reader, _ = await port.connect(request)
    assert await status(reader) == expected
    await until(lambda: port.meter.refused_messages)
    assert await client().call(port.address, envelope, 30) == envelope
    assert (port.meter.refused_messages, len(port.envelopes), caplog.text) == (1, 1, "")


async def test_a_compressed_letter_is_never_inflated(serve, envelope):
    port = serve()
    reader, _ = await port.connect(post(gzip.compress(wire.encode(envelope)), "Content-Encoding: gzip"))
    assert (await status(reader), port.envelopes) == (400, [])


async def test_an_endless_body_is_cut_off_at_the_limit(serve, until):
    port = serve()
    chunk = b"%x\r\n%s\r\n" % (2**20, bytes(2**20))
    reader, _ = await port.connect(head(None, CHUNKED) + chunk * 5)
    assert await status(reader) in (413, None)  # hanging up on unread bytes may reset the answer away
    assert port.meter == Meter(refused_messages=1)


async def test_a_caller_that_dies_in_mid_body_is_counted(serve, envelope, until):
    port = serve()
    _, writer = await port.connect(post(wire.encode(envelope))[:-3])
    writer.write_eof()
    await until(lambda: port.meter.refused_messages)
    assert port.envelopes == []


async def test_another_version_is_told_this_one_and_logged_once_with_both(serve, caplog):
    port = serve()
    reader, _ = await port.connect(post(msgpack.packb([99, None])) * 3)
    for _ in range(3):
        assert await response(reader) == (400, msgpack.packb([wire.PROTOCOL_VERSION, None]))
    assert port.meter.refused_messages == 3
    assert caplog.text.count(f"protocol differs: {wire.PROTOCOL_VERSION} here, 99 there") == 1


async def test_a_500_megabyte_parcel_crosses_with_default_limits(serve, client, envelope):
    chunk_store, pattern = (
        ChunkStore(),
        np.random.default_rng(0).integers(256, size=50 * CHUNK_BYTES, dtype=np.uint8),
    )
    blob = chunk_store.put("model", [pattern] * 10)

    async def answer(request, _host):
        return structs.replace(request, message=chunk_store.answer(request.sender, request.message))

    port, transport = serve(handler=answer), client()
    for offset in range(0, blob.size, CHUNK_BYTES):
        reply = await transport.call(
            port.address, structs.replace(envelope, message=Fetch("model", offset)), 30
        )
        assert reply.message.data == pattern[offset % pattern.size :][:CHUNK_BYTES].tobytes()
    assert port.meter.sent_bytes > 500 * 2**20
    assert port.meter.refused_messages == 0


async def test_twenty_peers_on_one_host_with_six_calls_each_in_flight_are_never_refused(
    serve, client, envelope
):
    everyone = asyncio.Barrier(20 * 6)

    async def answer(request, _host):
        await everyone.wait()
        return request

    port, transports = serve(handler=answer), [client() for _ in range(20)]
    for _ in range(5):
        await asyncio.gather(*(one.call(port.address, envelope, 30) for one in transports * 6))
    assert port.meter.refused_messages == 0
