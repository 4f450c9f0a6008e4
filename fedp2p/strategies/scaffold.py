"""SCAFFOLD (Karimireddy et al., 2020): each local gradient is corrected by how far this member's
gradients were from the federation's in its last round.

A control is the mean gradient of a round, which the paper's second option comes to under plain
steps. The correction is made before the local Adam. An update is the change, then the new control.
"""

from dataclasses import replace

import numpy as np

from fedp2p.model import Floats
from fedp2p.strategies.learner import Learner
from fedp2p.strategies.strategy import Assignment, Memory, Strategy

GRADIENT_RANGE = 4.0


class Scaffold(Strategy):
    def first_ranges(self) -> tuple[float, ...]:
        return (*super().first_ranges(), GRADIENT_RANGE)

    async def update(self, learner: Learner, assignment: Assignment) -> Floats:
        shared, own = assignment.shared.get("control"), assignment.own.get("control")
        correction = np.zeros_like(assignment.model.values) if shared is None or own is None else shared - own
        training = replace(self.local_training(assignment.turn), correction=correction)
        result = await learner.train(assignment.model, training)
        assert result.mean_gradient is not None
        assignment.own["control"] = result.mean_gradient
        return np.concatenate([result.change, result.mean_gradient])

    def apply(
        self, values: Floats, mean: Floats, shared: Memory, step: int, steps: int
    ) -> tuple[Floats, Memory]:
        return values + mean[: values.size], {"control": mean[values.size :].copy()}
