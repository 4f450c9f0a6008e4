"""The transformer's forward pass, on the tokens of several rows laid end to end.

Only attention sees padding, and it takes short rows several at a time, so it sees little. Weights are passed
in by name: "3.query.A" and "3.query.B", where present, are a LoRA adapter on "3.query.weight".
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedp2p.learner.encoder import eight_bit
from fedp2p.learner.encoder.architecture import DISTANCE_BIAS, Architecture
from fedp2p.learner.encoder.tokens import Tokens
from fedp2p.learner.encoder.weights import ADAPTER_SCALE, Weights

BIN_TOKENS = 32  # attention takes no less time for a token in a shorter sequence
BIN_STEP = 16  # attention on 47 tokens takes over twice as long as on 48, which fill the registers
TOKEN_STEP = 32  # on a CPU, bfloat16 products compile a kernel for each new shape
NEAR, FAR, BUCKETS = 8, 128, 16  # MPNet tells near distances apart, and groups those up to FAR by their log
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "tanh": torch.tanh,
}


class Packing:
    """Moves between packed (tokens, width) and padded (rows, longest, width)."""

    def __init__(
        self, lengths: Sequence[int], device: torch.device, spare: int | None = None, step: int = 1
    ) -> None:
        """`longest` is rounded up to a multiple of `step`."""
        self._lengths = lengths
        counts = np.asarray(lengths)
        starts = counts.cumsum() - counts
        real = np.arange(_rounded_up(max(lengths), step)) < counts[:, None]
        self.rows, self.longest = real.shape
        self.even = bool(real.all())
        self.real = torch.from_numpy(real).to(device)  # (rows, longest)
        self.firsts = torch.from_numpy(starts).to(device)
        # Padding repeats a row's first token, so it never changes a maximum or a minimum.
        self._sources = torch.from_numpy(starts[:, None] + real * np.arange(self.longest)).to(device)
        self.tokens = int(counts.sum())
        if spare is None:
            spare = -self.tokens % TOKEN_STEP if torch.is_autocast_enabled("cpu") else 0
        self.spare = spare
        self._kept = torch.from_numpy(np.pad(np.flatnonzero(real), (0, self.spare))).to(device)

    def pad(self, packed: Tensor) -> Tensor:
        """`packed` may end with the spare tokens, which `pack` adds and nothing reads."""
        spread = packed[: self.tokens] if self.even else packed.index_select(0, self._sources.view(-1))
        return spread.view(self.rows, self.longest, -1)

    def pack(self, padded: Tensor) -> Tensor:
        flat = padded.reshape(self.rows * self.longest, -1)
        return flat if self.even and not self.spare else flat.index_select(0, self._kept)

    def binned(self) -> "tuple[Packing, Tensor | None]":
        """The same tokens with neighbouring rows joined, and which tokens each of them may attend to."""
        bins, room = [0], max(BIN_TOKENS, _rounded_up(self.longest, BIN_STEP))
        for length in self._lengths:
            if bins[-1] + length > room:
                bins.append(0)
            bins[-1] += length
        joined = Packing(bins, self.real.device, self.spare, BIN_STEP)
        if len(bins) == self.rows:
            return joined, None if joined.even else joined.real[:, None, None, :]
        row = joined.pad(self.real.nonzero()[:, :1])  # of each token: (bins, longest, 1)
        return joined, ((row == row.mT) & joined.real[:, None, :])[:, None]


def _rounded_up(tokens: int, step: int) -> int:
    return tokens + -tokens % step


def pool_tokens(padded: Tensor, packing: Packing, pooling: str) -> Tensor:
    """From states whose padding repeats each row's first token."""
    if pooling == "first":
        return padded[:, 0]
    if pooling == "mean":
        return (padded * packing.real[..., None]).sum(1) / packing.real.sum(1, keepdim=True)
    return padded.amax(1) if pooling == "max" else torch.cat([padded.amin(1), padded.amax(1)], 1)


class ForwardPass:
    def __init__(self, architecture: Architecture, weights: Weights) -> None:
        self._architecture = architecture
        self._weights = weights

    def embed(self, rows: Sequence[Tokens]) -> Tensor:
        device = self._weights["words.weight"].device
        ids = torch.from_numpy(np.concatenate(rows)).long().to(device)
        places = torch.from_numpy(np.concatenate([np.arange(len(row)) for row in rows])).to(device)
        return self.embed_ids(ids, places)

    def embed_ids(self, ids: Tensor, places: Tensor) -> Tensor:
        states = functional.embedding(ids, self._weights["words.weight"], sparse=True) + functional.embedding(
            places + self._architecture.first_position, self._weights["positions.weight"]
        )
        if "segments.weight" in self._weights:
            states = states + self._weights["segments.weight"][0]
        return self._norm("embedding_norm", states)  # (tokens, width)

    def run(self, states: Tensor, packing: Packing, layers: range) -> Tensor:
        if packing.spare:
            states = functional.pad(states, (0, 0, 0, packing.spare))
        bins, allowed = packing.binned()
        mask = self._mask(allowed, bins.longest)
        for layer in layers:
            states = self._after_attention(layer, states, self._attend(layer, states, bins, mask))
        return states[: packing.tokens]

    def pool(self, states: Tensor, packing: Packing, first_layer: int, pooling: str) -> Tensor:
        """Run the layers from `first_layer` up, and give one vector for each row."""
        last = self._architecture.depth - 1
        if pooling == "first":
            states = self.run(states, packing, range(first_layer, last))
            firsts = states.index_select(0, packing.firsts)
            return self._after_attention(last, firsts, self._attend_from(firsts, last, states, packing))
        states = self.run(states, packing, range(first_layer, last + 1))
        return pool_tokens(packing.pad(states), packing, pooling)

    def _mask(self, allowed: Tensor | None, longest: int) -> Tensor | None:
        """Which tokens may be attended to, or else what is added to their scores."""
        if DISTANCE_BIAS not in self._weights:
            return allowed
        bias = self._distance_bias(longest, longest)[None]
        return bias if allowed is None else bias.masked_fill(~allowed, -torch.inf)

    def _distance_bias(self, queries: int, keys: int) -> Tensor:
        """(heads, queries, keys)"""
        table = self._weights[DISTANCE_BIAS]
        ahead = torch.arange(keys) - torch.arange(queries)[:, None]
        share = torch.log(ahead.abs().clamp(min=NEAR) / NEAR) / math.log(FAR / NEAR)
        buckets = ahead.abs().clamp(max=NEAR) + (share * (BUCKETS - NEAR)).long()
        return table.T[:, (buckets.clamp(max=BUCKETS - 1) + BUCKETS * (ahead > 0)).to(table.device)]

    def _attend(self, layer: int, states: Tensor, packing: Packing, mask: Tensor | None) -> Tensor:
        by_head = (packing.rows, packing.longest, self._architecture.heads, -1)
        query, key, value = (
            packing.pad(outputs).view(by_head).transpose(1, 2)
            for outputs in self._each([f"{layer}.{part}" for part in ("query", "key", "value")], states)
        )
        return packing.pack(_attention(query, key, value, mask).transpose(1, 2))

    def _attend_from(self, firsts: Tensor, layer: int, states: Tensor, packing: Packing) -> Tensor:
        """Attention for each row's first token alone, with no key or value computed for any token.

        q·(Kx) is (Kᵀq)·x, and a weighted mean of Vx is V times the weighted mean of x. So both matrices
        are applied once per row. The key's bias shifts all of a row's scores alike, and drops out.
        """
        heads, width = self._architecture.heads, self._architecture.width
        query = self._dense(f"{layer}.query", firsts).view(packing.rows, heads, -1).transpose(0, 1)
        probes = self._back_by_head(f"{layer}.key", query * (width // heads) ** -0.5).transpose(0, 1)
        padded = packing.pad(states)
        scores = (probes @ padded.transpose(1, 2)).masked_fill(~packing.real[:, None, :], -torch.inf)
        if DISTANCE_BIAS in self._weights:
            scores = scores + self._distance_bias(1, packing.longest)[:, 0]
        mixed = self._forth_by_head(f"{layer}.value", (scores.softmax(-1) @ padded).transpose(0, 1))
        return mixed.transpose(0, 1).reshape(packing.rows, width) + self._weights[f"{layer}.value.bias"]

    def _back_by_head(self, name: str, inputs: Tensor) -> Tensor:
        """Each head's slice of a matrix, transposed: (heads, rows, head width) to (heads, rows, width)."""
        outputs = inputs @ self._by_head(f"{name}.weight")
        if f"{name}.B" not in self._weights:
            return outputs
        return outputs + (ADAPTER_SCALE * inputs @ self._by_head(f"{name}.B")) @ self._weights[f"{name}.A"]

    def _forth_by_head(self, name: str, inputs: Tensor) -> Tensor:
        """Each head's slice of a matrix: (heads, rows, width) to (heads, rows, head width)."""
        outputs = inputs @ self._by_head(f"{name}.weight").mT
        if f"{name}.B" not in self._weights:
            return outputs
        narrow = functional.linear(inputs, self._weights[f"{name}.A"])
        return outputs + ADAPTER_SCALE * narrow @ self._by_head(f"{name}.B").mT

    def _by_head(self, name: str) -> Tensor:
        matrix = self._weights[name]
        return matrix.view(self._architecture.heads, -1, matrix.shape[1])

    def _after_attention(self, layer: int, states: Tensor, attended: Tensor) -> Tensor:
        states = self._norm(f"{layer}.mix_norm", states + self._dense(f"{layer}.mix", attended))
        inner = ACTIVATIONS[self._architecture.activation](self._dense(f"{layer}.up", states))
        return self._norm(f"{layer}.down_norm", states + self._dense(f"{layer}.down", inner))

    def _each(self, names: list[str], inputs: Tensor) -> Sequence[Tensor]:
        """Dense parts that read the same inputs, which are rounded only once."""
        if f"{names[0]}.integers" in self._weights:
            return eight_bit.linear(inputs, self._weights, names)
        return [self._dense(name, inputs) for name in names]

    def _dense(self, name: str, inputs: Tensor) -> Tensor:
        if f"{name}.integers" in self._weights:
            return self._each([name], inputs)[0]
        outputs = functional.linear(inputs, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])
        if f"{name}.B" not in self._weights:
            return outputs
        narrow = functional.linear(inputs, self._weights[f"{name}.A"])
        return outputs.addmm_(narrow, self._weights[f"{name}.B"].T.to(narrow.dtype), alpha=ADAPTER_SCALE)

    def _norm(self, name: str, states: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return functional.layer_norm(states, weight.shape, weight, bias, self._architecture.norm_epsilon)


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """On a CPU, the bfloat16 kernel takes several times as long as the float32 one on texts this short."""
    if query.is_cuda:
        return functional.scaled_dot_product_attention(query, key, value, mask)
    with torch.autocast("cpu", enabled=False):
        wide = functional.scaled_dot_product_attention(query.float(), key.float(), value.float(), mask)
    return wide.to(query.dtype)
