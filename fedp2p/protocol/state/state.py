"""All that a federation has learnt. Every member holds the whole of it, so none is special."""

import hashlib
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, structs

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.config.plan import MAX_WIDE
from fedp2p.model import Floats
from fedp2p.protocol.records import (
    Epsilon,
    Lineage,
    MemberId,
    Number,
    Origin,
    Pace,
    ParticipantList,
    Position,
    Sentence,
    ShardIds,
    Spending,
    Word,
)
from fedp2p.protocol.state.requests import RequestLog
from fedp2p.strategies.strategy import Memory
from fedp2p.tasks.classifier.model import Classifier as Model
from fedp2p.tasks.classifier.scores.metrics import Metrics

MAX_HISTORY = 200
MAX_CREDITS = 4 * MAX_MEMBERS


class Progress(Struct, frozen=True, kw_only=True):
    position: Position
    origin: Origin = Origin("")
    aggregator: MemberId | None  # in office for the next link
    stage: Word  # the kind of sum that comes next, or "done"
    step: Number
    steps: Annotated[int, Meta(ge=1, le=2**62)]
    accumulation: Annotated[int, Meta(ge=1, le=64)] = 1  # the steps whose rows the next round takes
    pace: Pace = Pace()
    round: Number  # finished
    version: Number = 1  # the number that this run's model has, or will have
    members: ParticipantList = ()
    former: ParticipantList = ()  # members of earlier runs, who may still hold their versions
    requests: RequestLog = RequestLog()
    spending: Annotated[dict[MemberId, Spending], Meta(max_length=MAX_MEMBERS)] = {}
    erasures: Number = 0  # runs so far that have asked for all older versions to be dropped
    erased_before: Number = 0  # the number of the version that the last of them was for, if known
    repeats: Number = 0  # runs in a row that only made up for members who had missed the one before
    replanned: bool = False  # the plan has changed, so this state has no model, and a run is due
    # For each offer's tag, the share of a whole run's steps that its rows have had their say in.
    credit: Annotated[dict[Word, Annotated[float, Meta(ge=0, le=1e9)]], Meta(max_length=MAX_CREDITS)]
    turns: Annotated[dict[Word, Number], Meta(max_length=MAX_CREDITS)] = {}  # likewise, the steps
    founders: ShardIds = ()  # whose rows the head is to be solved from
    solvers: ShardIds = ()  # and whose it was
    wide: Annotated[int, Meta(ge=0, le=MAX_WIDE)] = 0  # the random features that their rows can hide
    head_is_partial: bool = False  # rows were held back from its sum
    head_is_narrowed: bool = False  # and so it could have no random features
    head_lacks_rows: bool = False  # a founder was missing when it was solved
    head_is_owed: bool = False  # and it is to be solved again when all are here
    head_is_unsolved: bool = False  # its sum could not be taken
    head_is_stale: bool = False  # a wide one, that could not be solved again after tuning
    stopped_early: bool = False  # as tuning didn't help
    epsilon: Epsilon = 0.0  # the weakest guarantee of any contributor
    failure: Sentence = ""  # why the run ended early
    tried_by: ShardIds = ()  # who was there when it did, so that only a restart leads to another try
    history: Annotated[tuple[Metrics, ...], Meta(max_length=MAX_HISTORY)] = ()
    latest: Metrics | None = None
    served_metrics: Metrics | None = None
    served_is: Literal["solved", "tuned", "earlier"] = "tuned"  # "earlier" comes only from format 1
    scored_on_all: bool = True  # whether `served_metrics` cover every member's validation rows
    best: Metrics | None = None  # the lowest loss on the rows of `scorers`
    floor: float | None = None  # the solved head's accuracy plus macro-F1 on those rows
    scorers: Word = ""  # scores compare only when they cover the same members' rows

    @property
    def metrics(self) -> Metrics | None:
        return self.served_metrics if self.stage == "done" else self.latest

    @property
    def rounds(self) -> int:
        """What `round` will be at the end of this run."""
        strides = -(-max(self.steps - self.step, 0) // self.accumulation)
        left = 0 if self.stage == "done" else strides + (self.stage == "solve")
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

    @property
    def is_version(self) -> bool:
        """Whether its run has finished a model."""
        return self.done and self.served is not None and not self.progress.failure

    @property
    def model_hash(self) -> str:
        return self.model.hash

    @property
    def lineage(self) -> Lineage:
        return Lineage(self.progress.origin, self.model.schema, tuple(self.progress.credit)[-MAX_MEMBERS:])

    def with_model(self, model: Model) -> "State":
        return replace(self, model=model)

    def with_progress(self, **changes: Any) -> "State":
        return replace(self, progress=structs.replace(self.progress, **changes))


def short_hash(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:32]
