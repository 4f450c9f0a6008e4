"""One gradient per member under a shared AdamW. That is pooled minibatch training, under any skew."""

import numpy as np

from fedp2p.model import Floats
from fedp2p.strategies import recipe
from fedp2p.strategies.adam import adam_direction
from fedp2p.strategies.learner import Learner
from fedp2p.strategies.strategy import Assignment, Memory, Strategy

WEIGHT_DECAY = 0.01


class Sync(Strategy):
    trains_locally = False
    precise_steps = 4  # LoRA's gradients start at zero, and take these to show their size

    def first_ranges(self) -> tuple[float, ...]:
        return (16.0,)

    async def update(self, learner: Learner, assignment: Assignment) -> Floats:
        return await learner.gradient(assignment.model, assignment.turn)

    def apply(
        self, values: Floats, mean: Floats, shared: Memory, step: int, steps: int
    ) -> tuple[Floats, Memory]:
        direction, shared = adam_direction(mean, shared)
        if self.plan.private:
            return values - np.float32(recipe.private_rate(self.plan, step, steps)) * direction, shared
        rate = np.float32(recipe.sync_rate(self.plan, step, steps))
        direction += np.float32(WEIGHT_DECAY) * values
        return values - rate * direction, shared
