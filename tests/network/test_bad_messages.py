from contextlib import closing
from itertools import islice
from typing import get_args

from msgspec import structs

from fedp2p.network import wire
from fedp2p.protocol.messages import Message
from fedp2p.protocol.records import Member, Offer, Position
from tests.harness.bad_messages import BadMessages, Target
from tests.harness.barrage import federation, final_hash, send_bad_messages, training_contributor

MESSAGES = 1000
EPOCHS = 7
PEER = Member(
    id="a" * 64,
    name="peer",
    boot=0,
    incarnation=0,
    has_data=True,
    offer=Offer("tag", 10, ("a", "b")),
)
TARGET = Target(PEER, structs.replace(PEER, id="b" * 64), {"mode": "aggregate", "seed": "0"}, Position())


def generated(seed):
    return list(islice(BadMessages(seed, TARGET), 3 * MESSAGES))


def test_a_seed_gives_the_same_messages_of_every_type():
    messages = generated(0)
    assert messages == generated(0) != generated(1)
    types = {type(wire.decode(data).message) for kind, data in messages if kind == "stranger"}
    assert types == set(get_args(Message))


def discarded_rounds(peers):
    """Each moves the members on to other rows, so it explains a hash that differs."""
    return [
        line for peer in peers for line in peer.log_path.read_text().splitlines() if "thrown away" in line
    ]


def test_bad_messages_are_counted_and_leave_the_final_model_as_it_would_be(tmp_path):
    with federation(tmp_path / "calm", EPOCHS) as peers:
        undisturbed = final_hash(peers)
    assert discarded_rounds(peers) == []
    with federation(tmp_path / "barrage", EPOCHS) as peers:
        target = training_contributor(peers)
        with closing(send_bad_messages(target, seed=0)) as sending:
            next(sending)
            before = target.status()
            assert sum(1 for _ in islice(sending, MESSAGES)) == MESSAGES
        assert before.state == "training"
        assert target.status().traffic.refused_messages - before.traffic.refused_messages >= MESSAGES
        assert (final_hash(peers), discarded_rounds(peers)) == (undisturbed, [])
        assert {one.name for one in target.status().members} <= {"peer1", "peer2", "sender"}
    log = target.log_path.read_text()
    assert "Traceback" not in log
    assert "\x1b" not in log
    assert [peer.process.returncode for peer in peers] == [0, 0]
