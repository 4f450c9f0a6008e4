"""Runs a transformers export with the scores of `fedp2p predict`, even for strange texts."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import torch
import transformers
from msgspec import structs
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from fedp2p.export.manifest import FAMILIARITY_FILE, HEAD_FILE, Manifest
from fedp2p.learner.batching import BATCH_TOKENS
from fedp2p.learner.encoder.forward import ACTIVATIONS, Packing, pool_tokens
from fedp2p.learner.encoder.tokens import TextReader, Tokens, in_batches
from fedp2p.learner.pieces import pool_pieces
from fedp2p.learner.random_features import normalized, random_features
from fedp2p.learner.stock.general import GeneralEncoder
from fedp2p.learner.stock.loading import LOCAL
from fedp2p.model import Floats
from fedp2p.tasks.classifier.network import calibrated, distances


class StockRunner:
    def __init__(self, folder: Path, reader: TextReader, manifest: Manifest, device: torch.device) -> None:
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        self._reader, self._manifest, self._device, self._lock = reader, manifest, device, Lock()
        self._calibration = structs.replace(manifest.calibration, sharpness=1.0, shift=0.0)  # in the weights
        self._head: dict[str, Tensor] = {}
        if (folder / HEAD_FILE).exists():
            self._head = load_file(folder / HEAD_FILE, str(device))
            self._outputs = partial(self._by_own_head, GeneralEncoder(folder, None, device, bfloat16=False))
            return
        if manifest.familiarity_layer is not None:
            with np.load(folder / FAMILIARITY_FILE) as stored:
                self._head = {name: torch.from_numpy(stored[name]).to(device) for name in stored}
        stock = transformers.AutoModelForSequenceClassification.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, **LOCAL
        )
        self._outputs = partial(self._by_stock_head, stock.to(device).eval())

    def probabilities(self, texts: Sequence[str]) -> Floats:
        rows = [self._reader.tokens(text) for text in texts]
        with self._lock, torch.no_grad():
            return in_batches(rows, BATCH_TOKENS[self._device.type], self._run)

    def _run(self, rows: list[Tokens]) -> Floats:
        return calibrated(self._outputs(rows), self._calibration).cpu().numpy()

    def _by_stock_head(self, stock: Any, rows: Sequence[Tokens]) -> Tensor:
        packing, layer = Packing([len(row) for row in rows], self._device), self._manifest.familiarity_layer
        ids = packing.pad(torch.from_numpy(np.concatenate(rows)).long().to(self._device))[..., 0]
        ids = ids.where(packing.real, stock.config.pad_token_id or 0)
        answer = stock(input_ids=ids, attention_mask=packing.real.long(), output_hidden_states=True)
        if layer is None:
            return functional.pad(answer.logits, (0, 1))
        pooled = pool_tokens(answer.hidden_states[layer], packing, self._manifest.pooling)
        return torch.cat([answer.logits, distances(self._features(pooled), self._head["usual"])], dim=1)

    def _by_own_head(self, encoder: GeneralEncoder, rows: Sequence[Tokens]) -> Tensor:
        manifest, head = self._manifest, self._head
        pool = partial(encoder.pool, encoder.pretrained.tensors, pooling=manifest.pooling)
        wide = features = self._features(pool_pieces(rows, manifest.max_tokens, manifest.pooling, pool))
        if manifest.wide:
            wide = torch.cat([features, random_features(features, head["random"])], dim=1)
        logits = self._dense(manifest.hidden_layers, wide)
        return torch.cat([logits, distances(features, head["usual"])], dim=1)

    def _features(self, pooled: Tensor) -> Tensor:
        features = (pooled - self._head["centre"]) * self._head["scale"]
        for layer in range(self._manifest.hidden_layers):
            features = ACTIVATIONS[self._manifest.activation](self._dense(layer, features))
        return normalized(features) if self._manifest.wide else features

    def _dense(self, layer: int, inputs: Tensor) -> Tensor:
        return functional.linear(inputs, self._head[f"{layer}.weight"], self._head[f"{layer}.bias"])
