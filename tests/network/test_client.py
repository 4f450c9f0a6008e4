import asyncio
import gzip
import socket

import msgpack
import pytest

from fedp2p.config.limits import MAX_MESSAGE_BYTES
from fedp2p.network import wire
from fedp2p.protocol.environment import Gone, Incompatible, Unreachable


def reply(body, *headers, line="200 OK"):
    top = "\r\n".join(
        [f"HTTP/1.1 {line}", f"Content-Length: {len(body)}", "Connection: close", *headers, "", ""]
    )
    return top.encode() + body


@pytest.fixture
async def answering(closing):
    """The address of a server that gives each caller these bytes; with None, it says nothing."""

    async def start(data):
        async def attend(reader, writer):
            closing.callback(writer.close)
            await reader.read(2**16)
            if data is not None:
                writer.write(data)
                writer.write_eof()

        server = await asyncio.start_server(attend, "127.0.0.1", 0)
        closing.callback(server.close)
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    return start


BAD_REPLIES = {
    "a web page": (reply(b"<html>"), "not a fedp2p peer port"),
    "busy": (reply(b"", line="429 Too Many Requests"), "busy"),
    "declared too large": (b"HTTP/1.1 200 OK\r\nContent-Length: 9999999999\r\n\r\n", "not a fedp2p"),
    "endless": (b"HTTP/1.1 200 OK\r\n\r\n" + bytes(MAX_MESSAGE_BYTES + 1), "not a fedp2p"),
    "cut short": (reply(b"12345")[:-2], "connection broke"),
    "a bad chunk": (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", "connection broke"),
    "not HTTP": (b"SSH-2.0-OpenSSH_9.6\r\n", "connection broke"),
    "a hang-up": (b"", "connection broke"),
}


@pytest.mark.parametrize("name", BAD_REPLIES)
async def test_a_bad_reply_is_never_taken_for_a_death_or_a_missing_key(answering, client, envelope, name):
    data, reason = BAD_REPLIES[name]
    address, transport = await answering(data), client()
    for _ in range(3):
        with pytest.raises(Unreachable, match=reason) as caught:
            await transport.call(address, envelope, 30)
        assert type(caught.value) is Unreachable


async def test_a_compressed_reply_is_never_inflated(answering, client, envelope):
    address = await answering(reply(gzip.compress(wire.encode(envelope)), "Content-Encoding: gzip"))
    with pytest.raises(Unreachable, match="not a fedp2p peer port"):
        await client().call(address, envelope, 30)


@pytest.mark.parametrize("line", ["302 Found", "307 Temporary Redirect"])
async def test_a_redirect_is_not_followed(answering, serve, client, envelope, line):
    port = serve()
    address = await answering(reply(b"", f"Location: http://{port.address}{wire.PATH}", line=line))
    with pytest.raises(Unreachable):
        await client().call(address, envelope, 30)
    assert (port.envelopes, port.meter.refused_messages) == ([], 0)


async def test_a_proxy_in_the_environment_sees_nothing(serve, client, envelope, monkeypatch):
    port, proxy = serve(), serve()
    monkeypatch.setenv("http_proxy", f"http://{proxy.address}")
    monkeypatch.setenv("no_proxy", "")
    await client().call(port.address, envelope, 30)
    assert (len(port.envelopes), proxy.envelopes, proxy.meter.refused_messages) == (1, [], 0)


async def test_another_version_is_incompatible_with_both_values(answering, client, envelope):
    address = await answering(reply(msgpack.packb([99, None]), line="400 Bad Request"))
    with pytest.raises(Incompatible, match=f"{wire.PROTOCOL_VERSION} here, 99 there"):
        await client().call(address, envelope, 30)


async def test_silence_times_out(answering, client, envelope):
    with pytest.raises(Unreachable, match="timed out"):
        await client().call(await answering(None), envelope, 0.05)


async def test_a_port_where_nothing_listens_means_gone(client, envelope):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(Gone, match="refused"):
            await client().call(f"127.0.0.1:{held.getsockname()[1]}", envelope, 30)


async def test_an_impossible_port_is_named(client, envelope):
    with pytest.raises(Unreachable, match="not valid"):
        await client().call("127.0.0.1:99999", envelope, 30)


async def test_an_unknown_host_is_named(client, envelope, monkeypatch):
    def know_nobody(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", know_nobody)
    with pytest.raises(Unreachable, match="host name is unknown"):
        await client().call("localhost:1", envelope, 30)
