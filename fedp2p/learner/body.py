"""Which tensors a plan trains below the output layer, their order in a model's body, and their start."""

import math
from itertools import pairwise

import numpy as np
import torch

from fedp2p.config.plan import Plan
from fedp2p.learner.encoder.interface import Encoder
from fedp2p.learner.encoder.weights import Weights
from fedp2p.model import Shape

RANK = 6
# A frozen A can't turn towards the task or grow, so it is drawn wider and larger.
FROZEN_RANK = 24
FROZEN_GAIN = 4.0
ONE_STEP_STRATEGIES = ("sync", "average")


def adapted_layers(depth: int) -> int:
    return min(depth, max(2, depth // 3))


class Body:
    def __init__(
        self,
        plan: Plan,
        encoder: Encoder,
        device: torch.device,
        layers: range | None = None,
        rank: int = RANK,
    ) -> None:
        """`layers` get the adapters; by default, the top ones."""
        architecture, pretrained = encoder.architecture, encoder.pretrained.tensors
        depth = architecture.depth
        layers = layers or range(depth - adapted_layers(depth), depth)
        self.frozen_layers = {"head": depth, "lora": layers.start, "full": 0}[plan.tune]
        # NumPy promises that this generator's stream never changes, so all peers draw the same values.
        random = np.random.RandomState(plan.seed)
        # Peers that take several steps alone share a frozen A: a mean of products is no product of means.
        trains_a = plan.base_strategy in ONE_STEP_STRATEGIES
        adapters = (
            _adapters(encoder, layers, rank if trains_a else None, random) if plan.tune == "lora" else {}
        )
        widths = (architecture.width * (2 if plan.pooling == "minmax" else 1), *plan.hidden)
        hidden = _hidden_layers(widths, random)
        self.origin = pretrained | {name: new.to(device) for name, new in (adapters | hidden).items()}

        adapted = [name for name in adapters if trains_a or name.endswith(".B")]
        in_encoder = list(pretrained) if plan.tune == "full" else adapted
        self._sizes = {name: self.origin[name].numel() for name in [*in_encoder, *hidden]}
        self.encoder_size = sum(self._sizes[name] for name in in_encoder)
        self.shape = Shape(sum(self._sizes.values()), widths[-1])

    def views(self, flat: torch.Tensor) -> Weights:
        """The body's part of a flat tensor, by name. The pieces share its memory."""
        pieces = torch.split(flat[: self.shape.body], list(self._sizes.values()))
        return {name: part.view_as(self.origin[name]) for name, part in zip(self._sizes, pieces, strict=True)}


def _adapters(
    encoder: Encoder, layers: range, trained_rank: int | None, random: np.random.RandomState
) -> Weights:
    rank, gain = (trained_rank, 1.0) if trained_rank else (FROZEN_RANK, FROZEN_GAIN)
    adapters = {}
    for part in encoder.dense_parts(layers):
        outputs, inputs = encoder.pretrained.tensors[f"{part}.weight"].shape
        adapters[f"{part}.A"] = gain * _draw(rank, inputs, random)
        adapters[f"{part}.B"] = torch.zeros(outputs, rank)
    return adapters


def _hidden_layers(widths: tuple[int, ...], random: np.random.RandomState) -> Weights:
    layers = {}
    for layer, (inputs, outputs) in enumerate(pairwise(widths)):
        layers[f"hidden.{layer}.weight"] = _draw(outputs, inputs, random)
        layers[f"hidden.{layer}.bias"] = torch.zeros(outputs)
    return layers


def _draw(outputs: int, inputs: int, random: np.random.RandomState) -> torch.Tensor:
    values = (2 * random.random_sample((outputs, inputs)) - 1) / math.sqrt(inputs)
    return torch.from_numpy(values.astype(np.float32))
