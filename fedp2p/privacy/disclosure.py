"""The worst that has held for all that a peer has ever sent about its rows, and where that is kept."""

from collections.abc import Sequence
from typing import Annotated, Protocol

from msgspec import Meta, Struct, structs

from fedp2p.privacy.cover import covers

Natural = Annotated[int, Meta(ge=0)]
HEAD = "solve"  # as an input
KEPT_INPUTS = 64  # only the newest models can be asked about again


class Cover(Struct, frozen=True):
    """The other members with rows in a sum, and the rows that they hold."""

    members: Natural
    rows: Natural


class Disclosure(Struct, frozen=True, kw_only=True):
    complete: bool = True  # false if the peer sent things before it kept this record
    cover: Cover | None = None  # the least, over the sums that hid its term
    exposed: bool = False  # some term had no mask, or too little cover
    without_key: bool = False
    without_noise: bool = False

    @property
    def sent(self) -> bool:
        return self.exposed or self.cover is not None

    @property
    def masked(self) -> bool:
        return self.complete and self.sent and not self.exposed

    def with_term(self, cover: Cover | None, *, closed: bool, noisy: bool) -> "Disclosure":
        """With no `cover`, the term is not hidden."""
        least = self.cover or cover
        if least and cover:
            least = Cover(min(least.members, cover.members), min(least.rows, cover.rows))
        return structs.replace(
            self,
            cover=least,
            exposed=self.exposed or cover is None,
            without_key=self.without_key or not closed,
            without_noise=self.without_noise or not noisy,
        )


class Allowance(Struct, frozen=True):
    """The highest privacy budget that the user has given, and what had been spent by then, as costs."""

    limit: Annotated[float, Meta(ge=0)] = 0.0
    spent_before: Annotated[float, Meta(ge=0)] = 0.0


class WholeSum(Struct, frozen=True):
    """A sum over all the rows of a roster."""

    roster: str  # names its members and their rows
    rows: dict[str, Natural] = {}  # by member

    def differs_enough(self, other: "WholeSum") -> bool:
        """Whether the difference of the two has cover, going by the row counts alone.

        Members that came or went count as one, since a peer that takes a new id seems to do both.
        """
        shared = self.rows.keys() & other.rows.keys()
        either = self.rows | other.rows
        turnover = max((either[member] for member in either.keys() - shared), default=0)
        return covers([turnover, *(abs(self.rows[member] - other.rows[member]) for member in shared)])


UNKNOWN_SUM = WholeSum("")  # whose roster and rows are not on record, so that none differs enough from it


class Claims(Struct, frozen=True, kw_only=True):
    """Which inputs a peer has given whole, and to whom."""

    rosters: dict[str, str] = {}  # for each input, the first roster that has had it whole
    heads: tuple[WholeSum, ...] = ()  # every whole sum of the head's statistics

    def after(self, inputs: Sequence[str], wanted: WholeSum, new_features: bool) -> tuple["Claims", bool]:
        """The claims once these inputs have been asked for, and whether they may be given.

        `new_features`: the head's random features are this roster's own.
        """
        free = all(self.rosters.get(name, wanted.roster) == wanted.roster for name in inputs)
        heads = self.heads
        if HEAD in inputs:
            has_changed = new_features and bool(heads) and all(map(wanted.differs_enough, heads))
            given = any(one.roster == wanted.roster for one in heads)
            # A new release may split the same files otherwise. The sums would differ by the rows that moved.
            counts = sorted(wanted.rows.values())
            moved = any(one.roster == wanted.roster and sorted(one.rows.values()) != counts for one in heads)
            free = (free or given or has_changed) and not moved
            heads = (*heads, wanted) if free and not given else heads
        # Whatever is asked about counts as new, so that a model which stays served is never forgotten.
        asked = {
            name: self.rosters.get(name, wanted.roster) for name in inputs if free or name in self.rosters
        }
        others = {name: held for name, held in self.rosters.items() if name not in asked}
        kept = [HEAD, *list(others)[-KEPT_INPUTS:]]
        return Claims(
            rosters={name: others[name] for name in kept if name in others} | asked, heads=heads
        ), free


class Journal(Protocol):
    """What must be on disk before a term leaves. A failed write raises `Failure`."""

    @property
    def disclosure(self) -> Disclosure: ...

    def record(self, disclosure: Disclosure) -> None: ...

    def note_term(self, version: int, kind: str, masked: bool, covered: bool) -> None:
        """For the audit record."""

    def claim(self, inputs: Sequence[str], wanted: WholeSum, new_features: bool = False) -> bool:
        """Record that these are about to be summed whole. False if that could give a member away."""

    def check_writable(self) -> None: ...

    def released_count(self, shard_id: str) -> int | None:
        """The noisy row count that was given for these rows."""

    def release_count(self, shard_id: str, count: int) -> None: ...

    def spent(self, account: str) -> float:
        """The privacy cost recorded so far, as the sum of 1/noise² over all releases."""

    def spend(self, account: str, cost: float) -> None: ...

    @property
    def allowance(self) -> Allowance: ...

    def allow(self, allowance: Allowance) -> None: ...

    def reached(self, federation: str) -> tuple[int, int]:
        """The run and height of the last state that the ledger accounts for."""

    def reach(self, federation: str, place: tuple[int, int]) -> None: ...
