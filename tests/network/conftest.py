import asyncio
import logging
import socket
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import pytest

from fedp2p.network.client import HttpTransport
from fedp2p.network.server import PeerServer
from fedp2p.network.tls import tls_from
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import TaskSet
from fedp2p.protocol.messages import Envelope, Nudge
from fedp2p.protocol.records import Position
from tests.waiting import waiter

PATIENCE_S = 30


@dataclass
class Port:
    """A peer port that echoes letters, unless it was given a handler."""

    number: int
    closing: AsyncExitStack
    meter: Meter = field(default_factory=Meter)
    envelopes: list = field(default_factory=list)

    @property
    def address(self):
        return f"127.0.0.1:{self.number}"

    async def connect(self, data=b"", **options):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.number, **options)
        self.closing.callback(writer.close)
        writer.write(data)
        return reader, writer

    async def echo(self, envelope, host):
        self.envelopes.append((envelope, host))
        return envelope


@pytest.fixture
def envelope():
    return Envelope("a" * 64, "b" * 64, Position(), Nudge())


@pytest.fixture
async def closing(caplog):
    async with AsyncExitStack() as stack:
        yield stack
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


@pytest.fixture
async def serve(closing):
    def start(key=None, handler=None):
        sock = socket.create_server(("127.0.0.1", 0), backlog=512)
        port, tasks = Port(sock.getsockname()[1], closing), TaskSet()
        server = PeerServer(handler or port.echo, port.meter)
        tasks.start(server.serve(sock, tls_from(key).server if key else None))
        closing.push_async_callback(tasks.supervise)  # raises whatever ended the server
        closing.callback(tasks.finish)
        return port

    return start


@pytest.fixture
async def client(closing):
    def start(key=None, meter=None):
        transport = HttpTransport(tls_from(key).client if key else None, meter or Meter())
        closing.push_async_callback(transport.close)
        return transport

    return start


@pytest.fixture
def until():
    return waiter(PATIENCE_S, poll_s=0.005)
