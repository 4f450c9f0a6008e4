"""The links that are up, and which is the best way to each member."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from fedp2p.network.admission.certificates import Certificate
from fedp2p.network.mesh.channels import Channels
from fedp2p.network.mesh.link import Link, LinkPath
from fedp2p.protocol.concurrency import Signal, now

MAX_LINKS_PER_MEMBER = 4  # both sides may dial at once, and a broken link may linger
SLOW_S = 1.0  # an opening that fails sooner is no sign of a member's life


class LinkTable:
    def __init__(self) -> None:
        self.changed = Signal()
        self.routes: dict[str, LinkPath] = {}  # of each member's best link, or of its last
        self.hosts: dict[str, str] = {}  # of each member's last direct link
        self.opening: dict[Channels, str] = {}  # with members, which on a slow network takes a while
        self._links: dict[str, list[Link]] = {}  # oldest first
        self._last_heard_at: dict[str, float] = {}

    @property
    def all(self) -> list[Link]:
        return [link for links in self._links.values() for link in links]

    def of(self, member_id: str) -> list[Link]:
        return list(self._links.get(member_id, ()))

    def best(self, member_id: str) -> Link | None:
        """A direct one if there is any, and the newest."""
        return max(reversed(self.of(member_id)), key=lambda link: link.is_direct, default=None)

    def direct(self, member_id: str) -> Link | None:
        return link if (link := self.best(member_id)) and link.is_direct else None

    def dialled(self, member_id: str) -> Link | None:
        return next((link for link in self.of(member_id) if link.route.address), None)

    def heard_at(self, member_id: str) -> float:
        slow = (one for one, whose in self.opening.items() if whose == member_id)
        heard = [one.heard_at for one in slow if now() - one.began_at > SLOW_S]
        heard += [link.channels.heard_at for link in self.of(member_id)]
        return max([self._last_heard_at.get(member_id, -math.inf), *heard])

    def sole_relay(self, own_id: str) -> str | None:
        """The one member that this peer can dial, if it relays; or this peer, if it relays and dials none."""
        links = self.all
        dialled = {link.member_id for link in links if link.route.address}
        if not dialled and sum(link.channels.is_relaying for link in links) > 1:
            return own_id
        relays = {self.routes[member_id].relay_id for member_id in self._links} - {None}
        return relays.pop() if len(relays) == 1 and dialled <= relays else None

    @contextmanager
    def opening_with(self, member: Certificate | None, channels: Channels) -> Iterator[None]:
        self.opening[channels] = member.member_id if member else ""
        try:
            yield
        finally:
            del self.opening[channels]

    def add(self, link: Link) -> None:
        links = self._links.setdefault(link.member_id, [])
        links.append(link)
        self.hosts[link.member_id] = link.route.host or self.hosts.get(link.member_id, "")
        self.routes[link.member_id] = (self.best(link.member_id) or link).route
        if len(links) > MAX_LINKS_PER_MEMBER:
            self.discard(links[0]).end()
        self.changed.notify()

    def discard(self, link: Link) -> Link:
        member_id = link.member_id
        if link in self.of(member_id):
            self._last_heard_at[member_id] = self.heard_at(member_id)
            self._links[member_id].remove(link)
            if best := self.best(member_id):
                self.routes[member_id] = best.route
            else:
                del self._links[member_id]
            self.changed.notify()
        return link
