"""Peers average their optimizers' momentum, and not each step's gradient.

A pool that held one gradient would be empty whenever its peer had just stepped or was still computing,
and so would mix badly: on one-class peers, each optimizer would lean to its own label. Momentum is
always there to be averaged, and a step adds only a tenth to it. This is the drift correction.
"""

import numpy as np

from fedp2p.model import Floats
from fedp2p.protocol.gossip.exchange import Pool
from fedp2p.protocol.strategies.adam import BETAS

DECAY = np.float32(BETAS[0])


class Momentum:
    def __init__(self, pool: Pool) -> None:
        """The pool holds the decayed sum of gradients, which is Adam's first moment over 1 - DECAY."""
        self.pool = pool
        self._left = pool.values.copy()

    def add(self, gradient: Floats) -> None:
        self.pool.values += gradient

    def take(self) -> Floats:
        """The gradient that brings this peer's Adam to the pool's momentum. Over all peers and steps, what
        is taken adds up to what was added."""
        gradient = self.pool.values - self._left
        self.pool.values *= DECAY
        self._left = self.pool.values.copy()
        return gradient


def inherited(first_moment: Floats | None, size: int) -> Floats:
    """A pool's values for a peer that resumes or adopts a state."""
    return np.zeros(size, np.float32) if first_moment is None else first_moment * (DECAY / (1 - DECAY))
