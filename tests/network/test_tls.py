import asyncio
import ssl

import pytest
from msgspec import structs

from fedp2p.config.limits import CHUNK_BYTES
from fedp2p.network import tls, wire
from fedp2p.network.listener import BROKEN_HANDSHAKES
from fedp2p.protocol.environment import Incompatible
from fedp2p.protocol.messages import Chunk, Refused
from tests.network.raw_http import post, status

KEY, OTHER = b"k" * 32, b"o" * 32


async def test_the_same_key_connects(serve, client, envelope, caplog):
    port = serve(KEY)
    large = structs.replace(envelope, message=Chunk(bytes(CHUNK_BYTES)))
    assert await client(KEY).call(port.address, large, 30) == large
    assert (port.meter.refused_messages, caplog.text) == (0, "")


@pytest.mark.parametrize(
    ("servers", "callers", "caller_learns", "server_learns"),
    [
        (KEY, None, tls.NO_KEY_HERE, tls.NO_KEY_THERE),
        (None, KEY, tls.NO_KEY_THERE, tls.NO_KEY_HERE),
        (KEY, OTHER, tls.OTHER_KEY, tls.OTHER_KEY),
    ],
    ids=["caller has none", "server has none", "keys differ"],
)
async def test_both_sides_say_why_keys_differ(
    serve, client, envelope, caplog, until, servers, callers, caller_learns, server_learns
):
    port, transport = serve(servers), client(callers)
    for _ in range(5):
        with pytest.raises(Incompatible) as caught:
            await transport.call(port.address, envelope, 30)
        assert str(caught.value) == caller_learns
    await until(lambda: port.meter.refused_messages == 5)
    assert caplog.messages == [f"a caller from 127.0.0.1 was refused: {server_learns}"]
    assert port.envelopes == []


@pytest.mark.parametrize("context", ["no certificate", "another key's certificate"])
async def test_a_caller_that_trusts_anyone_is_still_refused(serve, envelope, caplog, until, context):
    trusting = (
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if context == "no certificate" else tls.tls_from(OTHER).client
    )
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    port = serve(KEY)
    for _ in range(BROKEN_HANDSHAKES):
        reader, _ = await port.connect(post(wire.encode(envelope)), ssl=trusting)
        assert await status(reader) is None
    await until(lambda: port.meter.refused_messages == BROKEN_HANDSHAKES)
    assert port.envelopes == []
    assert (tls.NO_KEY_THERE if context == "no certificate" else tls.OTHER_KEY) in caplog.text


async def test_a_members_occasional_broken_handshake_is_not_blamed_on_its_key(
    serve, client, envelope, caplog, until
):
    port = serve(KEY)
    for count in range(1, 2 * BROKEN_HANDSHAKES):
        _, writer = await port.connect(b"\x16\x03\x01\x02\x00")
        writer.write_eof()
        await until(lambda count=count: port.meter.refused_messages == count)
        await client(KEY).call(port.address, envelope, 30)
    assert caplog.text == ""


@pytest.mark.parametrize("key", [None, KEY], ids=["open", "closed"])
async def test_only_a_closed_federation_hides_its_words_from_the_wire(serve, client, closing, envelope, key):
    port, captured = serve(key), bytearray()

    async def copy(reader, writer):
        while data := await reader.read(2**16):
            captured.extend(data)
            writer.write(data)

    async def tap(reader, writer):
        closing.callback(writer.close)
        far_reader, far_writer = await port.connect()
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    server = await asyncio.start_server(tap, "127.0.0.1", 0)
    closing.callback(server.close)
    envelope = structs.replace(envelope, message=Refused("unable", "a secret label"))
    assert await client(key).call(f"127.0.0.1:{server.sockets[0].getsockname()[1]}", envelope, 30) == envelope
    assert captured.count(b"a secret label") == (0 if key else 2)
