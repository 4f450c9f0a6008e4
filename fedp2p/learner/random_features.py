"""The fixed, random features of a wide head. With them, a linear solve comes close to a kernel machine."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

GAIN = 0.5  # the spread of a feature before its GELU; sharper bends generalise less


def draw_directions(count: int, width: int, seed: int, draw: int = 0) -> Tensor:
    """(count, width). The first of them don't depend on `count`, so a head may use only those."""
    # NumPy promises that this generator's stream never changes, so all peers draw the same values.
    values = np.random.RandomState([seed, 1, *divmod(draw, 2**32)] if draw else [seed, 1]).standard_normal(
        (count, width)
    )
    return torch.from_numpy((values * GAIN / math.sqrt(width)).astype(np.float32))


def normalized(vectors: Tensor) -> Tensor:
    """To one length, in the way that an export's extra layer can."""
    return functional.layer_norm(vectors, vectors.shape[-1:], eps=1e-12)


def random_features(features: Tensor, directions: Tensor) -> Tensor:
    return functional.gelu(functional.linear(features, directions))
