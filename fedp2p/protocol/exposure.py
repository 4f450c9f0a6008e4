"""How well this peer's terms have been hidden, at the worst, in a run."""

from dataclasses import dataclass

from fedp2p.protocol.records import Announcement
from fedp2p.protocol.surroundings import Journal


@dataclass(frozen=True)
class Cover:
    members: int = 0  # others that had rows in the sum
    rows: int = 0  # that those hold


class Exposure:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal  # a restart must not forget an unmasked term
        self._covers: dict[int, Cover] = {}  # of the latest run, since this peer started

    def note(self, announcement: Announcement, me: str, masked: bool) -> None:
        run = announcement.parent.run
        self._journal.first_time(f"{'masked' if masked else 'unmasked'} {run}")
        others = [seat for seat in announcement.roster if seat.id != me and seat.turn]
        cover = Cover(len(others), sum(seat.rows for seat in others))
        least = self._covers.get(run, cover)
        self._covers = {run: Cover(min(cover.members, least.members), min(cover.rows, least.rows))}

    def masked(self, run: int) -> bool | None:
        """None if this peer has given no term in the run."""
        if self._journal.has(f"unmasked {run}"):
            return False
        return self._journal.has(f"masked {run}") or None

    def cover(self, run: int) -> Cover:
        return self._covers.get(run, Cover()) if self.masked(run) else Cover()
