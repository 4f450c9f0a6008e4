"""The directions of a wide head's random features. Imports no torch, as the head's solver needs them too."""

import math

import numpy as np

from fedp2p.model import Floats

GAIN = 0.5  # the spread of a feature before its GELU; sharper bends generalise less


def random_directions(count: int, width: int, seed: int, draw: int = 0) -> Floats:
    """(count, width). The first of them don't depend on `count`, so a head may use only those."""
    # NumPy promises that this generator's stream never changes, so all peers draw the same values.
    values = np.random.RandomState([seed, 1, *divmod(draw, 2**32)] if draw else [seed, 1]).standard_normal(
        (count, width)
    )
    return (values * GAIN / math.sqrt(width)).astype(np.float32)
