"""All that a federation has learnt. Every member holds the whole of it, so none is special."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, structs

from fedp2p.metrics import Metrics
from fedp2p.model import Floats, Model
from fedp2p.protocol.limits import MAX_MEMBERS
from fedp2p.protocol.records import MemberId, Number, Position, Word
from fedp2p.protocol.strategies.strategy import Memory

Stage = Literal["solve", "step", "score", "done"]
MAX_HISTORY = 200
MAX_CREDITS = 4 * MAX_MEMBERS


class Progress(Struct, frozen=True, kw_only=True):
    position: Position
    aggregator: MemberId | None  # it stays in office until it fails
    stage: Stage  # what comes next
    step: Number
    steps: Annotated[int, Meta(ge=1, le=2**62)]
    round: Number  # finished, over all runs
    # For each offer's tag, how many runs' worth of steps its rows have had their say in.
    credit: Annotated[dict[Word, Annotated[float, Meta(ge=0, le=1e9)]], Meta(max_length=MAX_CREDITS)]
    history: Annotated[tuple[Metrics, ...], Meta(max_length=MAX_HISTORY)] = ()
    latest: Metrics | None = None
    served_metrics: Metrics | None = None
    best: Metrics | None = None  # the lowest loss on the rows of `scorers`
    scorers: Word = ""  # scores compare only when they cover the same members' rows

    @property
    def metrics(self) -> Metrics | None:
        return self.served_metrics if self.stage == "done" else self.latest

    @property
    def rounds(self) -> int:
        """What `round` will be at the end of this run."""
        left = 0 if self.stage == "done" else max(self.steps - self.step, 0) + (self.stage == "solve")
        return self.round + left


@dataclass(frozen=True, eq=False)
class State:
    progress: Progress
    model: Model  # in training
    served: Model | None  # the best so far
    memory: Memory  # of the shared optimizer
    ranges: Floats  # of the next update's fixed-point coding

    @property
    def position(self) -> Position:
        return self.progress.position

    @property
    def done(self) -> bool:
        return self.progress.stage == "done"

    @cached_property
    def model_hash(self) -> str:
        digest = hashlib.sha256(msgspec.msgpack.encode(self.model.labels))
        digest.update(self.model.values.data)
        digest.update(self.model.frame.data)
        return digest.hexdigest()[:32]

    def with_progress(self, **changes: Any) -> "State":
        state = replace(self, progress=structs.replace(self.progress, **changes))
        if "model_hash" in self.__dict__:
            state.__dict__["model_hash"] = self.model_hash  # a big model takes a while to hash
        return state


def short_hash(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:32]
