"""An export's encoder weights, with the adapters merged in."""

from typing import Any

import torch
from torch import Tensor

from fedp2p.learner.classifier import Classifier
from fedp2p.learner.encoder.architecture import our_name
from fedp2p.learner.encoder.forward import ADAPTER_SCALE
from fedp2p.learner.encoder.weights import Weights


def fits_stock_classifier(classifier: Classifier) -> bool:
    """Whether the encoder, and the way that it reads texts, allow an export for the stock pipeline."""
    return classifier.architecture.covered and classifier.plan.pieces == 1


def encoder_state(classifier: Classifier, weights: Weights, stock: Any) -> Weights:
    """A whole state for a transformers model. What is no part of the encoder, such as a pooler, is zero.

    So are the feed-forward units that a layer gains because the head's layer is wider.
    """
    state = {}
    for theirs, placeholder in stock.state_dict().items():
        ours = our_name(theirs) if classifier.architecture.covered else theirs
        if ours in weights:
            tensor = _merged(weights, ours).cpu()
            state[theirs] = tensor.new_zeros(placeholder.shape)
            state[theirs][tuple(map(slice, tensor.shape))] = tensor
        else:
            state[theirs] = classifier.pretrained.buffers.get(theirs, torch.zeros(placeholder.shape)).cpu()
    return state


def merged_weights(classifier: Classifier, weights: Weights) -> Weights:
    return {name: _merged(weights, name).cpu() for name in classifier.pretrained.tensors}


def _merged(weights: Weights, name: str) -> Tensor:
    part = name.removesuffix(".weight")
    if f"{part}.B" not in weights:
        return weights[name]
    return torch.addmm(weights[name], weights[f"{part}.B"], weights[f"{part}.A"], alpha=ADAPTER_SCALE)
