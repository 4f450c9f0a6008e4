"""Two real peers that train, and bad messages for one of them."""

import http.client
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.experiment.local_peer import LocalPeer
from fedp2p.network import limits, wire
from fedp2p.protocol.messages import Envelope, Hello
from fedp2p.protocol.records import Member, Position
from fedp2p.status.report import Status
from tests.harness.bad_messages import BadMessages, Target
from tests.harness.federation import TINY_MODEL

PATIENCE_S = 600
BURST = 50
MESSAGES_PER_S = 0.75 * limits.MAX_REQUESTS_PER_S  # the members call from this host too, and share its rate


@contextmanager
def federation(folder: Path, epochs: int) -> Iterator[list[LocalPeer]]:
    shards = partition(read_dataset([SAMPLE_TRAIN], Reading(None, None, {}, None)), Split(2), 0)
    flags = [f"--model={TINY_MODEL}", f"--epochs={epochs}", "--threads=1", "--device=cpu", "--max-length=16"]
    peers: list[LocalPeer] = []
    with ExitStack() as stopping:
        for number, shard in enumerate(write_shards(shards, folder, inputs=[]), 1):
            joins = [f"--join={peer.address}" for peer in peers]
            peers.append(LocalPeer(folder / f"peer{number}", [f"--data={shard}", *flags, *joins]))
            stopping.callback(peers[-1].stop)
        yield peers


def status_when(peer: LocalPeer, condition: Callable[[Status], object]) -> Status:
    deadline = time.monotonic() + PATIENCE_S
    while not condition(status := peer.status()):
        assert time.monotonic() < deadline, status.detail
        time.sleep(0.1)
    return status


def final_hash(peers: list[LocalPeer]) -> str | None:
    (only,) = {status_when(peer, lambda status: status.state == "done").model_hash for peer in peers}
    return only


def training_contributor(peers: list[LocalPeer]) -> LocalPeer:
    """The one that does not aggregate, since forged announcements mean most to it."""
    aggregator = status_when(peers[0], lambda status: status.round >= 2).aggregator
    contributor = next(peer for peer in peers if peer.state_dir.name != aggregator)
    # Each peer has its own view, and a contributor's trails the aggregator's by up to a heartbeat.
    status_when(contributor, lambda status: status.round >= 2 and status.state != "waiting")
    return contributor


def send_bad_messages(peer: LocalPeer, seed: int) -> Iterator[None]:
    """Sends one each time that it is advanced."""
    with socket.socket() as held, closing(http.client.HTTPConnection(peer.address, timeout=60)) as connection:
        held.bind(("127.0.0.1", 0))  # nothing listens on it, and nobody else can
        port, due_at = held.getsockname()[1], 0.0
        for count, (_, data) in enumerate(BadMessages(seed, _scout(connection, port), port)):
            if count % BURST == 0:
                time.sleep(max(0, due_at - time.monotonic()))
                due_at = time.monotonic() + BURST / MESSAGES_PER_S
            _post(connection, data)
            yield


def _scout(connection: http.client.HTTPConnection, held_port: int) -> Target:
    me = Member(
        id="5" * 64,
        name="scout",
        addresses=(f"127.0.0.1:{held_port}",),
        boot=0,
        incarnation=0,
        has_data=False,
    )

    def greet(plan: dict[str, str]) -> tuple[Hello, Position]:
        reply = wire.decode(
            _post(connection, wire.encode(Envelope(me.id, None, Position(), Hello(me, plan, ""))))
        )
        assert isinstance(reply.message, Hello)
        return reply.message, reply.position

    hello, position = greet(greet({})[0].plan)
    return Target(hello.member, hello.others[0], hello.plan, position)


def _post(connection: http.client.HTTPConnection, data: bytes) -> bytes:
    connection.request("POST", wire.PATH, data, {"Content-Type": wire.CONTENT_TYPE})
    response = connection.getresponse()
    assert response.status in (200, 400), response.status
    return response.read()
