"""The whole classifier as one ONNX graph, from token ids to scores, traced from what `predict` runs."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fedp2p.errors import Failure
from fedp2p.export.encoder import encoder_state, merged_weights
from fedp2p.export.onnx.runner import INPUTS, OUTPUT
from fedp2p.learner.encoder.fast import FastEncoder
from fedp2p.learner.encoder.forward import ForwardPass, Packing, pool_tokens
from fedp2p.learner.encoder.weights import Weights
from fedp2p.learner.pieces import combine
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.network import ClassifierNetwork

OPSET = 20  # the first with GELU
ENCODER_SCOPE = "/encoder/"  # the start of its nodes' names


def trace(backbone: ClassifierNetwork, model: Classifier) -> onnx.ModelProto:
    """Inputs are (texts, tokens), padded on the right. If texts are read in pieces, they are one text's."""
    mask = torch.tensor([[1] * 7, [1] * 4 + [0] * 3, [1] * 5 + [0] * 2])
    ids = torch.from_numpy(backbone.reader.tokens("a")[:1]).long() * torch.ones_like(mask)
    axes = {name: {0: "rows", 1: "tokens"} for name in INPUTS} | {OUTPUT: {0: "texts"}}
    whole, file = _Whole(backbone, model).eval(), io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"), _unheard(), torch.no_grad(), _Exportable():
            # The exporter that is built on torch.export takes six times as long, and another package.
            torch.onnx.export(
                whole,
                (ids, mask),
                file,  # type: ignore[arg-type]
                input_names=list(INPUTS),
                output_names=[OUTPUT],
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:  # torch raises errors of every kind
        cause = " ".join(str(error).split())[:160]
        raise Failure(
            f"torch can't write this encoder as ONNX ({cause}): use --format transformers"
        ) from None
    return onnx.load_from_string(file.getvalue())


@contextmanager
def _unheard() -> Iterator[None]:
    """When it fails, the exporter prints the whole graph, from C++."""
    kept, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
        os.close(nowhere)


class _Exportable(TorchFunctionMode):
    """The exporter lacks `mT`, and takes a width for a variable where ONNX's LayerNorm wants a constant."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is Tensor.mT:
            return args[0].transpose(-2, -1)
        if func is nn.functional.layer_norm:
            args = args[0], [int(width) for width in args[1]], *args[2:]
        return func(*args, **kwargs or {})


class _TracedPacking(Packing):
    """The same indices, computed inside the graph, so that it suits any lengths."""

    def __init__(self, mask: Tensor) -> None:
        counts = mask.sum(1)
        self.rows, self.longest = mask.shape
        self.even, self.spare, self.real = False, 0, mask.bool()
        self.places = mask * (mask.cumsum(1) - 1)
        self.firsts = counts.cumsum(0) - counts
        self._sources = self.firsts[:, None] + self.places
        self._kept = mask.reshape(-1).nonzero()[:, 0]
        self.tokens = self._kept.shape[0]

    def binned(self) -> tuple[Packing, Tensor]:
        return self, self.real[:, None, None, :]


class _FastPath(nn.Module):
    """Only attention sees padding, so a batch of uneven texts wastes little."""

    def __init__(self, backbone: ClassifierNetwork, weights: Weights) -> None:
        super().__init__()
        self._architecture, self._pooling = backbone.architecture, backbone.plan.pooling
        self._names = list(weights)
        self.tensors = nn.ParameterList(weights.values())

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        weights, packing = dict(zip(self._names, self.tensors, strict=True)), _TracedPacking(mask)
        forward = ForwardPass(self._architecture, weights)
        ids, places = (packing.pack(padded[..., None])[:, 0] for padded in (ids, packing.places))
        return forward.pool(forward.embed_ids(ids, places), packing, 0, self._pooling)


class _GeneralPath(nn.Module):
    def __init__(self, backbone: ClassifierNetwork, weights: Weights) -> None:
        from fedp2p.learner.stock.loading import load_model  # imports transformers, which takes seconds

        super().__init__()
        self._pooling, self.stock = backbone.plan.pooling, load_model(backbone.folder)
        self.stock.load_state_dict(encoder_state(backbone, weights, self.stock))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        padded, packing = self.stock(input_ids=ids, attention_mask=mask)[0], _TracedPacking(mask)
        return pool_tokens(padded.where(packing.real[..., None], padded[:, :1]), packing, self._pooling)


class _Whole(nn.Module):
    def __init__(self, backbone: ClassifierNetwork, model: Classifier) -> None:
        super().__init__()
        self._backbone, self._trained = backbone, backbone.parameters(model)
        weights = self._trained.weights
        if isinstance(backbone.encoder, FastEncoder):
            self.encoder: nn.Module = _FastPath(backbone, merged_weights(backbone, weights))
        else:
            self.encoder = _GeneralPath(backbone, weights)
        _ = backbone.standardizer  # computed now, and not inside the graph

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        backbone, pooled = self._backbone, self.encoder(ids, mask)
        if backbone.plan.pieces > 1:
            pooled = combine(pooled, mask.sum(1).float(), backbone.plan.pooling)[None]
        return self._trained.scores(backbone.head_features(self._trained, pooled))
