"""Dials every member that has no direct link, and meanwhile reaches it through a relay.

Nobody is told whether it can be dialled. A member that can't be simply ends up with the links that it made.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from random import Random

from fedp2p.network.mesh.link import Link, LinkPath
from fedp2p.network.mesh.mesh import Mesh
from fedp2p.network.mesh.pipes import Closed, Pipe
from fedp2p.protocol.concurrency import TaskSet, now

TICK_S = 0.25
PAUSE_SHARE = 0.125  # of the time for which an address has failed
LONGEST_PAUSE_S = 30.0
LONGEST_PAUSE_IF_RELAYED_S = 120.0
STEADY_S = 5.0  # a link that lasted this long is made again at once
DEFERENCE_S = 1.0  # of two members, the higher id waits this long for the other to ask a relay
MAX_DIALS = 64  # under way

Dial = Callable[[str], AbstractAsyncContextManager[Pipe]]


class NobodyListens(Closed):
    pass


@dataclass
class _Attempts:
    """At one address, or through the relays."""

    failing_since: float
    due_at: float = -math.inf
    busy: bool = False
    link: Link | None = None
    reached_id: str | None = None  # the member that last answered here
    problem: str = ""

    def opened(self, link: Link) -> None:
        self.link, self.reached_id, self.problem = link, link.member.member_id, ""

    def ended(self, began_at: float, longest_pause_s: float) -> None:
        if self.link and now() - began_at > STEADY_S:
            self.failing_since, self.due_at = now(), now()
        else:
            pause_s = PAUSE_SHARE * (now() - self.failing_since)
            self.due_at = now() + min(max(TICK_S, pause_s), longest_pause_s)
        self.busy, self.link = False, None


class Pathfinder:
    def __init__(self, mesh: Mesh, dial: Dial, random: Random, extra_addresses: Sequence[str] = ()) -> None:
        self._mesh, self._links, self._register = mesh, mesh.links, mesh.register
        self._dial, self._random, self._extra_addresses = dial, random, extra_addresses
        self._direct: dict[tuple[str | None, str], _Attempts] = {}  # by member and address
        self._relayed: dict[str, _Attempts] = {}
        self._was_direct: dict[str, bool] = {}  # of the members that had a link at the last look
        self._seen_at: dict[str, str | None] = {}  # the address or calling host of each member's last link
        self._answered_at: dict[str, str] = {}
        self._tasks = TaskSet()

    def problem_with(self, member_id: str) -> str:
        """Why there is no link."""
        tried = [
            f"{address}: {attempts.problem}"
            for (target_id, address), attempts in self._direct.items()
            if target_id == member_id and attempts.problem
        ]
        return tried[0] if tried else self._mesh.problems.get(member_id, "it has not connected")

    async def run(self) -> None:
        """Until cancelled."""
        self._tasks.start(self._keep_looking())
        await self._tasks.supervise()

    async def _keep_looking(self) -> None:
        while True:
            others = (
                [] if self._mesh.is_removed else sorted(self._register.members.keys() - {self._mesh.own_id})
            )
            self._note_links()
            self._dial_due(others)
            for member_id in others:
                self._relay_to(member_id)
            await self._links.changed.wait(TICK_S)

    def _note_links(self) -> None:
        """A member that has just come or gone is worth dialling now, however long that has failed."""
        neighbours = self._links.neighbours
        linked = {link.member.member_id: link.member.member_id in neighbours for link in self._links.all}
        for (member_id, _), attempts in self._direct.items():
            if member_id and linked.get(member_id) != self._was_direct.get(member_id):
                attempts.failing_since, attempts.due_at = now(), min(attempts.due_at, now() + TICK_S)
        self._was_direct = linked
        for link in self._links.all:
            member_id, route = link.member.member_id, link.route
            if route.dialled and route.address:
                self._answered_at[member_id] = route.address
            if link is self._links.best(member_id):
                self._seen_at[member_id] = route.address
            if not link.is_direct and route.dialled and link.is_idle and member_id in neighbours:
                link.end()

    def _dial_due(self, others: list[str]) -> None:
        wanted: list[tuple[str | None, str]] = [
            (member_id, address) for member_id in others for address in self._register.addresses_of(member_id)
        ]
        # A member that restarts without its --advertise is still where it last answered.
        wanted += [(one, self._answered_at[one]) for one in others if one in self._answered_at]
        wanted += [(None, address) for address in self._extra_addresses if not self._mesh.is_removed]
        self._direct = {key: self._direct.get(key) or _Attempts(now()) for key in wanted}
        room = MAX_DIALS - sum(one.busy and not one.link for one in self._direct.values())
        for (member_id, address), attempts in sorted(self._direct.items(), key=lambda item: item[1].due_at):
            is_linked = self._links.direct(member_id or attempts.reached_id or "")
            if room and not attempts.busy and attempts.due_at <= now() and not is_linked:
                attempts.busy, room = True, room - 1
                self._tasks.start(self._hold_direct(member_id or "", address, attempts))

    def _relay_to(self, member_id: str) -> None:
        relays = self._links.relays_to(member_id)
        attempts = self._relayed.get(member_id)
        if attempts and attempts.busy:
            return
        if self._links.best(member_id) or not relays:
            self._relayed.pop(member_id, None)
            return
        if attempts is None:
            first_at = now() + DEFERENCE_S * (self._mesh.own_id > member_id)
            attempts = self._relayed[member_id] = _Attempts(now(), first_at)
        if attempts.due_at <= now():
            attempts.busy = True
            relay = self._random.choice([link for link in relays if link.is_lively] or relays)
            self._tasks.start(self._hold_relayed(member_id, relay, attempts))

    async def _hold_direct(self, member_id: str, address: str, attempts: _Attempts) -> None:
        began_at = now()
        try:
            async with self._dial(address) as pipe:
                await self._mesh.hold(pipe, LinkPath(dialled=True, address=address), attempts.opened)
        except Closed as error:
            attempts.problem = str(error)
            # Another network's private address may be some other machine's here.
            is_its_host = self._seen_at.get(member_id) in (address, address.rpartition(":")[0].strip("[]"))
            if isinstance(error, NobodyListens) and is_its_host and not self._links.best(member_id):
                self._links.gone.add(member_id)
        finally:
            relayed = self._links.best(member_id)
            attempts.ended(began_at, LONGEST_PAUSE_IF_RELAYED_S if relayed else LONGEST_PAUSE_S)
            self._links.changed.notify()

    async def _hold_relayed(self, member_id: str, relay: Link, attempts: _Attempts) -> None:
        began_at, route = now(), LinkPath(dialled=True, relay_id=relay.member.member_id)
        try:
            with relay.open_channel(member_id) as channel:
                await self._mesh.hold(channel, route, attempts.opened)
        except Closed as error:
            self._mesh.problems[member_id] = str(error)
        finally:
            attempts.ended(began_at, LONGEST_PAUSE_S)
            self._links.changed.notify()
