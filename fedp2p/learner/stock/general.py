"""The general path: any encoder, run by transformers' own model.

Padding, a cut between layers and bfloat16 don't suit every architecture. So each is tried on fixed
sentences, and used only if it gives what a plain pass gives.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.architecture import REMEDY, Architecture, our_name
from fedp2p.learner.encoder.forward import Packing, pool_tokens
from fedp2p.learner.encoder.interface import FrozenOutput, as_cached
from fedp2p.learner.encoder.standardizer import SENTENCES
from fedp2p.learner.encoder.tokens import TextReader, Tokens
from fedp2p.learner.encoder.weights import ADAPTER_SCALE, Pretrained, Weights, load_weights
from fedp2p.learner.stock.layers import Layers
from fedp2p.learner.stock.loading import brief, load_model, load_tokenizer

# How far a trial's vectors may be from the plain pass's, as a share of their length.
PADDING_TOLERANCE = 1e-4
CUT_TOLERANCE = 5e-3
BFLOAT16_TOLERANCE = 0.1


class GeneralEncoder:
    def __init__(self, folder: Path, cache_folder: Path | None, device: torch.device, bfloat16: bool) -> None:
        self.architecture = Architecture.read(folder)
        self.tokenizer = load_tokenizer(folder)
        self.cache_name = f"{self.architecture.digest()}-transformers-{transformers.__version__}"
        self._device, self._model = device, load_model(folder)
        self._layers = Layers(self._model, self.architecture.depth)
        # Peers on either path must name the tensors alike, as their order in a body follows from that.
        rename: Callable[[str], str | None] = our_name if self.architecture.covered else str
        self._names = {
            theirs: ours
            for theirs, _ in self._model.named_parameters()
            if not theirs.startswith("pooler.") and (ours := rename(theirs))
        }
        self.pretrained = self._share(load_weights(folder, cache_folder, bfloat16=bfloat16).to(device))
        reader = TextReader(self.tokenizer, self.architecture.max_tokens)
        self._trial_rows = [reader.tokens(text) for text in (SENTENCES[0], SENTENCES[10], SENTENCES[21])]
        self._pads = True
        self._plain = self._plain_pass(folder)
        self._pads = self._agrees(lambda: self._trial(self.pretrained.tensors), PADDING_TOLERANCE)
        self.pretrained = replace(self.pretrained, narrow=self._sound_narrow())

    def dense_parts(self, layers: range) -> list[str]:
        if self.architecture.covered:
            return self.architecture.dense_parts(layers)
        return sorted(name for name, layer in self._layers.linear.items() if layer in layers)

    def can_cut(self, layers: int) -> bool:
        def in_two_parts() -> Tensor:
            states = torch.cat([as_cached(self.states([row], layers)) for row in self._trial_rows])
            return self._trial(self.pretrained.tensors, FrozenOutput(layers, states.float()))

        return self._agrees(in_two_parts, CUT_TOLERANCE)

    def states(self, rows: Sequence[Tokens], layers: int) -> Tensor:
        mixed = torch.is_autocast_enabled(self._device.type)
        return self.token_states(self.pretrained.mixed if mixed else self.pretrained.tensors, rows, layers)

    def token_states(self, weights: Weights, rows: Sequence[Tokens], layers: int) -> Tensor:
        by_row: dict[int, Tensor] = {}
        for group in self._groups(rows):
            run = partial(self._run, weights, [rows[n] for n in group])
            padded = self._layers.below(layers, run) if layers < self.architecture.depth else run()
            by_row |= {n: states[: len(rows[n])] for n, states in zip(group, padded, strict=True)}
        return torch.cat([by_row[n] for n in range(len(rows))])

    def pool(
        self, weights: Weights, rows: Sequence[Tokens], pooling: str, start: FrozenOutput | None = None
    ) -> Tensor:
        given = torch.split(start.states, [len(row) for row in rows]) if start else ()
        groups, vectors = self._groups(rows), []
        for group in groups:
            packing = Packing([len(rows[n]) for n in group], self._device)
            with (
                self._layers.above(start.layer, packing.pad(torch.cat([given[n] for n in group])))
                if start
                else nullcontext()
            ):
                padded = self._run(weights, [rows[n] for n in group]).float()
            vectors.append(
                pool_tokens(padded.where(packing.real[..., None], padded[:, :1]), packing, pooling)
            )
        return torch.cat(vectors)[torch.from_numpy(np.argsort(np.concatenate(groups)))]

    def _run(self, weights: Weights, rows: Sequence[Tokens]) -> Tensor:
        """The last layer's states: (rows, longest, width)."""
        lengths = np.array([len(row) for row in rows])
        real = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(real.shape, getattr(self._model.config, "pad_token_id", None) or 0, np.int64)
        ids[real] = np.concatenate(rows)
        inputs = {"input_ids": ids, "attention_mask": real.astype(np.int64)}
        with ExitStack() as hooks:
            for theirs, ours in self._names.items():
                if f"{(part := ours.removesuffix('.weight'))}.B" in weights:
                    module = self._model.get_submodule(theirs.removesuffix(".weight"))
                    adapter = partial(_adapt, weights[f"{part}.A"], weights[f"{part}.B"])
                    hooks.enter_context(module.register_forward_hook(adapter))
            states: Tensor = torch.func.functional_call(
                self._model,
                {theirs: weights[ours] for theirs, ours in self._names.items()},
                kwargs={name: torch.from_numpy(one).to(self._device) for name, one in inputs.items()},
            )[0]
        return states

    def _groups(self, rows: Sequence[Tokens]) -> list[list[int]]:
        """The rows that can go through together. Padding leaks into a convolution, as in ConvBERT."""
        groups: dict[int, list[int]] = {}
        for place, row in enumerate(rows):
            groups.setdefault(0 if self._pads else len(row), []).append(place)
        return list(groups.values())

    def _share(self, stored: Pretrained) -> Pretrained:
        """Give the model the mapped tensors in place of its own, wherever it loaded them unchanged."""
        tensors, narrow = {}, {}
        for theirs, ours in self._names.items():
            parameter, mapped = self._model.get_parameter(theirs), stored.tensors.get(ours)
            if mapped is not None and torch.equal(mapped.cpu(), parameter):
                parameter.data = mapped
                owner = self._model.get_submodule(theirs.rpartition(".")[0])
                if ours in stored.narrow and type(owner) is nn.Linear:
                    narrow[ours] = stored.narrow[ours]
            tensors[ours] = parameter.data = parameter.data.to(self._device)
        self._model.to(self._device)
        saved = self._model.state_dict()
        buffers = {name: buffer for name, buffer in self._model.named_buffers() if name in saved}
        return Pretrained(dict(sorted(tensors.items())), narrow, stored.maps, buffers)

    def _plain_pass(self, folder: Path) -> Tensor:
        try:
            with torch.no_grad(), self._layers.observing():
                plain = torch.cat(
                    [self.pool(self.pretrained.tensors, [row], "mean") for row in self._trial_rows]
                )
        except Exception as error:  # transformers raises errors of every kind
            raise BadInput(
                f"the model in {folder} can't encode a plain text ({brief(error)}): {REMEDY}"
            ) from None
        if plain.shape[1] != self.architecture.width:
            raise BadInput(f"the vectors of the model in {folder} are not as wide as its layers: {REMEDY}")
        return plain

    def _sound_narrow(self) -> Weights:
        def in_bfloat16() -> Tensor:
            with torch.autocast(self._device.type, torch.bfloat16):
                return self._trial(self.pretrained.mixed)

        narrow = self.pretrained.narrow
        return narrow if narrow and self._agrees(in_bfloat16, BFLOAT16_TOLERANCE) else {}

    def _trial(self, weights: Weights, start: FrozenOutput | None = None) -> Tensor:
        return self.pool(weights, self._trial_rows, "mean", start)

    def _agrees(self, trial: Callable[[], Tensor], tolerance: float) -> bool:
        try:
            with torch.no_grad():
                return bool(
                    ((trial() - self._plain).norm(dim=1) <= tolerance * self._plain.norm(dim=1)).all()
                )
        except Exception:  # however it fails, the plain pass remains
            return False


def _adapt(down: Tensor, up: Tensor, _module: nn.Module, inputs: tuple[Tensor], outputs: Tensor) -> Tensor:
    return outputs.add(functional.linear(functional.linear(inputs[0], down), up), alpha=ADAPTER_SCALE)
