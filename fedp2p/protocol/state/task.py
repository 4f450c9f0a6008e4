"""All that depends on what is learnt. The rest of the protocol asks a `Task`, and knows no more than this."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from msgspec import structs

from fedp2p.config.plan import Plan, PlanFlags
from fedp2p.data.spelling import merged
from fedp2p.model import Doubles, Model, Shape
from fedp2p.protocol.records import Member, Participants
from fedp2p.protocol.state.scores import Scores
from fedp2p.protocol.state.state import Notes, State
from fedp2p.strategies import recipe

if TYPE_CHECKING:
    from fedp2p.protocol.sums.kinds import Sum


@dataclass(frozen=True)
class Scored:
    scores: Scores
    model: Model  # as those scores have calibrated it


class Task(ABC):
    """By default a run is steps with a score now and then.

    Every member must get the same bits from each method.
    """

    # "module:class" of its `Worker`, which has the loss. By name, as only the learner's process needs torch.
    worker: ClassVar[str]
    model_type: ClassVar[type[Model]] = Model
    scores_type: ClassVar[type[Scores]] = Scores
    notes_type: ClassVar[type[Notes]] = Notes
    noun: ClassVar[str] = "name"  # of one of a schema's, in messages
    fewest_names: ClassVar[int] = 2  # that leave something to learn, once the rare ones are kept out
    schedule: ClassVar[recipe.Schedule] = recipe.USUAL
    defaults: ClassVar[PlanFlags] = {}  # that go before its encoder's

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def strategy_plan(self) -> Plan:
        """The plan as the strategy sees it, which sets its rates. By default no output layer is solved."""
        return structs.replace(self.plan, start="zero")

    # The schema

    @property
    def fixed_schema(self) -> tuple[str, ...] | None:
        """If the plan has settled it, and members' offers have no say."""
        return None

    def schema_for(self, members: Sequence[Member], earlier: tuple[str, ...]) -> tuple[str, ...]:
        return self.fixed_schema or merged([member.schema for member in members], earlier)

    def objection(self, schema: Collection[str]) -> str:
        """Why no run may start with this schema, or ""."""
        return ""

    # The model

    @abstractmethod
    def blank(self, shape: Shape, schema: tuple[str, ...], seed: int) -> Model:
        """`seed` is 0 in a federation's first run, and later follows from the founders' rows."""

    @abstractmethod
    def largest_model(self, shape: Shape) -> tuple[int, int]:
        """The most `values` that a model can have, and the most in its other arrays."""

    # The stages

    def sums(self) -> "Mapping[str, type[Sum]]":
        """By stage: its own kinds, and any that take the place of "step" or "score"."""
        return {}

    def started(self, state: State, participants: Participants) -> State:
        return state

    def schedule_of(self, state: State) -> recipe.Schedule:
        """A solved model may leave less for steps to do. The rows of a round stay those of `schedule`."""
        return self.schedule

    def before_steps(self, state: State) -> State:
        """Once a solved model has been scored."""
        return state

    def update_bits(self, state: State) -> int:
        """If the plan names none. The same for all of a run's steps, since their ranges depend on it."""
        return 16

    def stops_early(self, state: State) -> bool:
        """After a score, with steps left."""
        return False

    def stage_after_steps(self, state: State) -> str:
        return "score"

    def finished(self, state: State) -> State:
        return state

    def shortfalls(self, state: State) -> list[str]:
        """What its own stages fell short of in a finished run, in words."""
        return []

    # The scores

    @abstractmethod
    def tally_size(self, model: Model) -> int: ...

    @abstractmethod
    def rows_in(self, model: Model, tally: Doubles) -> float:
        """The most rows that a member's tally speaks for. Infinite if no rows could give it."""

    @abstractmethod
    def scored(self, model: Model, total: Doubles, round_number: int) -> Scored | None:
        """None if the sum covers no row."""

    @abstractmethod
    def worse_version(self, earlier: Scores, later: Scores) -> str:
        """How the later one is clearly worse, or "". Each was scored on the validation rows of its day."""
