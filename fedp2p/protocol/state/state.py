"""All that a federation has learnt. Every member holds the whole of it, so none is special."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Annotated

import msgspec
from msgspec import Meta

from fedp2p.config.limits import MAX_MEMBERS
from fedp2p.model import Floats, Model, Shape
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
from fedp2p.protocol.state.scores import Scores, Scoring
from fedp2p.strategies.strategy import Memory

MAX_CREDITS = 4 * MAX_MEMBERS
Turns = Annotated[dict[Word, Number], Meta(max_length=MAX_CREDITS)]
Credits = Annotated[dict[Word, Annotated[float, Meta(ge=0, le=1e9)]], Meta(max_length=MAX_CREDITS)]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How far the run is."""

    position: Position
    aggregator: MemberId | None = None  # for the next link
    stage: Word = "done"  # the kind of sum that comes next, or "done"
    founders_rows: Number = 0  # as it began; they set its schedule, whoever comes or goes
    step: Number = 0
    steps: Annotated[int, Meta(ge=1, le=2**62)] = 1
    accumulation: Annotated[int, Meta(ge=1, le=64)] = 1  # the steps whose rows the next round takes
    pace: Pace = field(default_factory=Pace)
    round: Number = 0  # finished
    replanned: bool = False  # the plan has changed, so this state has no model, and a run is due
    stopped_early: bool = False  # as steps didn't help
    untrained: bool = False  # as in `Opening`
    failure: Sentence = ""  # why the run ended early
    tried_by: ShardIds = ()  # who was there when it did, so that only a restart leads to another try

    @property
    def rounds(self) -> int:
        """What `round` will be at the end of this run. A task's own stage before the steps is a round."""
        if self.stage == "done":
            return self.round
        solving = not self.step and self.stage not in ("step", "score")
        return self.round + solving + -(-max(self.steps - self.step, 0) // self.accumulation)


@dataclass(frozen=True, kw_only=True)
class Heritage:
    """What the federation remembers from run to run."""

    origin: Origin
    version: Number = 1  # the number that this run's model has, or will have
    former: ParticipantList = ()  # members of earlier runs, who may still hold their versions
    requests: RequestLog = field(default_factory=RequestLog)
    spending: Annotated[dict[MemberId, Spending], Meta(max_length=MAX_MEMBERS)] = field(default_factory=dict)
    erasures: Number = 0  # runs so far that have asked for all older versions to be dropped
    erased_before: Number = 0  # the number of the version that the last of them was for, if known
    repeats: Number = 0  # runs in a row that only made up for members who had missed the one before


@dataclass(frozen=True, kw_only=True)
class Attendance:
    """Whose rows are in the run, by their shard ids."""

    members: ParticipantList = ()
    credit: Credits = field(default_factory=dict)  # each one's share of a whole run's steps so far
    turns: Turns = field(default_factory=dict)  # likewise, the steps
    founders: ShardIds = ()  # that it began with
    solvers: ShardIds = ()  # of the model that was solved before the steps, if the task has one
    owed: bool = False  # that model lacks a founder, so a run is due when all are here
    epsilon: Epsilon = 0.0  # the weakest guarantee of any contributor


@dataclass(frozen=True)
class Notes:
    """What a task's own stages remember through a run. Its subclass has the fields."""


@dataclass(frozen=True, eq=False, kw_only=True)
class State:
    progress: Progress
    heritage: Heritage
    attendance: Attendance
    scoring: Scoring[Scores] = field(default_factory=Scoring)
    notes: Notes
    shape: Shape
    model: Model  # in training
    served: Model | None = None  # the best so far
    memory: Memory = field(default_factory=dict)  # of the shared optimizer, or of a task's own stage
    ranges: Floats  # of the next update's fixed-point coding

    @property
    def position(self) -> Position:
        return self.progress.position

    @property
    def origin(self) -> Origin:
        return self.heritage.origin

    @property
    def done(self) -> bool:
        return self.progress.stage == "done"

    @property
    def is_version(self) -> bool:
        """Whether its run has finished a model."""
        return self.done and self.served is not None and not self.progress.failure

    @property
    def is_untrained(self) -> bool:
        """Whether it is a version that no rows went into, as too few names could be shared."""
        return self.is_version and self.progress.untrained

    @property
    def next_version(self) -> int:
        """The number of the model that a new run would make."""
        return self.heritage.version + self.is_version

    @property
    def model_hash(self) -> str:
        return self.model.hash

    @property
    def scores(self) -> Scores | None:
        return self.scoring.served if self.done else self.scoring.latest

    @property
    def lineage(self) -> Lineage:
        return Lineage(self.origin, tuple(self.attendance.credit)[-MAX_MEMBERS:])

    def at_stage(self, stage: str) -> "State":
        return replace(self, progress=replace(self.progress, stage=stage))


def short_hash(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:32]
