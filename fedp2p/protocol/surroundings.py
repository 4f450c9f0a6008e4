"""What a peer is handed: real ones in the daemon, seeded and faulty ones in the simulator."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Protocol, TypeVar

from fedp2p.privacy.disclosure import Disclosure
from fedp2p.protocol.messages import Letter

T = TypeVar("T")


class Unreachable(Exception):
    """No answer came. The request may have been carried out all the same."""


class Gone(Unreachable):
    """The host answered, and the peer is not there."""


class Incompatible(Unreachable):
    """Something answered that can't be a member: another protocol version, or another key."""


class Invalid(Exception):
    """The other side broke the protocol."""


class Transport(Protocol):
    async def call(self, address: str, letter: Letter, timeout_s: float) -> Letter:
        """Raises `Unreachable`."""


class Journal(Protocol):
    """What must be on disk before a term leaves. A failed write raises `Failure`."""

    @property
    def disclosure(self) -> Disclosure: ...

    def record(self, disclosure: Disclosure) -> None: ...

    def claim(self, inputs: Sequence[str], roster: str) -> bool:
        """Record that these are about to be summed whole. False if another roster has had one."""

    def check_writable(self) -> None: ...

    def released_count(self, tag: str) -> int | None:
        """The noisy row count that was given for these rows."""

    def release_count(self, tag: str, count: int) -> None: ...

    def spent(self, account: str) -> float:
        """The privacy cost recorded so far, as the sum of 1/noise² over all releases."""

    def spend(self, account: str, cost: float) -> None: ...


class Offload(Protocol):
    def __call__(self, work: Callable[[], T], /) -> Awaitable[T]:
        """Run array work without holding up heartbeats."""


@dataclass(frozen=True)
class Surroundings:
    transport: Transport
    journal: Journal
    offload: Offload
    random: Random  # for partners and probes
    secure_random: Random  # for privacy noise
    closed: bool = False  # whether the transport needs a key
