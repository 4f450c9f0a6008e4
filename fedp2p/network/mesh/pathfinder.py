"""Finds a way to a member when one is needed: at its addresses, or else through a member that both reach.

Nobody is told whether it can be dialled. Each peer keeps links with the first few members that it can dial,
its hubs, so two that can't dial each other have a relay in common. Other links end when they fall idle.
"""

import asyncio
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.network.endpoints import host_of, is_public
from fedp2p.network.mesh.link import Link, LinkPath
from fedp2p.network.mesh.mesh import Mesh
from fedp2p.network.mesh.opening import Unadmitted
from fedp2p.network.mesh.pipes import Closed, Pipe
from fedp2p.protocol.concurrency import TaskSet, now

TICK_S = 0.25
HEAD_START_S = 1.0  # of one path, before the next is tried beside it; it doubles with each relay
IDLE_S = 60.0
HUBS = 3
RELAYS_ASKED = 8
MAX_DIALS = 8  # under way, that no call waits for
PAUSE_SHARE = 0.125  # of the time for which an address has failed
LONGEST_PAUSE_S = 120.0
LONGEST_PAUSE_IF_INTRODUCED_S = 10.0
LONGEST_PAUSE_IF_ACCEPTED_S = 1.5
FORGET_S = 600.0  # an introduction that fails, unless the user gave it

Dial = Callable[[str], AbstractAsyncContextManager[Pipe]]


class NobodyListens(Closed):
    pass


@dataclass
class _Attempts:
    """At one address, or through one relay."""

    failing_since: float
    began_at: float = -math.inf
    ended_at: float = -math.inf
    busy: bool = False
    reached_id: str = ""  # the member that last answered here
    failure: Closed | None = None

    def is_due(self, longest_pause_s: float) -> bool:
        pause_s = min(max(TICK_S, PAUSE_SHARE * (self.ended_at - self.failing_since)), longest_pause_s)
        return not self.busy and now() >= self.ended_at + pause_s


class Pathfinder:
    def __init__(self, mesh: Mesh, dial: Dial) -> None:
        self.answered_at: dict[str, str] = {}  # a member that restarts without its --advertise is still there
        self._mesh, self._links, self._register, self._dial = mesh, mesh.links, mesh.register, dial
        self._attempts: dict[str | tuple[str, str], _Attempts] = {}  # by address, or by member and relay
        self._introductions: dict[str, float] = {}  # when each address may be forgotten
        self._seeking: set[str] = set()
        self._ranking: tuple[object, list[str]] = None, []
        self._tasks = TaskSet()

    @property
    def ranked(self) -> list[str]:
        """The other members, in the order in which all choose their hubs."""
        register = self._register
        if self._ranking[0] is not register.signed_records:
            others = register.members.keys() - {self._mesh.own_id}
            public = {one for one in others if any(map(is_public, map(host_of, register.addresses_of(one))))}
            self._ranking = register.signed_records, [*sorted(public), *sorted(others - public)]
        return [] if self._mesh.is_removed else self._ranking[1]

    def introduce(self, address: str, lasting: bool = False) -> None:
        """A peer may be there."""
        if address in self._introductions or len(self._introductions) < 2 * MAX_MEMBERS:
            forget_at = math.inf if lasting else now() + FORGET_S
            self._introductions[address] = max(forget_at, self._introductions.get(address, 0))

    def failures(self) -> dict[str, str]:
        """Of the introductions at which no peer answers."""
        former = {address for one in self._register.removed for address in self._addresses(one)}
        failures = {address: self._at(address).failure for address in self._unmet() if address not in former}
        return {at: str(one) for at, one in failures.items() if one and not isinstance(one, Unadmitted)}

    def problem_with(self, member_id: str) -> str:
        """Why there is no link."""
        tried = [f"{at}: {self._at(at).failure}" for at in self._addresses(member_id) if self._at(at).failure]
        return tried[0] if tried else self._mesh.problems.get(member_id, "it has not connected")

    async def find(self, member_id: str, sought_at: float | None = None) -> Link:
        """A link with the member, or a new one if it is sought. Raises `Closed`."""
        links, asked = self._links, set[Link]()
        old = links.of(member_id) if sought_at else []
        if (link := links.best(member_id)) and not sought_at:
            return link
        addresses = [at for at in self._addresses(member_id) if not self._is_anothers(at, member_id)]
        tries = [self._try_at(address, sought_at) for address in addresses]
        while not (link := next((one for one in links.of(member_id) if one not in old), None)):
            if member_id not in self._register.members or self._mesh.is_removed:
                raise NobodyListens("it is no member")
            if any(one.channels.heard_at > (sought_at or 0) for one in old):
                raise Closed("it was only slow")
            busy = [one for one in tries if one.busy]
            head_start_s = HEAD_START_S * 2 ** sum(one.busy for one in tries[len(addresses) :])
            is_opening = member_id in links.opening.values()
            if not (is_opening or any(now() < one.began_at + head_start_s for one in busy)):
                if relay := next((one for one in self._relays(member_id) if one not in asked), None):
                    asked.add(relay)
                    tries.append(self._try_through(relay, member_id, sought_at))
                elif not busy:
                    raise self._failure(member_id)
            await links.changed.wait(TICK_S)
        return link

    def seek(self, member_id: str) -> None:
        """Its links have fallen silent. So may that with its relay have."""

        async def search() -> None:
            with suppress(Closed):
                await self.find(member_id, now())
            self._seeking.discard(member_id)

        if (link := self._links.best(member_id)) and member_id not in self._seeking:
            self._seeking.add(member_id)
            self._tasks.start(search())
            if (relay_id := link.route.relay_id) and now() - self._links.heard_at(relay_id) > HEAD_START_S:
                self.seek(relay_id)

    async def run(self) -> None:
        """Until cancelled."""
        self._tasks.start(self._keep_up())
        await self._tasks.supervise()

    async def _keep_up(self) -> None:
        while True:
            hubs: list[Link] = []
            due = [address for address, pause_s in self._wanted(hubs) if self._at(address).is_due(pause_s)]
            room = MAX_DIALS - sum(one.busy for one in self._attempts.values())
            for address in sorted(due, key=lambda one: self._at(one).ended_at)[: max(1, room)]:
                self._try_at(address)
            for link in self._links.all:
                is_old = now() - link.channels.heard_at > IDLE_S
                if is_old and link.route.dialled and link.is_idle and link not in hubs:
                    link.end()
            await asyncio.sleep(TICK_S)

    def _wanted(self, hubs: list[Link]) -> Iterator[tuple[str, float]]:
        """Addresses to dial unasked, each with its longest pause. It fills `hubs`."""
        for address in self._unmet():
            met = self._at(address).failure
            is_accepted = isinstance(met, Unadmitted) and met.fingerprint in self._register.consents
            yield address, LONGEST_PAUSE_IF_ACCEPTED_S if is_accepted else LONGEST_PAUSE_IF_INTRODUCED_S
        relayed = {link.member_id for link in self._links.all if not self._links.direct(link.member_id)}
        for member_id in self.ranked:
            if len(hubs) < HUBS and (link := self._links.dialled(member_id)):
                hubs.append(link)
            elif len(hubs) < HUBS or member_id in relayed:
                free = (at for at in self._addresses(member_id) if not self._is_anothers(at, member_id))
                yield from ((address, LONGEST_PAUSE_S) for address in free)

    def _unmet(self) -> list[str]:
        """The introductions that are not known to lead to a member."""
        for address in [at for at, until in self._introductions.items() if until < now()]:
            del self._introductions[address]
            self._attempts.pop(address, None)
        unmet = [at for at in self._introductions if self._at(at).reached_id not in self._register.members]
        known = {at for member_id in self.ranked for at in self._addresses(member_id)} if unmet else ()
        return [] if self._mesh.is_removed else [at for at in unmet if at not in known]

    def _addresses(self, member_id: str) -> list[str]:
        last = [self.answered_at[member_id]] if member_id in self.answered_at else []
        return list(dict.fromkeys([*last, *self._register.addresses_of(member_id)]))

    def _is_anothers(self, address: str, member_id: str) -> bool:
        other = self._at(address).reached_id
        return other != member_id and (other == self._mesh.own_id or bool(self._links.best(other)))

    def _relays(self, member_id: str) -> list[Link]:
        """The one that it was last reached through comes last, as that may be what has failed."""
        last = self._links.routes.get(member_id, LinkPath(False)).relay_id
        links = [link for one in self.ranked if one != member_id and (link := self._links.direct(one))]
        links.sort(key=lambda link: not self._links.dialled(link.member_id))
        return sorted(links[:RELAYS_ASKED], key=lambda link: link.member_id == last)

    def _failure(self, member_id: str) -> Closed:
        """Another network's private address may be some other machine's here, so only its own host counts."""
        host, problem = self._links.hosts.get(member_id), self.problem_with(member_id)
        own = (self._at(at) for at in self._addresses(member_id) if host_of(at) == host)
        is_gone = any(isinstance(one.failure, NobodyListens) for one in own)
        return NobodyListens(problem) if is_gone else Closed(problem)

    def _at(self, key: str | tuple[str, str]) -> _Attempts:
        return self._attempts.get(key) or self._attempts.setdefault(key, _Attempts(now()))

    def _try_at(self, address: str, sought_at: float | None = None) -> _Attempts:
        route = LinkPath(True, host_of(address), address, sought_at=sought_at)
        return self._try(self._at(address), lambda: self._dial(address), route)

    def _try_through(self, relay: Link, member_id: str, sought_at: float | None) -> _Attempts:
        route = LinkPath(True, relay_id=relay.member_id, sought_at=sought_at)
        return self._try(self._at((member_id, relay.member_id)), lambda: relay.open_channel(member_id), route)

    def _try(
        self, attempts: _Attempts, connect: Callable[[], AbstractAsyncContextManager[Pipe]], route: LinkPath
    ) -> _Attempts:
        """An attempt that is under way is shared."""
        opened = False

        def on_open(member_id: str) -> None:
            nonlocal opened
            opened, attempts.busy, attempts.reached_id, attempts.failure = True, False, member_id, None
            attempts.failing_since = attempts.ended_at = now()
            if route.address:
                self.answered_at[member_id] = route.address

        async def hold() -> None:
            try:
                async with connect() as pipe:
                    await self._mesh.hold(pipe, route, on_open)
            except Closed as error:
                attempts.failure = attempts.failure if opened else error
            finally:
                attempts.busy, attempts.ended_at = attempts.busy and opened, now()
                attempts.failing_since = now() if opened else attempts.failing_since
                self._links.changed.notify()

        if not attempts.busy:
            attempts.busy, attempts.began_at = True, now()
            self._tasks.start(hold())
        return attempts
