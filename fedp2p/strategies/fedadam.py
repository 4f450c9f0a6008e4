"""FedAdam (Reddi et al., 2021): the mean change is the gradient of a shared Adam."""

import numpy as np

from fedp2p.model import Floats
from fedp2p.strategies import recipe
from fedp2p.strategies.adam import adam_direction
from fedp2p.strategies.strategy import Memory, Strategy

# Both in local rates, so that they suit every --tune.
SHARED_RATE = 5.0
ADAPTIVITY = 1.0  # the paper's tau: changes smaller than this are not scaled up


class FedAdam(Strategy):
    def apply(
        self, values: Floats, mean: Floats, shared: Memory, step: int, steps: int
    ) -> tuple[Floats, Memory]:
        rate = recipe.local_rate(self.plan)
        direction, shared = adam_direction(mean, shared, betas=(0.9, 0.99), epsilon=ADAPTIVITY * rate)
        return values + np.float32(SHARED_RATE * rate) * direction, shared
