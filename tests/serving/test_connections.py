"""Idle and slow callers, on a status port and on the port of `fedp2p serve`."""

import asyncio
import json
import logging
import re
import resource
import socket
import threading
from contextlib import AsyncExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from fedp2p.answers import Predictions
from fedp2p.network import limits
from fedp2p.network.connections import Connection
from fedp2p.network.mesh.pipes import wrapper_context
from fedp2p.serving.server import serving
from fedp2p.status.limits import SMALL_BODY_BYTES
from fedp2p.status.server import serve_status
from fedp2p.status.usage import UsageMeter
from tests.status.made_up import bare
from tests.waiting import waiter

PATIENCE_S = 30
OPEN_FILES, CAPACITY = 32, 8
HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
PREDICT = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
both_ports = pytest.mark.parametrize("kind", ["status", "serve"])


def predict(text="a"):
    body = json.dumps({"texts": [text]}).encode()
    return PREDICT + b"Content-Length: %d\r\n\r\n" % len(body) + body


async def status(reader):
    """Of the next answer. None if the other side hung up."""
    try:
        async with asyncio.timeout(PATIENCE_S):
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            return int(head.split()[1])
    except (asyncio.IncompleteReadError, ConnectionError):
        return None


until = waiter(PATIENCE_S, poll_s=0.005)


@pytest.fixture
def few_files(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (OPEN_FILES, OPEN_FILES))
    monkeypatch.setattr(resource, "setrlimit", lambda *_: None)
    monkeypatch.setattr(limits, "FIRST_REQUEST_TIMEOUT_S", 600)
    monkeypatch.setattr(limits, "IDLE_TIMEOUT_S", 600)


@pytest.fixture
async def start(caplog):
    """Opens a port, whose model answers only while `free` is set. Nothing may be logged."""
    free, asked = threading.Event(), threading.Event()

    def score(texts):
        asked.set()
        free.wait()
        return Predictions("1", ("yes",), np.ones((len(texts), 1)))

    async def served():
        return predictor

    predictor = SimpleNamespace(scores=score)

    async def open_port(kind, tls=None):
        sock, site = (
            socket.create_server(("127.0.0.1", 0)),
            await closing.enter_async_context(AsyncExitStack()),
        )
        address = sock.getsockname()
        if kind == "serve":
            await site.enter_async_context(serving(sock, served, token=None, host_names=[], tls=tls))
        else:
            runner = await serve_status(
                sock,
                bare,
                lambda texts: asyncio.to_thread(score, texts),
                UsageMeter(),
                remote_predict=lambda: True,
                host_names=[],
            )
            site.push_async_callback(runner.cleanup)
        closing.callback(free.set)

        async def connect(data=b""):
            reader, writer = await asyncio.open_connection(*address)
            reader.writer = writer
            closing.callback(reader.writer.close)
            reader.writer.write(data)
            return reader

        return SimpleNamespace(connect=connect, free=free, asked=asked, close=site.aclose, sock=sock)

    free.set()
    async with AsyncExitStack() as closing:
        yield open_port
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.WARNING]


@both_ports
async def test_idle_connections_give_way_and_a_real_caller_is_answered(start, few_files, kind):
    port = await start(kind)
    kept = await port.connect(predict())
    assert await status(kept) == 200
    flood = [await port.connect() for _ in range(40)]
    await until(lambda: sum(one.at_eof() for one in flood) == 40 - CAPACITY + 1)
    kept.writer.write(predict())
    assert await status(kept) == await status(await port.connect(predict())) == 200


@both_ports
async def test_newcomers_do_not_push_each_other_out_of_a_port_full_of_kept_connections(
    start, few_files, kind
):
    port, kept = await start(kind), []
    for _ in range(CAPACITY):
        kept.append(await port.connect(HEALTH))
        assert await status(kept[-1]) == 200
    first, second = await port.connect(), await port.connect(predict())
    assert await status(second) == 200
    first.writer.write(predict())
    assert await status(first) == 200
    await until(lambda: kept[0].at_eof() and kept[1].at_eof())


@both_ports
@pytest.mark.parametrize("sent", [b"", PREDICT, HEALTH, predict()], ids=["nothing", "half", "get", "post"])
async def test_an_idle_connection_is_closed(start, monkeypatch, kind, sent):
    is_whole = sent not in (b"", PREDICT)
    monkeypatch.setattr(limits, "IDLE_TIMEOUT_S" if is_whole else "FIRST_REQUEST_TIMEOUT_S", 0.05)
    caller = await (await start(kind)).connect(sent)
    async with asyncio.timeout(PATIENCE_S):
        await caller.read()


@both_ports
async def test_a_caller_that_waits_for_the_model_outlasts_later_ones(start, few_files, kind):
    port = await start(kind)
    port.free.clear()
    waiting = await port.connect(predict())
    await until(port.asked.is_set)
    later = [await port.connect(HEALTH) for _ in range(3 * CAPACITY)]
    assert await status(later[-1]) == 200
    port.free.set()
    assert await status(waiting) == 200


async def test_a_caller_that_waits_for_the_model_is_not_idle(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_TIMEOUT_S", 0)
    waiting, idle = Connection("a"), Connection("b")
    waiting.note_request()
    with waiting.owed_an_answer():
        idle.note_request()
        await idle.ended.wait()
        assert not waiting.ended.is_set()
    await until(waiting.ended.is_set)


@both_ports
async def test_a_full_queue_leaves_connections_for_saying_so(start, few_files, kind):
    port = await start(kind)
    port.free.clear()
    answers = [asyncio.create_task(status(await port.connect(predict()))) for _ in range(CAPACITY - 1)]
    await until(lambda: sum(one.done() for one in answers) == CAPACITY // 2 - 1)
    assert await status(await port.connect(HEALTH)) == 200
    port.free.set()
    assert sorted(await asyncio.gather(*answers)) == [200] * (CAPACITY // 2) + [429] * (CAPACITY // 2 - 1)


@both_ports
@pytest.mark.parametrize("length", [b"Transfer-Encoding: chunked", b"Content-Length: 4194304"])
async def test_slow_bodies_take_no_place_from_others(start, monkeypatch, kind, length):
    monkeypatch.setattr("fedp2p.status.limits.MAX_QUEUED_REQUESTS", 8)
    port = await start(kind)
    for _ in range(64):
        slow = await port.connect(PREDICT + length + b"\r\nExpect: 100-continue\r\n\r\n")
        assert b" 100 " in await slow.readline()
    assert await status(await port.connect(predict("a" * 2 * SMALL_BODY_BYTES))) == 200


@both_ports
async def test_bytes_that_have_arrived_are_limited_but_never_stop_a_small_request(start, monkeypatch, kind):
    monkeypatch.setattr("fedp2p.status.limits.MAX_HELD_BYTES", 3 * SMALL_BODY_BYTES)
    port, large = await start(kind), predict("a" * 2 * SMALL_BODY_BYTES)
    port.free.clear()
    first = await port.connect(large)
    await until(port.asked.is_set)
    assert await status(await port.connect(large)) == 429
    small = await port.connect(predict())
    port.free.set()
    assert await status(first) == await status(small) == await status(await port.connect(large)) == 200


async def test_serve_closes_its_port_first_and_then_answers_those_who_wait(start):
    port = await start("serve")
    port.free.clear()
    waiting = await port.connect(predict())
    await until(port.asked.is_set)
    stopping = asyncio.create_task(port.close())
    await until(lambda: port.sock.fileno() < 0)
    port.free.set()
    assert await status(waiting) == 200
    await stopping


async def test_a_port_with_tls_answers_nothing_in_the_clear_and_drops_a_slow_handshake(start, monkeypatch):
    port = await start("serve", wrapper_context())
    assert await status(await port.connect(predict())) is None and not port.asked.is_set()
    monkeypatch.setattr(limits, "FIRST_REQUEST_TIMEOUT_S", 0.05)
    assert await status(await port.connect(b"\x16\x03\x01\x02\x00")) is None
