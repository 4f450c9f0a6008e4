"""A kind of sum: who gives how many rows, its size, a member's term, and what its total does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fedp2p.model import Doubles, Floats
from fedp2p.privacy.fixed_point import Bytes, Coding, Integers, Wide, as_bytes
from fedp2p.protocol.environment import Invalid
from fedp2p.protocol.records import Announcement, Member, Outcome, Participants
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.transitions import Rules
from fedp2p.protocol.sums.roster import Roster
from fedp2p.protocol.sums.source import Portion, TermSource


@dataclass(frozen=True)
class Sum(ABC):
    """The sum that `state` needs next."""

    term_name: ClassVar[str]  # for the audit record
    is_step: ClassVar[bool] = False  # a step has new rows for each attempt, and earns its members credit
    activity: ClassVar[str] = ""  # for the status, if it takes a while
    rows_as_in: ClassVar[str] = ""  # a stage whose terms are so like these that both hold the same rows back
    rules: Rules
    state: State
    partial: bool = False  # members hold rows back
    shard_ids: tuple[str, ...] = ()  # of the roster, once there is one

    @abstractmethod
    def seats(self, members: Sequence[Member], repeated: bool, efforts: Mapping[str, float]) -> Roster:
        """Empty if it can't be taken safely. `repeated`: a member has given this input to another roster."""

    def rescores(self, seats: Roster) -> bool:
        """Whether the served model goes into it too."""
        return False

    def inputs(self, announcement: Announcement) -> list[str]:
        """Names for whatever would give the same term again, and so may go whole to one roster only."""
        return []

    @property
    def has_new_features(self) -> bool:
        """Whether its terms are of features that were drawn for this run's founders alone."""
        return False

    @abstractmethod
    def size(self, rescoring: bool) -> int: ...

    def coding(self, contributors: int) -> Coding:
        return Wide()

    @abstractmethod
    async def term(self, source: TermSource, portion: Portion) -> Doubles | Floats: ...

    def result(self, announcement: Announcement, totals: Integers) -> Bytes:
        """What is published. `totals` has one row; under a robust rule, one for each seat."""
        return as_bytes(totals[0])

    @abstractmethod
    def applied(self, outcome: Outcome, payload: Bytes) -> State:
        """The same bits on every member. Raises `Invalid`."""

    def skipped(self, participants: Participants) -> State:
        raise Invalid(f"a {self.state.progress.stage} can't be skipped")


def wide_total(payload: Bytes, count: int) -> Doubles:
    return Wide().decode(array_in(payload, Wide().dtype, count))


def array_in(payload: Bytes, dtype: np.dtype, count: int) -> np.ndarray:
    if payload.size != count * dtype.itemsize:
        raise Invalid("the payload has the wrong length")
    return payload.view(dtype)
