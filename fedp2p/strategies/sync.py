"""One gradient per member under a shared AdamW. That is pooled minibatch training, under any skew."""

import math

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
        if self.plan.private:
            return self._private_step(values, mean, shared, steps)
        direction, shared = adam_direction(mean, shared)
        rate = np.float32(recipe.sync_rate(self.plan, step, steps))
        direction += np.float32(WEIGHT_DECAY) * values
        return values - rate * direction, shared

    def _private_step(
        self, values: Floats, mean: Floats, shared: Memory, steps: int
    ) -> tuple[Floats, Memory]:
        """One scale for all values, and no momentum: under noise, both of Adam's moments lose accuracy."""
        square = math.fsum((mean * mean).tolist()) / mean.size  # exact, so the same on every machine
        seen = shared.get("squares", np.zeros(2, np.float32)) + np.array([square, 1], np.float32)
        size = np.sqrt(seen[0] / seen[1]) + np.float32(1e-20)
        rate = np.float32(recipe.private_rate(self.plan, steps, values.size))
        return values - rate * (mean / size), {"squares": seen}
