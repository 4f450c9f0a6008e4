"""What a peer is handed: real ones in the daemon, seeded and faulty ones in the simulator."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import Protocol, TypeVar

from fedp2p.privacy.disclosure import Journal
from fedp2p.protocol.events import Observer
from fedp2p.protocol.messages import Envelope
from fedp2p.protocol.records import Member

T = TypeVar("T")
Handler = Callable[[Envelope], Awaitable[Envelope]]


class Unreachable(Exception):
    """No answer came. The request may have been carried out all the same."""


class Gone(Unreachable):
    """The host answered, and the peer is not there."""


class Invalid(Exception):
    """The other side broke the protocol."""


class Transport(Protocol):
    """It finds its own paths, and proves who sent each envelope."""

    async def call(self, member_id: str, envelope: Envelope, timeout_s: float) -> Envelope:
        """Raises `Unreachable`. Time in which a long message moves is not counted."""

    def heard_at(self, member_id: str) -> float:
        """When any of its bytes last came."""

    def seek(self, member_id: str) -> None:
        """It is silent, so look for another path to it."""


class Offload(Protocol):
    def __call__(self, work: Callable[[], T], /) -> Awaitable[T]:
        """Run array work without holding up heartbeats."""


@dataclass(frozen=True)
class Environment:
    transport: Transport
    journal: Journal
    offload: Offload
    random: Random  # for partners and probes
    secure_random: Random  # for privacy noise
    is_closed: Callable[[], bool] = lambda: True  # whether nobody can join unasked
    sign: Callable[[bytes], bytes] = lambda _: b""  # as this member
    verify: Callable[[Member], bool] = lambda _: True  # that an admitted member has signed its record
    observer: Observer = lambda _: None
