"""A plan's whole classifier: frozen layers, trained layers, pooling, hidden layers and the head."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from fedp2p.algorithms.model import Model
from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.learner.body import Body
from fedp2p.learner.cache.disk import features_folder
from fedp2p.learner.cache.frozen import FrozenWork
from fedp2p.learner.device import has_fast_bfloat16
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.forward import ACTIVATIONS, Encoder, Packing
from fedp2p.learner.encoder.standardizer import SENTENCES, Standardizer
from fedp2p.learner.encoder.tokens import TextReader, Tokens
from fedp2p.learner.encoder.weights import Weights, load_weights


@dataclass(frozen=True, eq=False)
class Parameters:
    """A model as tensors. Those that the plan trains are views of `flat`, and their gradients of its."""

    flat: Tensor
    weights: Weights
    head: Tensor
    frame: Tensor
    encoder_is_pretrained: bool


class Classifier:
    def __init__(self, plan: Plan, folder: Path, cache_folder: Path | None, device: torch.device) -> None:
        self.plan, self.folder, self.device = plan, folder, device
        self.architecture = Architecture.read(folder)
        self.max_tokens = min(plan.max_length, self.architecture.max_tokens)
        self.reader = TextReader(folder, self.max_tokens)
        self.pretrained = load_weights(folder, cache_folder, bfloat16=has_fast_bfloat16(device))
        pretrained, self._narrow = (
            {name: weight.to(device) for name, weight in weights.items()}
            for weights in (self.pretrained.tensors, self.pretrained.narrow)
        )
        self.body = Body(plan, self.architecture, pretrained)
        features = features_folder(cache_folder, self.architecture.digest())
        self.frozen = FrozenWork(
            self.architecture, pretrained | self._narrow, self.body.frozen_layers, plan.pooling, features
        )

    @cached_property
    def standardizer(self) -> Standardizer:
        self.frozen.refresh()
        return Standardizer.of(self.frozen.pooled([self.reader.tokens(text) for text in SENTENCES]))

    def absolute_values(self, model: Model) -> Tensor:
        """A copy of the model's values, with the body's origin added."""
        flat = torch.tensor(model.values, device=self.device)
        for name, change in self.body.views(flat).items():
            change += self.body.origin[name]
        return flat

    def parameters(self, model: Model, *, trainable: bool = False) -> Parameters:
        if model.shape != self.body.shape:
            raise BadInput("the model's size doesn't fit its plan and encoder: use the --model that made it")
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
        frame = torch.tensor(model.frame, device=self.device)
        return Parameters(flat, self.body.origin | trained, trained["head"], frame, untouched)

    def features(
        self,
        parameters: Parameters,
        rows: Sequence[Tokens],
        *,
        afresh: bool = False,
        dropout: torch.Generator | None = None,
    ) -> Tensor:
        """The output layer's input: (rows, width)."""
        features = self.standardizer.apply(
            (self._pooled_afresh if afresh else self._pooled)(parameters, rows)
        )
        if not self.plan.hidden:
            return self._drop(features, dropout)
        for layer in range(len(self.plan.hidden)):
            weight, bias = (parameters.weights[f"hidden.{layer}.{kind}"] for kind in ("weight", "bias"))
            features = ACTIVATIONS[self.plan.activation](functional.linear(features, weight, bias))
            features = self._drop(features, dropout)
        return features

    def logits(self, parameters: Parameters, features: Tensor) -> Tensor:
        framed = (features - parameters.frame[0]) * parameters.frame[1]
        return functional.linear(framed, parameters.head[:, :-1], parameters.head[:, -1])

    def _pooled(self, parameters: Parameters, rows: Sequence[Tokens]) -> Tensor:
        if parameters.encoder_is_pretrained:
            return self.frozen.pooled(rows)
        full = self.plan.tune == "full"
        encoder = Encoder(self.architecture, parameters.weights | ({} if full else self._narrow))
        states = encoder.embed(rows) if full else self.frozen.states(rows)
        with self.frozen.precision():
            packing = Packing([len(row) for row in rows], self.device)
            return encoder.pool(states, packing, self.body.frozen_layers, self.plan.pooling).float()

    def _pooled_afresh(self, parameters: Parameters, rows: Sequence[Tokens]) -> Tensor:
        """In float32, as an export computes it, and with no trace of the rows in the cache."""
        encoder = Encoder(self.architecture, parameters.weights)
        packing = Packing([len(row) for row in rows], self.device)
        return encoder.pool(encoder.embed(rows), packing, 0, self.plan.pooling)

    def _head_of(self, flat: Tensor) -> Tensor:
        return flat[self.body.shape.body :].view(-1, self.body.shape.width + 1)

    def _drop(self, features: Tensor, dropout: torch.Generator | None) -> Tensor:
        if dropout is None or self.plan.dropout == 0:
            return features
        kept = torch.rand(features.shape, generator=dropout) >= self.plan.dropout
        return features * kept.to(self.device) / (1 - self.plan.dropout)
