import math
import tracemalloc

import msgpack
import pytest
from msgspec import structs

from fedp2p.config.limits import CHUNK_BYTES, MAX_MEMBERS, MAX_MESSAGE_BYTES
from fedp2p.config.plan import MAX_LABEL_CHARS, MAX_LABELS, Plan, shared_fields
from fedp2p.network import wire
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.messages import Chunk, Commit, Contribute, Gather, Hello, SchemaReply
from fedp2p.protocol.records import (
    MAX_CARRIED_SCHEMA_BYTES,
    Announcement,
    Blob,
    Lineage,
    Member,
    Offer,
    Opening,
    Origin,
    Outcome,
    Participant,
    Participants,
    Position,
    Seat,
    VersionRequest,
)

ID = "c" * 64
POSITION = [0, 0, ""]
TERM = {"type": "Term", "blob": ["p", 1, b""], "compute_s": 0.5}


def packed(body, sender=ID, position=POSITION):
    return msgpack.packb([wire.PROTOCOL_VERSION, [sender, ID, position, body]])


def largest_bodies():
    labels = tuple(chr(0x20000 + k) * MAX_LABEL_CHARS for k in range(MAX_LABELS))
    offer = Offer("t" * 16, 10**6, ("a",) * (MAX_CARRIED_SCHEMA_BYTES // 2))
    member = Member(
        id=ID,
        name="n" * 80,
        signature=bytes(64),
        boot=1,
        incarnation=1,
        has_data=True,
        offer=offer,
        origin=Origin("o" * 32),
        request=VersionRequest("r" * 32, without=(ID,)),
    )
    tags = ("t" * 16,) * MAX_MEMBERS
    outcome = Outcome(
        parent=Position(),
        link="sum",
        aggregator=ID,
        participants=Participants(
            1, tags, newcomers=(Participant(ID, "n" * 80, "t" * 16, 10**6),) * MAX_MEMBERS
        ),
        tried_by=tags,
        opening=Opening(
            labels, {f"{number:064x}": VersionRequest("r" * 32) for number in range(MAX_MEMBERS)}
        ),
    )
    announcement = Announcement(
        ID, Position(), 1, "step", (Seat(ID, 1, "t" * 16, 10**6, 64, 64, 0, 0.5),) * MAX_MEMBERS
    )
    return [
        Hello(
            member,
            shared_fields(Plan(labels=labels), "model"),
            Lineage(Origin("o" * 32), labels, tags),
            others=(member,) * MAX_MEMBERS,
        ),
        SchemaReply(labels),
        Contribute(announcement, Commit(outcome, Blob("key", 500 * 2**20, bytes(CHUNK_BYTES)), "hash")),
        Chunk(bytes(CHUNK_BYTES)),
        Gather(
            announcement,
            ((ID,) * 4,) * (MAX_MEMBERS // 4),
            8.0,
            1.0,
            Commit(outcome, Blob("key", 1, bytes(CHUNK_BYTES)), ""),
        ),
    ]


@pytest.mark.parametrize("body", largest_bodies(), ids=lambda body: type(body).__name__)
def test_the_largest_real_messages_fit_and_come_back_equal(envelope, body):
    envelope = structs.replace(envelope, message=body)
    data = wire.encode(envelope)
    assert len(data) <= MAX_MESSAGE_BYTES
    assert wire.decode(data) == envelope


def test_every_truncation_and_any_trailing_byte_is_refused():
    data = packed(TERM)
    assert wire.decode(data).message.compute_s == 0.5
    for broken in [*(data[:length] for length in range(len(data))), data + b"\0"]:
        with pytest.raises(Invalid):
            wire.decode(broken)


MALFORMED = {
    "no letter": wire.encode(None),
    "unknown type": packed({"type": "Unpickle"}),
    "id with a line break": packed(TERM, sender=ID + "\n"),
    "negative height": packed(TERM, position=[0, -1, ""]),
    "NaN": packed(TERM | {"compute_s": math.nan}),
    "infinity": packed(TERM | {"compute_s": math.inf}),
    "huge number": packed(TERM | {"blob": ["p", 2**64 - 1, b""]}),
    "no rows": packed({"type": "Prepare", "rows": 0}),
    "text for bytes": packed(TERM | {"blob": ["p", 1, "AAAA"]}),
    "extension": packed(TERM | {"compute_s": msgpack.ExtType(1, b"x")}),
    "integer key": packed(TERM | {1: 1}),
    "not UTF-8": packed(TERM).replace(b"\xa1p", b"\xa1\xff"),
    "deep lists": b"\x92\x02" + b"\x91" * 10**6,
    "deep maps": b"\x92\x02" + b"\x81\xa1a" * 10**6,
    "deep wide lists": b"\xdc\x04\x00" * 1000,
    "four billion items": b"\xdd\xff\xff\xff\xff",
    "four gigabytes": b"\xc6\xff\xff\xff\xff",
    "a million lists": packed(TERM | {"extra": [[[]] * 1000] * 1000}),
    "a million values": packed(TERM | {"extra": [[0] * 1000] * 1000}),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_message_is_refused_in_little_memory(name):
    tracemalloc.start()
    try:
        with pytest.raises(Invalid, match="not a fedp2p message"):
            wire.decode(MALFORMED[name])
        assert tracemalloc.get_traced_memory()[1] < 2**16 + 10 * len(MALFORMED[name])
    finally:
        tracemalloc.stop()


def test_an_envelope_of_another_version_is_refused(envelope):
    with pytest.raises(Invalid):
        wire.decode(msgpack.packb([99, msgpack.unpackb(wire.encode(envelope))[1]]))
