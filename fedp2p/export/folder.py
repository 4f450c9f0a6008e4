"""A trained model as a standard Hugging Face folder, which loads without fedp2p."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from msgspec import structs
from safetensors.torch import save_file
from torch import Tensor

from fedp2p.export.card import card_text, write_card
from fedp2p.export.encoder import Dense, encoder_state, fits_stock_classifier, folded
from fedp2p.export.head_layer import fits_head_layer, head_layer
from fedp2p.export.manifest import FAMILIARITY_FILE, HEAD_FILE, Manifest, ModelCard
from fedp2p.export.tokenizer import save_tokenizer
from fedp2p.export.usage import own_head_usage, stock_usage
from fedp2p.learner.encoder.weights import Weights
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.network import ClassifierNetwork, ClassifierParameters

# Each stock head is a square dense layer on the first token, an activation, and the classifier.
STOCK_HEADS = {
    "distilbert": ("pre_classifier", "relu", "classifier"),
    "bert": ("bert.pooler.dense", "tanh", "classifier"),
}
ROBERTA_HEAD = ("classifier.dense", "tanh", "classifier.out_proj")
TANH_SHRINK = 2048  # tanh(x / 2048) * 2048 is within 0.001 of x for logits up to 20
RELU_SHIFT = 64  # a logit this far below zero has no probability left to lose


def export(backbone: ClassifierNetwork, model: Classifier, folder: Path, card: ModelCard) -> str | None:
    """Returns a note if no stock class can hold the head."""
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    plan, calibration = backbone.plan, model.calibration
    manifest = Manifest.of(card, plan, model, backbone.max_tokens)
    parameters = backbone.parameters(_centred(model.as_calibrated()))
    layers = _head_layers(backbone, parameters)
    stock_head, extra_layer = _for_the_pipeline(backbone, parameters, layers)
    folder.mkdir(parents=True, exist_ok=True)
    _stock_model(backbone, model, parameters.weights | extra_layer, stock_head).save_pretrained(folder)
    save_tokenizer(backbone.reader.tokenizer, backbone.max_tokens, folder)
    below = _below_the_output(backbone, parameters, layers, standardized=bool(extra_layer))
    if stock_head is None:
        save_file(below | _output_layer(parameters, layers), folder / HEAD_FILE)
    elif calibration.lowers_strange_texts:
        arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in below.items()}
        np.savez(folder / FAMILIARITY_FILE, **arrays)
        manifest = structs.replace(manifest, familiarity_layer=backbone.architecture.depth)
    manifest.write(folder)
    usage = own_head_usage(plan, calibration) if stock_head is None else stock_usage(calibration)
    write_card(folder, card_text(card, plan, model.labels, usage))
    if stock_head is not None:
        return None
    return (
        "no stock transformers class holds this classifier, so pipeline() can't use the folder: "
        f"use fedp2p.load, or AutoModel and the head in {HEAD_FILE}, as its README.md shows"
    )


def _centred(model: Classifier) -> Classifier:
    """Softmax ignores what all logits share, and small logits pass through the stock layers best."""
    if model.multi_label:
        return model
    wide = model.wide - model.wide.mean(axis=0) if model.wide.size else model.wide
    return model.with_head(model.head - model.head.mean(axis=0), model.feature_scaling, wide)


def _head_layers(backbone: ClassifierNetwork, parameters: ClassifierParameters) -> list[Dense]:
    """The dense layers from the standardized vector to the logits, with the frame folded in."""
    weights, head = parameters.weights, parameters.head
    hidden = range(len(backbone.plan.hidden))
    layers = [(weights[f"hidden.{layer}.weight"], weights[f"hidden.{layer}.bias"]) for layer in hidden]
    return [
        *layers,
        folded((head[:, :-1], head[:, -1]), parameters.feature_scaling[0], parameters.feature_scaling[1]),
    ]


def _on_pooled(backbone: ClassifierNetwork, layers: list[Dense]) -> list[Dense]:
    return [folded(layers[0], backbone.standardizer.centre, backbone.standardizer.scale), *layers[1:]]


def _for_the_pipeline(
    backbone: ClassifierNetwork, parameters: ClassifierParameters, layers: list[Dense]
) -> tuple[Weights | None, Weights]:
    """The stock head's tensors, if there can be one, and those of any extra layer below it."""
    if not fits_stock_classifier(backbone):
        return None, {}
    if backbone.plan.pooling == "first" and not backbone.plan.wide:
        return _as_stock_head(backbone, _on_pooled(backbone, layers)), {}
    if not fits_head_layer(backbone, parameters):
        return None, {}
    labels = len(parameters.head)
    first_units = torch.eye(labels, backbone.architecture.width), torch.zeros(labels)
    return _as_stock_head(backbone, [first_units]), head_layer(backbone, parameters, layers[0])


def _below_the_output(
    backbone: ClassifierNetwork, parameters: ClassifierParameters, layers: list[Dense], *, standardized: bool
) -> Weights:
    """From the pooled vector to the features, and where the training rows' features lie."""
    centre, scale = backbone.standardizer.centre, backbone.standardizer.scale
    if standardized:
        centre, scale = torch.zeros_like(centre), torch.ones_like(scale)
    fixed = {"centre": centre, "scale": scale, "usual": parameters.outlier_basis}
    hidden = _named({str(place): layer for place, layer in enumerate(layers[:-1])})
    return hidden | {name: tensor.cpu().clone().contiguous() for name, tensor in fixed.items()}


def _output_layer(parameters: ClassifierParameters, layers: list[Dense]) -> Weights:
    (linear, bias), count = layers[-1], parameters.wide.shape[1]
    weight = torch.cat([linear, parameters.wide.reshape(len(bias), count)], dim=1)
    random = parameters.directions[:count].cpu().clone()
    return _named({str(len(layers) - 1): (weight, bias)}) | {"random": random}


def _as_stock_head(backbone: ClassifierNetwork, layers: list[Dense]) -> dict[str, Tensor] | None:
    plan, width = backbone.plan, backbone.architecture.width
    first_name, activation, last_name = STOCK_HEADS.get(backbone.architecture.family, ROBERTA_HEAD)
    fits = not plan.hidden or (len(plan.hidden) == 1 and plan.activation == activation)
    spare_units = width - len(layers[0][1])
    if not fits or spare_units < 0:
        return None
    first, last = layers if plan.hidden else _through_activation(layers[0], activation)
    pad = torch.nn.functional.pad
    first = pad(first[0], (0, 0, 0, spare_units)), pad(first[1], (0, spare_units))
    return _named({first_name: first, last_name: (pad(last[0], (0, spare_units)), last[1])})


def _through_activation(layer: Dense, activation: str) -> list[Dense]:
    """One linear layer as two, which keep its outputs where the activation between them is linear."""
    weight, bias = layer
    identity = torch.eye(len(bias))
    if activation == "relu":
        return [(weight, bias + RELU_SHIFT), (identity, torch.full_like(bias, -RELU_SHIFT))]
    return [(weight / TANH_SHRINK, bias / TANH_SHRINK), (identity * TANH_SHRINK, torch.zeros_like(bias))]


def _stock_model(
    backbone: ClassifierNetwork, model: Classifier, weights: Weights, stock_head: Weights | None
) -> Any:
    config = transformers.AutoConfig.from_pretrained(backbone.folder, trust_remote_code=False)
    config.id2label = dict(enumerate(model.labels))
    config.label2id = {label: place for place, label in enumerate(model.labels)}
    config.problem_type = f"{'multi' if model.multi_label else 'single'}_label_classification"
    config.name_or_path = ""
    config.tokenizer_class = None  # tokenizer_config.json names it
    if (extra := weights.get(f"{backbone.architecture.depth}.up.bias")) is not None:
        config.num_hidden_layers += 1
        inner_width = "hidden_dim" if backbone.architecture.family == "distilbert" else "intermediate_size"
        setattr(config, inner_width, max(len(extra), backbone.architecture.inner_width))
    kind: Any = transformers.AutoModelForSequenceClassification if stock_head else transformers.AutoModel
    with torch.device("meta"):
        stock = kind.from_config(config, dtype=torch.float32, trust_remote_code=False)
    stock.load_state_dict(encoder_state(backbone, weights, stock) | (stock_head or {}), assign=True)
    return stock


def _named(layers: dict[str, Dense]) -> dict[str, Tensor]:
    return {
        f"{name}.{role}": tensor.float().cpu().clone(memory_format=torch.contiguous_format)
        for name, layer in layers.items()
        for role, tensor in zip(("weight", "bias"), layer, strict=True)
    }
