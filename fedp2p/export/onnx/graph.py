"""The whole model as one ONNX graph, from token ids to scores, traced from what `predict` runs."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedp2p.errors import Failure
from fedp2p.export.encoder import encoder_state, merged_weights
from fedp2p.export.onnx.runner import INPUTS, OUTPUT
from fedp2p.learner.backbone import Backbone
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.fast import FastEncoder
from fedp2p.learner.encoder.forward import ForwardPass, Packing, pool_tokens
from fedp2p.learner.encoder.weights import Weights
from fedp2p.learner.pieces import combine
from fedp2p.model import Model
from fedp2p.tasks.classifier.network import ClassifierParameters
from fedp2p.tasks.entities.model import Tagger
from fedp2p.tasks.entities.network import TaggerNetwork

OPSET = 20  # the first with GELU
ENCODER_SCOPE = "/encoder/"  # the start of its nodes' names
PADDING_BIAS = -40.0  # padding repeats a real token, so this leaves it no weight; -inf makes slow denormals


def trace(backbone: Backbone, model: Model) -> onnx.ModelProto:
    """Inputs are (texts, tokens), padded on the right. If texts are read in pieces, they are one text's.

    A tagger takes any pieces, and gives the tags' chances for each of their tokens.
    """
    mask = torch.tensor([[1] * 7, [1] * 4 + [0] * 3, [1] * 5 + [0] * 2])
    ids = torch.from_numpy(backbone.reader.tokens("a")[:1]).long() * torch.ones_like(mask)
    by_token = {0: "rows", 1: "tokens"}
    axes = dict.fromkeys(INPUTS, by_token) | {OUTPUT: by_token if isinstance(model, Tagger) else {0: "texts"}}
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

    def by_head(self, heads: int) -> tuple[Tensor, Tensor]:
        """Indices from (tokens * heads) to (rows, heads, longest), and from those, flat, back again."""
        each = torch.arange(heads)
        rows, places = self._kept // self.longest, self._kept % self.longest
        back = (rows[:, None] * heads + each) * self.longest + places[:, None]
        return self._sources[:, None] * heads + each[:, None], back


class _TracedPass(ForwardPass):
    """The same attention in fewer steps, since ONNX Runtime makes a copy for each that torch does without."""

    def __init__(self, architecture: Architecture, weights: Weights, packing: _TracedPacking) -> None:
        super().__init__(architecture, weights)
        self._spread, self._back = packing.by_head(architecture.heads)

    def _mask(self, allowed: Tensor | None, longest: int) -> Tensor:
        mask = super()._mask(allowed, longest)
        assert mask is not None
        return torch.where(mask, 0.0, PADDING_BIAS) if mask.dtype == torch.bool else mask.clamp(PADDING_BIAS)

    def _attend(self, layer: int, states: Tensor, packing: Packing, mask: Tensor | None) -> Tensor:
        assert mask is not None
        width = self._architecture.width
        narrow = width // self._architecture.heads
        query, key, value = (
            functional.embedding(self._spread, self._dense(f"{layer}.{part}", states).reshape(-1, narrow))
            for part in ("query", "key", "value")
        )  # each is (rows, heads, longest, narrow)
        mixed = (query @ key.mT * narrow**-0.5 + mask).softmax(-1) @ value
        return functional.embedding(self._back, mixed.reshape(-1, narrow)).reshape(-1, width)


class _FastPath(nn.Module):
    """Only attention sees padding, so a batch of uneven texts wastes little."""

    def __init__(self, backbone: Backbone, weights: Weights) -> None:
        super().__init__()
        self._architecture, self._backbone = backbone.architecture, backbone
        self._names = list(weights)
        self.tensors = nn.ParameterList(weights.values())

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        weights, packing = dict(zip(self._names, self.tensors, strict=True)), _TracedPacking(mask)
        forward = _TracedPass(self._architecture, weights, packing)
        ids, places = (packing.pack(padded[..., None])[:, 0] for padded in (ids, packing.places))
        states = forward.embed_ids(ids, places)
        if isinstance(self._backbone, TaggerNetwork):
            return packing.pad(forward.run(states, packing, range(self._backbone.depth)))
        return forward.pool(states, packing, 0, self._backbone.plan.pooling)


class _GeneralPath(nn.Module):
    def __init__(self, backbone: Backbone, weights: Weights) -> None:
        from fedp2p.learner.stock.loading import load_model  # imports transformers, which takes seconds

        super().__init__()
        self._backbone, self.stock = backbone, load_model(backbone.folder)
        self.stock.load_state_dict(encoder_state(backbone, weights, self.stock))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        if isinstance(backbone := self._backbone, TaggerNetwork):
            passed = self.stock(input_ids=ids, attention_mask=mask, output_hidden_states=True)
            is_cut = backbone.depth < backbone.architecture.depth
            states: Tensor = passed.hidden_states[backbone.depth] if is_cut else passed[0]
            return states
        padded, packing = self.stock(input_ids=ids, attention_mask=mask)[0], _TracedPacking(mask)
        return pool_tokens(
            padded.where(packing.real[..., None], padded[:, :1]), packing, backbone.plan.pooling
        )


class _Whole(nn.Module):
    def __init__(self, backbone: Backbone, model: Model) -> None:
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
        if not isinstance(self._trained, ClassifierParameters):
            return self._trained.linear(backbone.head_features(self._trained, pooled)).softmax(2)
        if backbone.plan.pieces > 1:
            pooled = combine(pooled, mask.sum(1).float(), backbone.plan.pooling)[None]
        return self._trained.scores(backbone.head_features(self._trained, pooled))
