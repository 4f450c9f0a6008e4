"""The fast path: the hand-written pass as an `Encoder`. It never imports transformers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from fedp2p.learner.encoder import eight_bit
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.forward import ForwardPass, Packing
from fedp2p.learner.encoder.interface import FrozenOutput
from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from fedp2p.learner.encoder.tokens import Tokens
from fedp2p.learner.encoder.weights import Weights, load_weights


class FastEncoder:
    def __init__(self, folder: Path, cache_folder: Path | None, device: torch.device, bfloat16: bool) -> None:
        self.architecture = Architecture.read(folder)
        self.tokenizer = FolderTokenizer.read(folder)
        self.pretrained = load_weights(folder, cache_folder, bfloat16=bfloat16).to(device)
        self.cache_name = self.architecture.digest()
        self._device = device

    def dense_parts(self, layers: range) -> list[str]:
        return self.architecture.dense_parts(layers)

    def can_cut(self, layers: int) -> bool:
        return True

    def states(self, rows: Sequence[Tokens], layers: int) -> Tensor:
        return self.token_states(self.pretrained.mixed, rows, layers)

    def token_states(self, weights: Weights, rows: Sequence[Tokens], layers: int) -> Tensor:
        forward = ForwardPass(self.architecture, weights)
        return forward.run(forward.embed(rows), self._packing(rows), range(layers))

    def pool(
        self, weights: Weights, rows: Sequence[Tokens], pooling: str, start: FrozenOutput | None = None
    ) -> Tensor:
        forward = ForwardPass(self.architecture, weights)
        layer, states = start or FrozenOutput(0, forward.embed(rows))
        return forward.pool(states, self._packing(rows), layer, pooling)

    def rounded(self, layers: range, *, backward: bool = False) -> Weights:
        """Weights to add to a pass's, so that it multiplies by these layers' matrices in 8 bits."""
        return eight_bit.quantized(self.pretrained.tensors, self.dense_parts(layers), backward=backward)

    @contextmanager
    def in_eight_bits(self) -> Iterator[None]:
        """Meanwhile, frozen work uses 8-bit products."""
        exact = self.pretrained
        self.pretrained = replace(exact, tensors=exact.tensors | self.rounded(range(self.architecture.depth)))
        try:
            yield
        finally:
            self.pretrained = exact

    def rounds_well(self, trial: Sequence[Tokens], pooling: str) -> bool:
        """Whether 8-bit products save time, and give nearly the same vectors for `trial`."""
        if self.architecture.width < eight_bit.LEAST_WIDTH:
            return False
        exact = self.pool(self.pretrained.tensors, trial, pooling)
        with self.in_eight_bits():
            return eight_bit.close_enough(self.pool(self.pretrained.tensors, trial, pooling), exact)

    def _packing(self, rows: Sequence[Tokens]) -> Packing:
        return Packing([len(row) for row in rows], self._device)
