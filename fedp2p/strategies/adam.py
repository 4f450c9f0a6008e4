"""Adam (Kingma and Ba, 2015), in operations that give the same bits on every machine."""

import numpy as np

from fedp2p.model import Floats
from fedp2p.strategies.strategy import Memory

BETAS = (0.9, 0.999)


def adam_direction(
    gradient: Floats, memory: Memory, betas: tuple[float, float] = BETAS, epsilon: float = 1e-8
) -> tuple[Floats, Memory]:
    beta = np.array(betas, np.float32)
    rest = np.float32(1) - beta
    zero = np.float32(0)
    first = beta[0] * memory.get("first", zero) + rest[0] * gradient
    second = beta[1] * memory.get("second", zero) + rest[1] * (gradient * gradient)
    powers = beta * memory.get("powers", np.float32(1))  # a running product: pow() differs between machines
    bias = np.float32(1) - powers
    direction = (first / bias[0]) / (np.sqrt(second / bias[1]) + np.float32(epsilon))
    return direction, {"first": first, "second": second, "powers": powers}
