"""Each member takes one step with an AdamW of its own, and the models are averaged. Skew defeats it."""

import numpy as np

from fedp2p.model import Floats
from fedp2p.strategies import recipe
from fedp2p.strategies.adam import adam_direction
from fedp2p.strategies.learner import Learner
from fedp2p.strategies.strategy import Assignment, Memory
from fedp2p.strategies.sync import WEIGHT_DECAY, Sync


class Average(Sync):
    async def update(self, learner: Learner, assignment: Assignment) -> Floats:
        direction, memory = adam_direction(await super().update(learner, assignment), assignment.own)
        assignment.own.update(memory)
        return direction

    def apply(
        self, values: Floats, mean: Floats, shared: Memory, step: int, steps: int
    ) -> tuple[Floats, Memory]:
        rate = np.float32(recipe.sync_rate(self.plan, step, steps))
        direction: Floats = mean + np.float32(WEIGHT_DECAY) * values
        return values - rate * direction, {}
