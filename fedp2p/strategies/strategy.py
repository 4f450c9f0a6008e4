"""The one kind of round, with federated averaging as its plain form."""

import traceback
from dataclasses import dataclass

from fedp2p.config.plan import Plan
from fedp2p.model import Floats, Model
from fedp2p.strategies import recipe
from fedp2p.strategies.learner import Learner, LocalTraining, Turn

Memory = dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Assignment:
    """One member's part in a round."""

    model: Model
    turn: Turn
    shared: Memory  # the same on every member; read only
    own: Memory  # this member's, to change at will; kept until the run ends or the peer restarts


class Strategy:
    """FedAvg (McMahan et al., 2017): local epochs, then the mean of the changes, weighted by rows."""

    trains_locally = True
    precise_steps = 0  # a run's first steps, sent at 32 bits

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def first_ranges(self) -> tuple[float, ...]:
        """A bound on the first update's values. An update has one model-sized part per entry."""
        return (200 * recipe.local_rate(self.plan),)

    def local_training(self, turn: Turn) -> LocalTraining:
        return LocalTraining(turn, recipe.local_rate(self.plan), recipe.local_batch_size(self.plan))

    async def update(self, learner: Learner, assignment: Assignment) -> Floats:
        return (await learner.train(assignment.model, self.local_training(assignment.turn))).change

    def apply(
        self, values: Floats, mean: Floats, shared: Memory, step: int, steps: int
    ) -> tuple[Floats, Memory]:
        """The next values and shared memory, as new arrays. `shared` is empty at a run's first step.

        Every member computes this and must get the same bits, so use only + - * / and square roots,
        element by element.
        """
        return values + mean, shared


def blame(method: str, error: Exception) -> str:
    """Other members are told this, so it has a file's name and not its path."""
    frame, line = list(traceback.walk_tb(error.__traceback__))[-1]
    place = f"{frame.f_code.co_filename.rpartition('/')[2]}:{line}"
    return f"the strategy's {method} raised {type(error).__name__}: {error} (at {place})"
