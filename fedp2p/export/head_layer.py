"""Mean pooling and a wide head as one more encoder layer, which leaves the logits in the first token.

Attention with zero queries and keys is the mean over a text's tokens. The feed-forward block holds the
random features. A layer's two sums and two LayerNorms can't be removed, so they are made harmless: a
branch that is scaled up drowns the residual, and two large constants fix the norm, which makes it linear.
"""

import math

import torch
from torch.nn.functional import pad

from fedp2p.export.encoder import Dense
from fedp2p.learner.encoder.architecture import LAYER_PARTS, ROBERTAS
from fedp2p.learner.encoder.weights import Weights
from fedp2p.tasks.classifier.network import ClassifierNetwork, ClassifierParameters

DROWNING = 2.0**20
BALLAST = 2.0**16
GELU_IS_LINEAR = 8.0  # from here up
UNIT_STEP = 64  # matrix products are quickest on such multiples
FAMILIES = ("bert", "distilbert", *ROBERTAS)  # MPNet adds a bias by position to every layer's attention


def fits_head_layer(backbone: ClassifierNetwork, parameters: ClassifierParameters) -> bool:
    plan, architecture = backbone.plan, backbone.architecture
    return (
        architecture.family in FAMILIES
        and plan.pooling in ("first", "mean")
        and not plan.hidden
        and (architecture.activation == "gelu" or not plan.wide)
        and len(parameters.head) <= architecture.width - 2
    )


def head_layer(backbone: ClassifierNetwork, parameters: ClassifierParameters, head: Dense) -> Weights:
    """The new layer's tensors, and those that change below it. `head` reads standardized features."""
    width, depth = backbone.architecture.width, backbone.architecture.depth
    zeros, identity = torch.zeros(width), torch.eye(width)
    head = head[0].double().cpu(), head[1].double().cpu()
    parts: dict[str, Dense] = dict.fromkeys(LAYER_PARTS, (0 * identity, zeros))
    parts |= {"up": (torch.zeros(0, width), zeros[:0]), "down": (torch.zeros(width, 0), zeros)}
    parts |= {"value": (identity, zeros), "mix_norm": (zeros + 1, zeros)}
    parts["down_norm"] = zeros + BALLAST * math.sqrt(2 / width), zeros
    if backbone.plan.wide:
        parts["mix"] = identity * DROWNING * (backbone.plan.pooling == "mean"), zeros
        parts["up"], parts["down"] = _feed_forward(parameters, head)
    else:
        parts["mix"] = _ballasted(head, width)
    layer = {f"{depth}.{name}": part for name, part in parts.items()}

    centre, scale = backbone.standardizer.centre, backbone.standardizer.scale
    below = f"{depth - 1}.down_norm"
    weights = parameters.weights
    layer[below] = weights[f"{below}.weight"] * scale, (weights[f"{below}.bias"] - centre) * scale
    return {
        f"{name}.{role}": tensor.float()
        for name, part in layer.items()
        for role, tensor in zip(("weight", "bias"), part, strict=True)
    }


def _feed_forward(parameters: ClassifierParameters, head: Dense) -> tuple[Dense, Dense]:
    """The random features, then a unit for each label that carries its linear part through the GELU."""
    (linear, bias), wide = head, parameters.wide.double().cpu()
    labels, (random, width) = len(bias), (wide.shape[1], linear.shape[1])
    shift = linear.norm(dim=1) * math.sqrt(width) + GELU_IS_LINEAR
    spare = -(random + labels) % UNIT_STEP
    up = torch.cat([parameters.directions[:random].cpu(), linear])
    down = torch.cat([wide.reshape(labels, random), torch.eye(labels)], dim=1)
    return (
        (pad(up, (0, 0, 0, spare)), pad(shift, (random, spare))),
        _ballasted((pad(down, (0, spare)), bias - shift), width),
    )


def _ballasted(logits: Dense, width: int) -> Dense:
    """LayerNorm takes away the mean, so the last two units bring that to zero."""
    both = torch.cat([logits[0], logits[1][:, None]], dim=1)
    padded = pad(both, (0, 0, 0, width - len(both)))
    padded[-2:] = -both.sum(dim=0) / 2
    padded[-2:, -1] += torch.tensor([BALLAST, -BALLAST])
    return DROWNING * padded[:, :-1], DROWNING * padded[:, -1]
