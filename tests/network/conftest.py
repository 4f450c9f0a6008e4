import asyncio
import logging
import os
import socket
from contextlib import AsyncExitStack
from functools import partial
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from fedp2p.daemon.membership.member import MeshMember
from fedp2p.network.admission.certificates import Signer
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.admission.ways import Ways
from fedp2p.network.mesh.dialling import Dialler
from fedp2p.network.mesh.frames import Rejection, Terms
from fedp2p.network.mesh.port import PeerPort
from fedp2p.network.wire import Meter
from fedp2p.protocol.concurrency import TaskSet
from fedp2p.protocol.messages import Envelope, Nudge
from fedp2p.protocol.records import Position
from tests.waiting import waiter

PATIENCE_S = 30
KEYED = Ways(key=bytes(32))


class Echo(MeshMember):
    """A mesh on a real port, with no node behind it."""

    def __init__(self, closing, name="peer", ways=KEYED, invite_only=False):
        sock, self.closing, self.meter = socket.create_server(("127.0.0.1", 0), backlog=512), closing, Meter()
        self.number, self.id = sock.getsockname()[1], os.urandom(32).hex()
        self.address, self.envelopes = f"127.0.0.1:{self.number}", []
        signer = Signer.founder(name, self.id, Ed25519PrivateKey.generate())
        super().__init__(
            signer,
            Register(signer.certificate.fingerprint, [SignedRecord(signer.certificate.der)], invite_only),
            ways,
            Dialler().dial,
            self.meter,
            terms=lambda: Terms(name, {"prompt": "a secret prompt"}, "", "", 2),
            weigh=lambda *_: "",
            answer_visitor=lambda *_: asyncio.sleep(0, Rejection("unknown")),
        )
        tasks = TaskSet()
        tasks.start(PeerPort(self.mesh, self.meter).serve(sock))
        tasks.start(self.pathfinder.run())
        closing.push_async_callback(tasks.supervise)  # raises whatever ended them
        closing.callback(tasks.finish)

    async def handler(self, envelope):
        self.envelopes.append(envelope)
        return Envelope(self.id, envelope.sender, Position(), envelope.message)

    async def meet(self, other, address=None):
        self.pathfinder.introduce(address or other.address)
        await waiter(PATIENCE_S, poll_s=0.005)(
            lambda: self.links.best(other.id) and other.links.best(self.id)
        )

    async def ask(self, other, message=None):
        envelope = Envelope(self.id, other.id, Position(), message or Nudge())
        return (await self.transport.call(other.id, envelope, PATIENCE_S)).message

    async def connect(self, data=b""):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.number)
        self.closing.callback(writer.close)
        writer.write(data)
        return SimpleNamespace(reader=reader, writer=writer, status=partial(_status, reader))


async def _status(reader):
    """None if the other side hung up."""
    try:
        return int((await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), PATIENCE_S)).split()[1])
    except (asyncio.IncompleteReadError, ConnectionError):
        return None


@pytest.fixture
def envelope():
    return Envelope("a" * 64, "b" * 64, Position(), Nudge())


@pytest.fixture
async def closing(caplog):
    async with AsyncExitStack() as stack:
        yield stack
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]


@pytest.fixture
async def peer(closing):
    return partial(Echo, closing)


@pytest.fixture
async def server(closing):
    """The address of a server that runs this coroutine for each caller."""

    async def start(attend, **options):
        async def closing_after(reader, writer):
            closing.callback(writer.close)
            await attend(reader, writer)

        listening = await asyncio.start_server(closing_after, "127.0.0.1", 0, **options)
        closing.callback(listening.close)
        return f"127.0.0.1:{listening.sockets[0].getsockname()[1]}"

    return start


@pytest.fixture
def until():
    return waiter(PATIENCE_S, poll_s=0.005)
