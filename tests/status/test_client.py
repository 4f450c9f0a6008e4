import asyncio

import pytest

from fedp2p.errors import BadInput, Failure
from fedp2p.serving.remote import RemotePredictor
from fedp2p.status import client, limits
from fedp2p.status.client import base_url, fetch_status, request_predictions


async def labels_for(url, texts):
    return await asyncio.to_thread(lambda: [answer.label for answer in request_predictions(url, texts)])


async def canned(*answers):
    """A server that gives each caller the next answer."""
    remaining = list(answers)

    async def reply(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(remaining.pop(0))
        writer.write_eof()
        await reader.read()
        writer.close()

    server = await asyncio.start_server(reply, "127.0.0.1", 0)
    return server, f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize(
    "url", ["ward", "ward:8470", " ward:8470/status", "http://ward:8470/", "http://ward:8470/status/"]
)
def test_every_way_to_write_an_address_means_the_same(url):
    assert base_url(url) == "http://ward:8470"


@pytest.mark.parametrize("url", ["", ":8470", "ward:port", "ward:99999", "file:///status", "[::1", "me@ward"])
def test_what_is_no_address_is_bad_input(url):
    with pytest.raises(BadInput, match="not a status address"):
        base_url(url)


async def test_a_proxy_in_the_environment_is_ignored(peer, monkeypatch):
    proxy, address = await canned(b"HTTP/1.0 502 Bad Gateway\r\n\r\n")
    monkeypatch.setenv("http_proxy", f"http://{address}")
    monkeypatch.setenv("no_proxy", "")
    async with proxy:
        assert await asyncio.to_thread(fetch_status, peer.url) == peer.status


async def test_a_redirect_is_not_followed(peer):
    server, address = await canned(f"HTTP/1.0 307 Moved\r\nLocation: {peer.url}/predict\r\n\r\n".encode())
    async with server:
        with pytest.raises(Failure, match="not the status address"):
            await labels_for(address, ["a"])
    assert peer.batches == []


@pytest.mark.parametrize(
    "answer", [b"hello\r\n", b"HTTP/1.0 200 OK\r\n\r\n<html>", b'HTTP/1.0 200 OK\r\n\r\n{"name": "x"}']
)
async def test_another_kind_of_server_is_named_as_such(answer):
    server, address = await canned(answer)
    async with server:
        with pytest.raises(Failure, match="not the status address of a fedp2p peer"):
            await asyncio.to_thread(fetch_status, address)


async def test_a_stopped_peer_is_unreachable(peer):
    await peer.stop()
    with pytest.raises(Failure, match=f"can't reach {peer.url}"):
        fetch_status(peer.url)


async def test_many_texts_come_back_in_order(peer):
    texts = [str(k) for k in range(limits.MAX_TEXTS + 1)]
    assert await labels_for(peer.url, texts) == texts


async def test_long_texts_stay_under_the_body_limit(peer):
    texts = ["\x01" * client.MAX_TEXT_CHARS] * 8 + ["a" * limits.MAX_BODY_BYTES]
    assert len(await labels_for(peer.url, texts)) == len(texts)


async def test_a_text_that_is_not_unicode_still_gets_an_answer(peer):
    (answer,) = await asyncio.to_thread(lambda: RemotePredictor(peer.url, None).predict(["caf\udce9"]))
    assert answer.label == "caf\N{REPLACEMENT CHARACTER}"


async def test_a_busy_peer_is_asked_again_and_a_refusal_is_passed_on(monkeypatch):
    monkeypatch.setattr(client, "BUSY_PAUSES_SECONDS", (0, 0))
    server, address = await canned(
        b'HTTP/1.0 429 Busy\r\n\r\n{"error": "busy"}', b'HTTP/1.0 503 No\r\n\r\n{"error": "no model yet"}'
    )
    async with server:
        with pytest.raises(Failure, match="answered: no model yet"):
            await labels_for(address, ["a"])


async def test_too_few_predictions_are_never_paired_with_the_wrong_texts():
    server, address = await canned(b'HTTP/1.0 200 OK\r\n\r\n[{"label": "a", "score": 1}]')
    async with server:
        with pytest.raises(Failure, match="1 predictions for 2 texts"):
            await labels_for(address, ["a", "b"])
