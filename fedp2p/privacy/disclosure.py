"""The worst that has held for all that a peer has ever sent about its rows, and where that is kept."""

from collections.abc import Sequence
from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct, structs

Natural = Annotated[int, Meta(ge=0)]
# What may give a peer's rows away, though its terms are masked. `statement` words them.
Caveat = Literal["exact", "sole holder", "few rows", "dominant", "groups", "coming and going"]
DELTA = 1e-5  # at the most
NOISY_STEP = "step with noise"
KEPT_INPUTS = 64  # only the newest models can be asked about again


class Cover(Struct, frozen=True):
    """The other members with rows in a sum, and the rows that they hold."""

    members: Natural
    rows: Natural


class SumSize(Struct, frozen=True, order=True):
    """What is left of a sum with this peer's term, once a reader has taken out its own."""

    rows: Natural
    held: Natural  # by the members of those rows; more than `rows` if the sum is of a batch
    whole: Natural  # the rows of the sum before that


class Sending(Struct, frozen=True, kw_only=True):
    """How one term leaves."""

    stage: str
    masked: bool = False
    cover: Cover | None = None  # none if the term is not hidden
    size: SumSize | None = None  # none if no other member is there
    caveats: frozenset[Caveat] = frozenset()


class Disclosure(Struct, frozen=True, kw_only=True):
    complete: bool = True  # false if the peer sent things before it kept this record
    cover: Cover | None = None  # the least, over the sums that hid its term
    exposed: bool = False  # some term had no mask, or too little cover
    without_key: bool = False
    without_noise: bool = False
    delta: float = DELTA  # that its spent ε was last stated at
    for_people: bool = False  # all noise so far has hidden whole groups of rows
    sums: dict[str, SumSize] = {}  # the smallest, by stage and whether it had the noise of --epsilon
    caveats: tuple[Caveat, ...] = ()

    @property
    def sent(self) -> bool:
        return self.exposed or self.cover is not None

    @property
    def masked(self) -> bool:
        return self.complete and self.sent and not self.exposed

    def with_term(self, sending: Sending, *, closed: bool, noisy: bool, people: bool = False) -> "Disclosure":
        cover, sums = sending.cover, self.sums
        if size := sending.size:
            kind = f"{sending.stage} with noise" if noisy else sending.stage
            sums = sums | {kind: min(size, sums.get(kind, size))}
        least = self.cover or cover
        if least and cover:
            least = Cover(min(least.members, cover.members), min(least.rows, cover.rows))
        return structs.replace(
            self,
            cover=least,
            exposed=self.exposed or cover is None,
            without_key=self.without_key or not closed,
            without_noise=self.without_noise or not noisy,
            for_people=people and (self.for_people or not self.sent),
            sums=sums,
            caveats=tuple(sorted(sending.caveats.union(self.caveats))),
        )


class Allowance(Struct, frozen=True):
    """The highest privacy budget that the user has given, and what had been spent by then, as costs."""

    limit: Annotated[float, Meta(ge=0)] = 0.0
    spent_before: Annotated[float, Meta(ge=0)] = 0.0


class Claims(Struct, frozen=True, kw_only=True):
    """Which inputs a peer has given whole, and to whom."""

    rosters: dict[str, str] = {}  # for each input, the first roster that has had it whole

    def after(self, inputs: Sequence[str], roster: str) -> tuple["Claims", bool]:
        """The claims once these inputs have been asked for, and whether they may be given."""
        free = all(self.rosters.get(name, roster) == roster for name in inputs)
        # Whatever is asked about counts as new, so that a model which stays served is never forgotten.
        asked = {name: self.rosters.get(name, roster) for name in inputs if free or name in self.rosters}
        others = [(name, held) for name, held in self.rosters.items() if name not in asked]
        return Claims(rosters=dict(others[-KEPT_INPUTS:]) | asked), free


class Journal(Protocol):
    """What must be on disk before a term leaves. A failed write raises `Failure`."""

    @property
    def disclosure(self) -> Disclosure: ...

    def record(self, disclosure: Disclosure) -> None: ...

    def note_term(self, version: int, kind: str, masked: bool, covered: bool) -> None:
        """For the audit record."""

    def claim(self, inputs: Sequence[str], roster: str) -> bool:
        """Record that these are about to be summed whole. False if that could give a member away."""

    def check_writable(self) -> None: ...

    def released_count(self, shard_id: str) -> int | None:
        """The noisy row count that was given for these rows."""

    def release_count(self, shard_id: str, count: int) -> None: ...

    @property
    def most_rows(self) -> int:
        """The highest of those counts."""

    def spent(self, account: str) -> float:
        """The privacy cost recorded so far, as the sum of 1/noise² over all releases."""

    def spend(self, account: str, cost: float) -> None: ...

    @property
    def allowance(self) -> Allowance: ...

    def allow(self, allowance: Allowance) -> None: ...

    def reached(self, federation: str) -> tuple[int, int]:
        """The run and height of the last state that the ledger accounts for."""

    def reach(self, federation: str, place: tuple[int, int]) -> None: ...
