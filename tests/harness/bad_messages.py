"""Seeded messages from a member, which a peer in aggregate mode must refuse and count."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

import msgpack
from msgspec import structs

from fedp2p.network import wire
from fedp2p.protocol import messages as m
from fedp2p.protocol.records import (
    Announcement,
    Blob,
    Member,
    Outcome,
    Participants,
    Position,
    Rumour,
    Seat,
)

WRONG_VALUES = [
    *[None, True, -1, 2**63, 2**64 - 1, math.nan, math.inf, -math.inf, 1e308],
    *["", "\x1b[2J\n", "x" * 5000, b"\xff", [], [[]] * 1025, {}, {"type": "Nudge"}, msgpack.ExtType(1, b"x")],
]
HUGE_COUNTS = [
    b"\xdd\xff\xff\xff\xff",
    b"\xdf\xff\xff\xff\xff",
    b"\xdb\xff\xff\xff\xff",
    b"\xc6\x7f\xff\xff\xff",
]
VERSIONED = bytes([0x92, wire.PROTOCOL_VERSION])
NESTINGS = [b"\x91", b"\x81\xa1a", b"\xdc\x04\x00"]


@dataclass(frozen=True)
class Target:
    """What a member learns from a peer by greeting it."""

    peer: Member
    partner: Member  # the sender, which is a live member
    plan: dict[str, str]
    position: Position  # one that the peer has already passed


class BadMessages:
    def __init__(self, seed: int, target: Target) -> None:
        self._random = Random(seed)
        self._target = target

    def __iter__(self) -> Iterator[tuple[str, bytes]]:
        """Each message with its kind, without end."""
        makers = [getattr(self, f"_{kind}") for kind in KINDS]
        while True:
            for kind, make in zip(KINDS, makers, strict=True):
                yield kind, make()

    def _noise(self) -> bytes:
        return self._random.randbytes(self._random.choice([1, 10, 1000, 50_000]))

    def _truncated(self) -> bytes:
        data = wire.encode(self._from_stranger(self._any_message()))
        return data[: self._random.randrange(1, len(data))]

    def _mutated(self) -> bytes:
        data = bytearray(
            wire.encode(self._from_stranger(self._random.choice(self._messages_without_member())))
        )
        for _ in range(self._random.randint(1, 4)):
            at = self._random.randrange(len(data))
            data[at : at + self._random.randint(0, 2)] = self._random.randbytes(self._random.randint(0, 2))
        return bytes(data)

    def _wrong_type(self) -> bytes:
        tree = msgpack.unpackb(wire.encode(self._from_stranger(self._any_message())))
        parent, key = self._random.choice(list(_slots(tree)))
        parent[key] = self._random.choice(WRONG_VALUES)
        return msgpack.packb(tree)

    def _huge_count(self) -> bytes:
        return VERSIONED + self._random.choice(HUGE_COUNTS) + self._random.randbytes(50)

    def _nested(self) -> bytes:
        return VERSIONED + self._random.choice(NESTINGS) * self._random.choice([30, 1000, 5000]) + b"\xc0"

    def _other_version(self) -> bytes:
        return msgpack.packb([wire.PROTOCOL_VERSION + self._random.randint(1, 1000), None])

    def _stranger(self) -> bytes:
        return wire.encode(self._from_stranger(self._any_message()))

    def _other_plan(self) -> bytes:
        return wire.encode(self._from_partner(structs.replace(self._hello(), member=self._target.partner)))

    def _forged_announcement(self) -> bytes:
        """Each has one flaw; without it, the peer would start work."""
        peer, partner = self._target.peer, self._target.partner
        seat = Seat(peer.id, peer.boot, peer.shard_id, peer.rows, 1, 1)
        flaw: dict[str, Any] = self._random.choice(
            [
                {"aggregator": self._id()},
                {"roster": (seat, seat)},
                {"roster": (structs.replace(seat, id=self._id()),)},
                {"roster": (structs.replace(seat, turn=0),)},
                {"roster": (structs.replace(seat, turn=2**62),)},
                {"roster": (structs.replace(seat, boot=peer.boot + 1),)},
                {"parent": Position()},
                {"parent": Position(self._target.position.run), "attempt": 1},
            ]
        )
        sound = Announcement(partner.id, Position(2**62), 2**62, "step", (seat,))
        return wire.encode(self._from_partner(m.Contribute(structs.replace(sound, **flaw))))

    def _forged_request(self) -> bytes:
        """Answers that nobody asked for, gossip's requests, and fetches of bytes that are not kept."""
        unasked = [
            message
            for message in self._messages_without_member()
            if type(message) not in (m.Nudge, m.CatchUp)
        ]
        return wire.encode(self._from_partner(self._random.choice([*unasked, self._ping()])))

    def _forged_shape(self) -> bytes:
        fields: list[tuple[m.Message, str]] = [
            (m.CatchUp(), "whole"),
            (m.Fetch("state 0 1", 0), "offset"),
            (m.Prepare(1), "rows"),
        ]
        message, field = self._random.choice(fields)
        wrong: object = self._random.choice([math.nan, math.inf, -1, "1", [], None])
        return wire.encode(self._from_partner(structs.replace(message, **{field: wrong})))

    def _from_stranger(self, message: m.Message) -> m.Envelope:
        sender = message.member.id if isinstance(message, m.Hello | m.Ping) else self._id()
        return m.Envelope(sender, self._target.peer.id, Position(self._number(), self._number()), message)

    def _from_partner(self, message: m.Message) -> m.Envelope:
        return m.Envelope(self._target.partner.id, self._target.peer.id, self._target.position, message)

    def _any_message(self) -> m.Message:
        return self._random.choice([self._hello(), self._ping(), *self._messages_without_member()])

    def _hello(self) -> m.Hello:
        # Two fields differ, so that no single mutation makes the plans equal.
        fields = self._random.sample(sorted(self._target.plan), 2)
        return m.Hello(self._member(), self._target.plan | dict.fromkeys(fields, self._id()))

    def _ping(self) -> m.Ping:
        return m.Ping(self._member(), self._number(), (Rumour(self._member()),))

    def _member(self) -> Member:
        return Member(
            id=self._id(),
            name="stranger\n\x1b[2J",
            boot=0,
            incarnation=self._number(),
            has_data=True,
        )

    def _messages_without_member(self) -> list[m.Message]:
        number, stranger = self._number(), self._id()
        blob = Blob("key", number, b"first")
        outcome = Outcome(
            parent=Position(),
            link="sum",
            aggregator=stranger,
            participants=Participants(1, ()),
            contributors=1,
        )
        commit = m.Commit(outcome, blob, "hash")
        announcement = Announcement(stranger, Position(), number, "solve", (Seat(stranger, 0, "", 1, 1, 1),))
        return [
            m.Nudge(),
            m.SchemaReply(("a", "b")),
            m.AskSchema("digest"),
            m.CatchUp(whole=True),
            m.Fetch("../identity.json", number),
            m.Prepare(1),
            m.Contribute(announcement, commit),
            m.Gather(announcement, ((stranger,),), 1.0, commit=commit),
            commit,
            m.Snapshot(blob),
            m.Chunk(b"data"),
            m.Working(number),
            m.Term(blob),
            m.Gathered(blob, {stranger: 0.0}),
            m.Prepared(number),
            m.Refused("stale", "no"),
        ]

    def _id(self) -> str:
        return self._random.randbytes(32).hex()

    def _number(self) -> int:
        return self._random.choice([0, 1, 2**31, 2**62])


KINDS = (
    *("noise", "truncated", "mutated", "wrong_type", "huge_count", "nested", "other_version"),
    *("stranger", "other_plan"),
    *("forged_announcement", "forged_request", "forged_shape"),
)


def _slots(tree: Any) -> Iterator[tuple[Any, Any]]:
    """Every place that holds a value."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], list | dict):
            yield from _slots(tree[key])
