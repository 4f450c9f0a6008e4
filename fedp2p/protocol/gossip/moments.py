"""Peers average their Adams' two moments, and not each step's gradient. This is the drift correction.

A pool of one gradient would be empty whenever its peer had just stepped or was still computing, and so
would mix badly. Momentum is always there to be averaged, and a step adds only a tenth to it.

What is left of a peer's own labels in its momentum cancels in the mean model only if all peers divide
by the same scale. Otherwise those with small gradients, the holders of common labels, would win.
"""

import numpy as np

from fedp2p.algorithms.model import Floats
from fedp2p.algorithms.strategies.adam import BETAS
from fedp2p.algorithms.strategies.strategy import Memory
from fedp2p.protocol.gossip.exchange import Pool
from fedp2p.protocol.gossip.packing import Bits

DECAY = np.float32(BETAS[0])


class Moments:
    def __init__(self, memory: Memory, size: int, topic: str, rows: int, bits: Bits) -> None:
        """`memory` is empty unless this peer resumes or adopts a state."""
        zeros = np.zeros(size, np.float32)
        self._left = memory.get("first", zeros) * (DECAY / (1 - DECAY))
        self._lent = _scale(memory) if memory else zeros
        self.momentum = Pool("gradient", topic, self._left.copy(), rows, bits)  # the decayed sum of gradients
        self.scale = Pool("scale", topic, self._lent.copy(), rows, 16)  # their root mean square

    def add(self, gradient: Floats) -> None:
        self.momentum.values += gradient

    def take(self, memory: Memory) -> tuple[Floats, Memory]:
        """A gradient and a memory that bring this peer's Adam to the pools' moments. Over all peers and
        steps, the gradients taken add up to those added."""
        gradient = self.momentum.values - self._left
        self.momentum.values *= DECAY
        self._left, self._lent = self.momentum.values.copy(), self.scale.values.copy()
        return gradient, memory and memory | {"second": np.square(self._lent) * (1 - memory["powers"][1])}

    def give_back(self, memory: Memory) -> None:
        """After the step. What partners moved meanwhile is kept."""
        self.scale.values += _scale(memory) - self._lent


def _scale(memory: Memory) -> Floats:
    scale: Floats = np.sqrt(memory["second"] / (1 - memory["powers"][1]))
    return scale
