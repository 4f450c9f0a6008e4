"""The callers' connections: how many there may be, and which gives way to a new one."""

import asyncio
import contextlib
import math
import resource
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from fedp2p.network import limits


@dataclass(eq=False)
class Connection:
    host: str
    requested_at: float = -math.inf
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    timer: asyncio.TimerHandle | None = None
    transport: asyncio.Transport | None = None  # while HTTP is spoken on it
    is_owed: bool = False  # an answer, so the wait is not the caller's doing

    @property
    def has_requested(self) -> bool:
        return self.requested_at > -math.inf

    def note_request(self) -> None:
        """At each step of one: its headers, its body and its answer."""
        self.requested_at = asyncio.get_running_loop().time()
        if not self.ended.is_set():
            self.end_after(limits.IDLE_TIMEOUT_S)

    @contextlib.contextmanager
    def owed_an_answer(self) -> Iterator[None]:
        """Meanwhile it is not idle, however long the model takes, and it gives way last."""
        self.is_owed = True
        self.note_request()
        if self.timer:
            self.timer.cancel()
        try:
            yield
        finally:
            self.is_owed = False
            self.note_request()

    def end_after(self, seconds: float) -> None:
        if self.timer:
            self.timer.cancel()
        self.timer = asyncio.get_running_loop().call_later(seconds, self.ended.set)


class Connections:
    def __init__(self, capacity: int, host_capacity: int) -> None:
        self._open: dict[Connection, None] = {}  # oldest first
        self._per_host: Counter[str] = Counter()
        self._capacity, self._host_capacity = capacity, host_capacity

    def add(self, connection: Connection) -> None:
        rivals: list[Connection] = []
        if self._per_host[connection.host] >= self._host_capacity:
            rivals = [other for other in self._open if other.host == connection.host]
        elif len(self._open) >= self._capacity:
            rivals = list(self._open)
        if rivals:
            self.end(_giving_way(rivals))
        self._open[connection] = None
        self._per_host[connection.host] += 1
        connection.end_after(limits.FIRST_REQUEST_TIMEOUT_S)

    def end(self, connection: Connection) -> None:
        connection.ended.set()
        if connection.timer:
            connection.timer.cancel()
        if connection in self._open:
            del self._open[connection]
            self._per_host[connection.host] -= 1
            if not self._per_host[connection.host]:
                del self._per_host[connection.host]


def peer_port_capacity() -> int:
    return _allow_open_files(2 * limits.MAX_CONNECTIONS) // 2


def site_capacity() -> int:
    """With the peer port's half, this leaves a quarter of the files to the peer itself."""
    return _allow_open_files(4 * limits.MAX_SITE_CONNECTIONS) // 4


def _giving_way(rivals: list[Connection]) -> Connection:
    """The oldest silent one, so that those in use outlast a flood, or else the least recently used.

    A few silent ones are spared, since every real caller is one until its request arrives.
    """
    silent = [one for one in rivals if not one.has_requested]
    if len(silent) > len(rivals) // 4:
        return silent[0]
    return min(rivals, key=lambda one: (one.is_owed, not one.has_requested, one.requested_at))


def _allow_open_files(wanted: int) -> int:
    """How many this process may then open. Callers must never use up what checkpoints need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    raised = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (raised, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
