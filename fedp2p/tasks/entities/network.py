"""A tagger in torch: the encoder's states of every token, and one linear layer."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from fedp2p.config.plan import Plan
from fedp2p.learner.backbone import Backbone, Parameters
from fedp2p.learner.body import Body
from fedp2p.learner.encoder.standardizer import SENTENCES, Standardizer
from fedp2p.learner.encoder.tokens import Tokens
from fedp2p.model import Floats
from fedp2p.tasks.entities.pieces import part_at_punctuation

RANK = 8
FEWEST_LAYERS = 6


class TaggerNetwork(Backbone):
    def __init__(
        self, plan: Plan, folder: Path, cache_folder: Path | None, device: torch.device, digest: str = ""
    ) -> None:
        super().__init__(plan, folder, cache_folder, device, digest)
        part_at_punctuation(self.reader.tokenizer)

    @cached_property
    def depth(self) -> int:
        """The layers that are used. The top ones serve whole sentences, and blur the words' differences."""
        whole = self.architecture.depth
        can_cut = self.architecture.covered and self.plan.tune == "lora"
        return min(whole, max(FEWEST_LAYERS, whole // 2)) if can_cut else whole

    def _body(self) -> Body:
        return Body(self.plan, self.encoder, self.device, range(self.depth), RANK)

    @cached_property
    def standardizer(self) -> Standardizer:
        rows = [self.reader.tokens(one) for one in SENTENCES]
        with torch.no_grad():
            return Standardizer.of(self.encoder.token_states(self.pretrained.tensors, rows, self.depth))

    def features(
        self,
        parameters: Parameters,
        rows: Sequence[Tokens],
        *,
        afresh: bool = False,
        dropout: torch.Generator | None = None,
    ) -> Tensor:
        """For pieces, end to end: (tokens, width). `afresh` is in float32, as an export computes it."""
        if afresh or self.plan.tune == "full":
            states = self.encoder.token_states(parameters.weights, rows, self.depth)
        else:
            with self.frozen.precision():
                states = self.encoder.token_states(
                    parameters.weights | self.pretrained.narrow, rows, self.depth
                )
        return self.head_features(parameters, states.float(), dropout)

    def chances(self, parameters: Parameters, rows: Sequence[Tokens], *, afresh: bool = False) -> Floats:
        with torch.no_grad():
            return parameters.linear(self.features(parameters, rows, afresh=afresh)).softmax(1).cpu().numpy()
