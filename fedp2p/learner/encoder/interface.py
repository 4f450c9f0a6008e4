"""What a task asks of an encoder, on the fast path or the general one."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from fedp2p.learner.encoder.tokens import Tokens
from fedp2p.learner.encoder.weights import Pretrained, Weights


class FrozenOutput(NamedTuple):
    """Where a pass resumes."""

    layer: int
    states: Tensor  # what `Encoder.states` gave for the layers below that one


class Encoder(Protocol):
    """A row here is one piece of a text. In weights, "X.A" and "X.B" are a LoRA adapter on "X.weight"."""

    architecture: Architecture
    tokenizer: FolderTokenizer
    pretrained: Pretrained
    cache_name: str  # the same for two encoders of equal weights only if they compute the same

    def dense_parts(self, layers: range) -> list[str]:
        """The names X of these layers' linear parts, in an order that all peers share."""

    def can_cut(self, layers: int) -> bool:
        """Whether a pass can resume from the states of this many layers."""

    def states(self, rows: Sequence[Tokens], layers: int) -> Tensor:
        """What the lowest pretrained layers give, with the rows end to end: (tokens, width)."""

    def token_states(self, weights: Weights, rows: Sequence[Tokens], layers: int) -> Tensor:
        """The same with these weights, and up to all layers."""

    def pool(
        self, weights: Weights, rows: Sequence[Tokens], pooling: str, start: FrozenOutput | None = None
    ) -> Tensor:
        """One vector for each row: (rows, pooled width)."""


def as_cached(states: Tensor) -> Tensor:
    """In float16. Layers that normalize only their inputs let a few states come near its limit."""
    limit = torch.finfo(torch.float16).max
    return states.float().clamp(-limit, limit).half()
