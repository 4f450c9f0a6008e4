"""What Flower and p2pfl federate: a BERT with peft's adapters, mean pooling and a linear head."""

from dataclasses import dataclass

import numpy as np
import torch
from peft import LoraConfig, inject_adapter_in_model
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel, AutoTokenizer

from benchmarks.race.rivals.encoder import ATTENTION, BFLOAT16, NO_DROPOUT, precision
from benchmarks.race.rivals.orders import Orders, read_rows

BATCH_ROWS = 32
LORA_RANK = 8


@dataclass
class Row:
    tokens: torch.Tensor
    label: int
    frozen_states: torch.Tensor | None = None


class Classifier:
    def __init__(self, orders: Orders, gain: float = 1.0, remembers: bool = False) -> None:
        """Tuning and scoring remember what the frozen layers gave. A racer doesn't, as peft doesn't."""
        torch.manual_seed(0)
        torch.set_flush_denormal(True)
        self.gain = gain
        self._remembers = remembers
        self._max_tokens = orders.max_tokens
        self._tokenizer = AutoTokenizer.from_pretrained(orders.encoder)
        self._bert = AutoModel.from_pretrained(
            orders.encoder,
            dtype=torch.bfloat16 if BFLOAT16 else torch.float32,
            attn_implementation=ATTENTION,
            add_pooling_layer=False,
            **NO_DROPOUT,
        )
        depth = self._bert.config.num_hidden_layers
        self._frozen_layers = depth - min(depth, max(2, depth // 3))  # the backward pass ends there
        adapters = LoraConfig(
            r=LORA_RANK,
            lora_alpha=2 * LORA_RANK,
            target_modules=["query", "key", "value", "dense"],
            layers_to_transform=list(range(self._frozen_layers, depth)),
        )
        inject_adapter_in_model(adapters, self._bert)
        self._head = torch.nn.Linear(self._bert.config.hidden_size, orders.labels)
        for weight in self._head.parameters():
            torch.nn.init.zeros_(weight)
        self.trained = [
            one for one in (*self._bert.parameters(), *self._head.parameters()) if one.requires_grad
        ]
        for weight in self.trained:
            weight.data = weight.data.float()

    def weights(self) -> list[np.ndarray]:
        return [weight.detach().numpy().copy() for weight in self.trained]

    def load(self, arrays: list[np.ndarray]) -> None:
        for weight, array in zip(self.trained, arrays, strict=True):
            weight.detach().numpy()[...] = array

    def read(self, file: str) -> list[Row]:
        texts, labels = read_rows(file)
        ids = self._tokenizer(texts, truncation=True, max_length=self._max_tokens).input_ids
        return [Row(torch.tensor(tokens), label) for tokens, label in zip(ids, labels, strict=True)]

    def logits(self, batch: list[Row]) -> torch.Tensor:
        mask = _mask_of(batch)
        with precision():
            states = self._through(slice(self._frozen_layers, None), self._frozen_states(batch), mask)
        pooled = (states.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return self.gain * self._head(pooled)

    @torch.no_grad()
    def margins(self, rows: list[Row]) -> np.ndarray:
        """How far each row's label is ahead of every other. The row is right if that is above zero."""
        order = np.argsort([len(row.tokens) for row in rows])
        batches = in_batches([rows[position] for position in order])
        logits = torch.cat([self.logits(batch) for batch in batches])[order.argsort()]
        truth = torch.tensor([[row.label] for row in rows])
        return (logits.gather(1, truth)[:, 0] - logits.scatter(1, truth, -torch.inf).amax(1)).numpy()

    @torch.no_grad()
    def _frozen_states(self, batch: list[Row]) -> torch.Tensor:
        if all(row.frozen_states is not None for row in batch):
            return pad_sequence([row.frozen_states for row in batch], batch_first=True)
        ids = pad_sequence([row.tokens for row in batch], True, self._tokenizer.pad_token_id)
        states = self._through(slice(self._frozen_layers), self._bert.embeddings(ids), _mask_of(batch))
        if self._remembers:
            for row, padded in zip(batch, states, strict=True):
                row.frozen_states = padded[: len(row.tokens)]
        return states

    def _through(self, layers: slice, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        bias = (~mask[:, None, None, :]).to(states.dtype) * torch.finfo(states.dtype).min
        for layer in self._bert.encoder.layer[layers]:
            output = layer(states, bias)
            states = output[0] if isinstance(output, tuple) else output  # p2pfl has transformers 4
        return states


def in_batches(rows: list[Row]) -> list[list[Row]]:
    return [rows[start : start + BATCH_ROWS] for start in range(0, len(rows), BATCH_ROWS)]


def _mask_of(batch: list[Row]) -> torch.Tensor:
    lengths = torch.tensor([len(row.tokens) for row in batch])
    return torch.arange(lengths.max()) < lengths[:, None]
