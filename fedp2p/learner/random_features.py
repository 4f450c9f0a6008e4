"""The fixed, random features of a wide head. With them, a linear solve comes close to a kernel machine."""

import torch
from torch import Tensor
from torch.nn import functional

from fedp2p.learner.directions import random_directions


def draw_directions(count: int, width: int, seed: int, draw: int = 0) -> Tensor:
    return torch.from_numpy(random_directions(count, width, seed, draw))


def normalized(vectors: Tensor) -> Tensor:
    """To one length, in the way that an export's extra layer can."""
    return functional.layer_norm(vectors, vectors.shape[-1:], eps=1e-12)


def random_features(features: Tensor, directions: Tensor) -> Tensor:
    return functional.gelu(functional.linear(features, directions))
