"""Two real peers that train, and bad messages for one of them."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec import structs

from fedp2p.daemon.membership.member import MeshMember
from fedp2p.data.dataset import SAMPLE_TRAIN
from fedp2p.data.partition import Split, partition, write_shards
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.experiment.local_peer import LocalPeer
from fedp2p.network.admission.certificates import Signer
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.admission.ways import Ways
from fedp2p.network.mesh.dialling import Dialler
from fedp2p.network.mesh.frames import JoinRequest
from fedp2p.network.mesh.terms import fields_of
from fedp2p.network.wire import Meter
from fedp2p.protocol.messages import Envelope, Hello, Ping, Refused
from fedp2p.protocol.records import Member, Position
from fedp2p.status.report import Status
from fedp2p.storage.key import home_key
from tests.harness.bad_messages import BadMessages, Target
from tests.harness.federation import TINY_MODEL

PATIENCE_S = 600


@contextmanager
def federation(folder: Path, epochs: int) -> Iterator[list[LocalPeer]]:
    shards = partition(read_dataset([SAMPLE_TRAIN], Reading(None, None, {}, None)), Split(2), 0)
    flags = [f"--model={TINY_MODEL}", f"--epochs={epochs}", "--threads=1", "--device=cpu", "--max-length=16"]
    flags.append("--start=zero")  # a solved head has secret noise, so its hash never repeats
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
    """Joins as a member with no data, and then sends one each time that it is advanced."""
    with asyncio.Runner() as runner:
        member, target = runner.run(_join(peer.address))
        for _, data in BadMessages(seed, target):
            runner.run(member.links.best(target.peer.id).call(data))
            yield


async def _join(address: str) -> tuple[MeshMember, Target]:
    signer, ways = (
        Signer.founder("sender", os.urandom(32).hex(), Ed25519PrivateKey.generate()),
        Ways(home_key()),
    )
    own = signer.certificate
    _, terms = await Dialler().visit(
        address,
        "",
        signer.key,
        lambda host: JoinRequest(proofs=ways.proofs(own.public_key, host, True)),
    )
    register = Register(own.fingerprint, [SignedRecord(own.der)], invite_only=False)
    member = MeshMember(
        signer,
        register,
        ways,
        Dialler().dial,
        Meter(),
        terms=lambda: terms,
        weigh=lambda *_: "",
        answer_visitor=None,
    )
    me = Member(id=own.member_id, name=own.name, boot=0, incarnation=0, has_data=False)
    me = structs.replace(me, signature=signer.key.sign(me.signed_part))

    async def answer(envelope: Envelope) -> Envelope:
        reply = Ping(me, 0, ()) if isinstance(envelope.message, Ping) else Refused("unable")
        return Envelope(me.id, envelope.sender, Position(), reply)

    member.handler, member.finding = answer, asyncio.create_task(member.pathfinder.run())
    member.pathfinder.introduce(address)
    await member.links.changed.until(lambda: member.links.all)
    peer_id, plan = member.links.all[0].member_id, fields_of(terms)
    reply = await member.transport.call(
        peer_id, Envelope(me.id, peer_id, Position(), Hello(me, plan)), PATIENCE_S
    )
    return member, Target(reply.message.member, me, plan, reply.position)
