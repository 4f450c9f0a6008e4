"""All of a plan's network below the output layer: frozen and trained layers, pooling, hidden layers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.learner.body import Body
from fedp2p.learner.cache.disk import features_folder
from fedp2p.learner.cache.frozen import FrozenWork
from fedp2p.learner.device import has_fast_bfloat16, has_fast_int8
from fedp2p.learner.encoder.fast import FastEncoder
from fedp2p.learner.encoder.forward import ACTIVATIONS
from fedp2p.learner.encoder.standardizer import SENTENCES, Standardizer
from fedp2p.learner.encoder.tokens import TextReader, Tokens
from fedp2p.learner.encoder.weights import Weights
from fedp2p.learner.opening import open_encoder
from fedp2p.learner.pieces import pool_pieces
from fedp2p.learner.random_features import draw_directions, normalized
from fedp2p.model import Model

MISFIT = "the model's size doesn't fit its plan and encoder: use the --model that made it"


@dataclass(frozen=True, eq=False)
class Parameters:
    """A model as tensors. Those that the plan trains are views of `flat`, and their gradients of its."""

    flat: Tensor
    weights: Weights
    head: Tensor  # (outputs, width + 1)
    encoder_is_pretrained: bool

    def linear(self, features: Tensor) -> Tensor:
        """The output layer."""
        return functional.linear(features, self.head[:, :-1], self.head[:, -1])


class Backbone:
    def __init__(
        self, plan: Plan, folder: Path, cache_folder: Path | None, device: torch.device, digest: str = ""
    ) -> None:
        self.plan, self.folder, self.device = plan, folder, device
        self.encoder = open_encoder(folder, digest, cache_folder, device, bfloat16=has_fast_bfloat16(device))
        self.architecture, self.pretrained = self.encoder.architecture, self.encoder.pretrained
        self.max_tokens = min(plan.max_length, self.architecture.max_tokens)
        self.reader = TextReader(self.encoder.tokenizer, self.max_tokens, plan.prompt, plan.pieces)
        self.body = self._body()
        features = features_folder(cache_folder, self.encoder.cache_name)
        self.frozen = FrozenWork(self.encoder, self.body.frozen_layers, plan.pooling, features, device)
        self.directions_for = lru_cache(maxsize=2)(self._drawn)

    @cached_property
    def standardizer(self) -> Standardizer:
        """In float32 and past the cache, so that a model scores the same on every processor."""
        exact = copy(self.encoder)
        exact.pretrained = replace(self.pretrained, narrow={})
        frozen = FrozenWork(exact, self.body.frozen_layers, self.plan.pooling, None, self.device)
        return Standardizer.of(self._by_pieces([self.reader.tokens(one) for one in SENTENCES], frozen.pooled))

    def pretrained_vectors(self, rows: Sequence[Tokens]) -> Tensor:
        """The untrained encoder's pooled vectors, through the cache."""
        return self._by_pieces(rows, self.frozen.pooled)

    def quickest_frozen_work(self) -> AbstractContextManager[None]:
        return self._rounding_encoder.in_eight_bits() if self._rounding_encoder else nullcontext()

    @cached_property
    def _rounding_encoder(self) -> FastEncoder | None:
        """The encoder, if it is to multiply in 8 bits. That is so only where there is no bfloat16."""
        wanted = has_fast_int8(self.device) and not has_fast_bfloat16(self.device)
        if not (wanted and isinstance(self.encoder, FastEncoder)):
            return None
        trial = [self.reader.tokens(text)[: self.max_tokens] for text in SENTENCES]
        return self.encoder if self.encoder.rounds_well(trial, self.plan.pooling) else None

    @cached_property
    def _narrow_matrices(self) -> Weights:
        """Those under the adapters, in this processor's quickest type."""
        if self.plan.tune == "full":
            return {}
        adapted = range(self.body.frozen_layers, self.architecture.depth)
        if not (encoder := self._rounding_encoder):
            return self.pretrained.narrow
        rounded = encoder.rounded(adapted, backward=True)
        self.pretrained.release_pages()  # steps multiply by the rounded matrices alone
        return rounded

    def absolute_values(self, model: Model) -> Tensor:
        """A copy of the model's values, with the body's origin added."""
        flat = torch.tensor(model.values, device=self.device)
        for name, change in self.body.views(flat).items():
            change += self.body.origin[name]
        return flat

    def parameters(self, model: Model, *, trainable: bool = False) -> Parameters:
        head_size = model.values.size - self.body.shape.body
        if head_size <= 0 or head_size % (self.body.shape.width + 1):
            raise BadInput(MISFIT)
        flat = self.absolute_values(model)
        trained = self.body.views(flat) | {"head": self._head_of(flat)}
        if trainable:
            flat.grad = torch.zeros_like(flat)
            gradients = self.body.views(flat.grad) | {"head": self._head_of(flat.grad)}
            trained = {name: view.detach().requires_grad_() for name, view in trained.items()}
            for name, leaf in trained.items():
                leaf.grad = gradients[name]
        encoder_changes = model.values[: self.body.encoder_size]
        untouched = encoder_changes.size == 0 or not (trainable or encoder_changes.any())
        return Parameters(flat, self.body.origin | trained, trained["head"], untouched)

    def features(
        self,
        parameters: Parameters,
        rows: Sequence[Tokens],
        *,
        afresh: bool = False,
        dropout: torch.Generator | None = None,
    ) -> Tensor:
        """The output layer's input: (rows, width)."""
        pooled = (self._pooled_afresh if afresh else self._pooled)(parameters, rows)
        return self.head_features(parameters, pooled, dropout)

    def head_features(
        self, parameters: Parameters, pooled: Tensor, dropout: torch.Generator | None = None
    ) -> Tensor:
        features = self.standardizer.apply(pooled)
        if not self.plan.hidden:
            return self._drop(normalized(features) if self.plan.wide else features, dropout)
        for layer in range(len(self.plan.hidden)):
            weight, bias = (parameters.weights[f"hidden.{layer}.{kind}"] for kind in ("weight", "bias"))
            features = ACTIVATIONS[self.plan.activation](functional.linear(features, weight, bias))
            features = self._drop(features, dropout)
        return features

    def _body(self) -> Body:
        return Body(self.plan, self.encoder, self.device)

    def _drawn(self, feature_seed: int) -> Tensor:
        return draw_directions(self.plan.wide, self.body.shape.width, self.plan.seed, feature_seed).to(
            self.device
        )

    def _pooled(self, parameters: Parameters, rows: Sequence[Tokens]) -> Tensor:
        if parameters.encoder_is_pretrained:
            return self.pretrained_vectors(rows)
        weights = parameters.weights | self._narrow_matrices

        def pool(pieces: Sequence[Tokens]) -> Tensor:
            start = self.frozen.start(pieces)
            with self.frozen.precision():
                return self.encoder.pool(weights, pieces, self.plan.pooling, start).float()

        return self._by_pieces(rows, pool)

    def _pooled_afresh(self, parameters: Parameters, rows: Sequence[Tokens]) -> Tensor:
        """In float32, as an export computes it, and with no trace of the rows in the cache."""
        return self._by_pieces(
            rows, partial(self.encoder.pool, parameters.weights, pooling=self.plan.pooling)
        )

    def _by_pieces(self, rows: Sequence[Tokens], pool: Callable[[Sequence[Tokens]], Tensor]) -> Tensor:
        return pool_pieces(rows, self.max_tokens, self.plan.pooling, pool)

    def _head_of(self, flat: Tensor) -> Tensor:
        return flat[self.body.shape.body :].view(-1, self.body.shape.width + 1)

    def _drop(self, features: Tensor, dropout: torch.Generator | None) -> Tensor:
        if dropout is None or self.plan.dropout == 0:
            return features
        kept = torch.rand(features.shape, generator=dropout) >= self.plan.dropout
        return features * kept.to(self.device) / (1 - self.plan.dropout)
