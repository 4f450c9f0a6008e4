"""What a run remembers of its solved head."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from fedp2p.config.plan import MAX_WIDE
from fedp2p.protocol.records import Number, ShardIds, Word
from fedp2p.protocol.state.state import Notes, State


@dataclass(frozen=True, kw_only=True)
class HeadNotes(Notes):
    wide: Annotated[int, Meta(ge=0, le=MAX_WIDE)] = 0  # the random features that the founders' rows can hide
    summed: ShardIds = ()  # whose statistics are being refined
    digest: Word = ""  # of all that has been published of those
    refinements: Number = 0  # so far
    restarts: Number = 0  # as a member was lost before the last refinement
    lacks_rows: bool = False  # a founder was missing when it was solved
    unsolved: bool = False  # its sum could not be taken
    stale: bool = False  # a wide one, that could not be solved again after tuning

    @staticmethod
    def of(state: State) -> "HeadNotes":
        assert isinstance(state.notes, HeadNotes)
        return state.notes
