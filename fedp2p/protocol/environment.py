"""What a peer is handed: real ones in the daemon, seeded and faulty ones in the simulator."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from random import Random
from typing import Protocol, TypeVar

from fedp2p.privacy.disclosure import Journal
from fedp2p.protocol.events import Observer
from fedp2p.protocol.messages import Envelope

T = TypeVar("T")
Handler = Callable[[Envelope, str | None], Awaitable[Envelope]]  # also given the host that it came from


class Unreachable(Exception):
    """No answer came. The request may have been carried out all the same."""


class Gone(Unreachable):
    """The host answered, and the peer is not there."""


class Incompatible(Unreachable):
    """Something answered that can't be a member: another protocol version, or another key."""


class Invalid(Exception):
    """The other side broke the protocol."""


class CopiedIdentity(Exception):
    """Two processes run from copies of one state folder, and this one must change its id."""


class Transport(Protocol):
    async def call(self, address: str, envelope: Envelope, timeout_s: float) -> Envelope:
        """Raises `Unreachable`."""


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
    closed: bool = False  # whether the transport needs a key
    certified: bool = False  # whether it proves who sent each envelope, and finds its own paths
    observer: Observer = lambda _: None
