"""All that the protocol asks of a peer's rows. Every answer is a sum or a mean, never a row."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from fedp2p.errors import Failure
from fedp2p.model import Doubles, Floats, Model, Shape

P = ParamSpec("P")
T = TypeVar("T")


class LearnerError(Failure):
    """The learner could not answer: it died, hung or ran out of memory."""


@dataclass(frozen=True)
class Turn:
    """Positions `start` to `start + rows` in an endless series of shuffles of the training rows."""

    seed: int
    start: int
    rows: int


@dataclass(frozen=True, eq=False)
class LocalTraining:
    """Several optimizer steps on one peer."""

    turn: Turn
    rate: float
    batch_size: int
    proximal: float = 0.0  # pull towards the shared model, as in FedProx
    correction: Floats | None = None  # added to every gradient, as in SCAFFOLD


@dataclass(frozen=True, eq=False)
class LocalResult:
    change: Floats
    mean_gradient: Floats | None  # before the correction; kept only if one was given


@dataclass(frozen=True)
class Holdings:
    """The public facts about a prepared learner."""

    shape: Shape
    schema: tuple[str, ...]  # all the names that its rows have, sorted
    training_rows: int
    validation_rows: int
    long_rows: int = 0  # that pass the token limit; unlike the rest, never told to members
    people: int | None = None  # under --epsilon with a group column, the groups among the training rows
    # Names of so few rows that a model would give those away. With each, the training rows and validation
    # rows that are left out of a model that lacks it.
    rare: dict[str, tuple[int, int]] = field(default_factory=dict)


class Learner(Protocol):
    """Calls run one at a time, in order. A caller may be cancelled; its answer is then thrown away.

    A model's schema includes all of this learner's but rare ones. Any call may raise `LearnerError`.
    """

    @property
    def ticks(self) -> int:
        """Grows with every batch or wait for a core, so that a slow learner can be told from a hung one."""

    async def gradient(self, model: Model, turn: Turn) -> Floats:
        """The mean gradient of the loss over the turn's rows, shaped like `model.values`."""

    async def train(self, model: Model, training: LocalTraining) -> LocalResult:
        """Train a copy of the model and say how its values changed."""

    async def score(self, model: Model, sample: Turn | None = None) -> Doubles:
        """The task's tally of the validation rows, or of a sample of them."""

    async def ask(self, call: Callable[Concatenate[Any, P], T], /, *arguments: P.args, **_: P.kwargs) -> T:
        """For a task's own calls. `call` has the name and the types of a method of the task's worker."""
