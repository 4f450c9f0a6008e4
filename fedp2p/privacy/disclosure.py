"""The worst that has held for all that a peer has ever sent about its rows, and where that is kept."""

from collections.abc import Sequence
from typing import Annotated, Protocol

from msgspec import Meta, Struct, structs

Count = Annotated[int, Meta(ge=0)]


class Cover(Struct, frozen=True):
    """The other members with rows in a sum, and the rows that they hold."""

    members: Count
    rows: Count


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
