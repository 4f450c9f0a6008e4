"""The links that are up, and which is the best way to each member."""

from itertools import combinations

from fedp2p.network.mesh.link import Link
from fedp2p.protocol.concurrency import Signal

MAX_LINKS_PER_MEMBER = 4  # both sides may dial at once, and a broken link lingers until it has been silent


class LinkTable:
    def __init__(self) -> None:
        self.changed = Signal()
        self.gone: set[str] = set()  # members whose host says that nothing listens
        self._links: dict[str, list[Link]] = {}  # oldest first
        self._last_heard_at: dict[str, float] = {}

    @property
    def all(self) -> list[Link]:
        return [link for links in self._links.values() for link in links]

    @property
    def neighbours(self) -> frozenset[str]:
        return frozenset(link.member.member_id for link in self.all if link.is_direct)

    @property
    def needs_a_relay(self) -> bool:
        return len(self.neighbours) < len(self._links)

    def of(self, member_id: str) -> list[Link]:
        return list(self._links.get(member_id, ()))

    def best(self, member_id: str) -> Link | None:
        """A direct one if there is any, and the newest."""
        return max(reversed(self.of(member_id)), key=lambda link: link.is_direct, default=None)

    def direct(self, member_id: str) -> Link | None:
        return link if (link := self.best(member_id)) and link.is_direct else None

    def relays_to(self, member_id: str) -> list[Link]:
        links = filter(None, map(self.direct, sorted(self._links)))
        return [link for link in links if member_id in link.neighbours]

    def heard_at(self, member_id: str) -> float | None:
        return max((link.heard_at for link in self.of(member_id)), default=self._last_heard_at.get(member_id))

    def sole_relay(self, own_id: str) -> str | None:
        """A member without which this peer would lose another, or this peer if two others need it so."""
        neighbours = self.neighbours
        for member_id in self._links.keys() - neighbours:
            if len(relays := self.relays_to(member_id)) == 1:
                return relays[0].member.member_id
        for one, other in combinations(filter(None, map(self.direct, neighbours)), 2):
            apart = other.member.member_id not in one.neighbours
            if apart and one.neighbours & other.neighbours == {own_id}:
                return own_id
        return None

    def add(self, link: Link) -> None:
        links = self._links.setdefault(link.member.member_id, [])
        links.append(link)
        if len(links) > MAX_LINKS_PER_MEMBER:
            links.pop(0).end()
        self.gone.discard(link.member.member_id)
        self.changed.notify()

    def discard(self, link: Link) -> None:
        member_id = link.member.member_id
        if link in self.of(member_id):
            self._last_heard_at[member_id] = link.heard_at
            self._links[member_id].remove(link)
            if not self._links[member_id]:
                del self._links[member_id]
            self.changed.notify()
