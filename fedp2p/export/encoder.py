"""An export's encoder weights, with the adapters merged in."""

from typing import Any

import torch
from torch import Tensor

from fedp2p.learner.backbone import Backbone
from fedp2p.learner.encoder.architecture import our_name
from fedp2p.learner.encoder.weights import ADAPTER_SCALE, Weights

Dense = tuple[Tensor, Tensor]  # weight (outputs, inputs), bias (outputs,)


def fits_stock_classifier(backbone: Backbone) -> bool:
    """Whether the encoder, and the way that it reads texts, allow an export for the stock pipeline."""
    return backbone.architecture.covered and backbone.plan.pieces == 1


def encoder_state(backbone: Backbone, weights: Weights, stock: Any) -> Weights:
    """A whole state for a transformers model. What is no part of the encoder, such as a pooler, is zero.

    So are the feed-forward units that a layer gains because the head's layer is wider.
    """
    state = {}
    for theirs, placeholder in stock.state_dict().items():
        ours = our_name(theirs) if backbone.architecture.covered else theirs
        if ours in weights:
            tensor = _merged(weights, ours).cpu()
            state[theirs] = tensor.new_zeros(placeholder.shape)
            state[theirs][tuple(map(slice, tensor.shape))] = tensor
        else:
            state[theirs] = backbone.pretrained.buffers.get(theirs, torch.zeros(placeholder.shape)).cpu()
    return state


def merged_weights(backbone: Backbone, weights: Weights) -> Weights:
    return {name: _merged(weights, name).cpu() for name in backbone.pretrained.tensors}


def folded(layer: Dense, centre: Tensor, scale: Tensor) -> Dense:
    """The layer that does to x what this one does to (x - centre) * scale."""
    weight = layer[0].double() * scale
    return weight, layer[1] - weight @ centre.double()


def _merged(weights: Weights, name: str) -> Tensor:
    part = name.removesuffix(".weight")
    if f"{part}.B" not in weights:
        return weights[name]
    return torch.addmm(weights[name], weights[f"{part}.B"], weights[f"{part}.A"], alpha=ADAPTER_SCALE)
