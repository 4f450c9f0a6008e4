"""Takes out of a peer's gradient the part that only reflects which rows it holds.

Each peer tracks how its gradients differ from the mixed ones, and offers them less that difference:
a control variate, as in SCAFFOLD and gradient tracking, that costs no message. Mixing conserves the
sum, so the peers' corrections add up to zero and the mean gradient is unchanged.
"""

import numpy as np

from fedp2p.model import Floats

TRACKING_RATE = 0.2


class Drift:
    def __init__(self, size: int) -> None:
        self._bias = np.zeros(size, np.float32)
        self._members: list[str] = []

    def corrected(self, gradient: Floats, members: list[str]) -> Floats:
        if members != self._members:
            self._bias[:], self._members = 0, members  # they add up to zero only over the same members
        return gradient - self._bias

    def observe(self, offered: Floats, mixed: Floats) -> None:
        self._bias += np.float32(TRACKING_RATE) * (offered - mixed)
