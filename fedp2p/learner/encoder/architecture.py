"""The encoders that fedp2p can run, and one set of names for their tensors.

BERT, DistilBERT and RoBERTa compute the same thing, and differ in what they call its parts.
"""

import hashlib
import re
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from fedp2p.errors import BadInput

ROBERTAS = ("roberta", "xlm-roberta", "camembert")
FAMILIES = ("bert", "distilbert", *ROBERTAS)
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")
REMEDY = "choose a BERT, DistilBERT or RoBERTa model with --model"

LAYER_PARTS = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "mix": ("attention.output.dense", "attention.out_lin"),
    "mix_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "up": ("intermediate.dense", "ffn.lin1"),
    "down": ("output.dense", "ffn.lin2"),
    "down_norm": ("output.LayerNorm", "output_layer_norm"),
}
EMBEDDING_PARTS = {
    "word_embeddings": "words",
    "position_embeddings": "positions",
    "token_type_embeddings": "segments",
    "LayerNorm": "embedding_norm",
}
_PART_OF = {theirs: ours for ours, names in LAYER_PARTS.items() for theirs in names}
_KINDS = {"weight": "weight", "gamma": "weight", "bias": "bias", "beta": "bias"}
_TENSOR_NAME = re.compile(r"(?:\w+\.)?(?:embeddings|(?:encoder|transformer)\.layer\.(\d+))\.(.+)\.(\w+)")
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "activation": "hidden_act",
}
Size = Annotated[int, msgspec.Meta(ge=1)]


class _Config(msgspec.Struct):
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    max_position_embeddings: Size = 512
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = None
    position_embedding_type: str = "absolute"
    is_decoder: bool = False


@dataclass(frozen=True)
class Architecture:
    family: str
    width: int
    inner_width: int
    depth: int
    heads: int
    activation: str
    norm_epsilon: float
    first_position: int
    max_tokens: int

    @classmethod
    def read(cls, folder: Path) -> "Architecture":
        try:
            fields = msgspec.json.decode((folder / "config.json").read_bytes(), type=dict[str, object])
            family = str(fields.get("model_type", "bert"))
            if family not in FAMILIES:
                raise BadInput(f"the model in {folder} is of the unsupported type {family!r}: {REMEDY}")
            config = msgspec.convert({_DISTILBERT_KEYS.get(k, k): v for k, v in fields.items()}, _Config)
        except (OSError, msgspec.MsgspecError) as error:
            raise BadInput(f"can't read config.json in {folder} ({error}): {REMEDY}") from None
        usual = config.position_embedding_type == "absolute" and config.hidden_act in ACTIVATIONS
        if config.is_decoder or not usual:
            raise BadInput(f"the model in {folder} is an unsupported variant of {family}: {REMEDY}")
        padding = 1 if config.pad_token_id is None else config.pad_token_id
        first_position = padding + 1 if family in ROBERTAS else 0
        return cls(
            family=family,
            width=config.hidden_size,
            inner_width=config.intermediate_size,
            depth=config.num_hidden_layers,
            heads=config.num_attention_heads,
            activation=config.hidden_act,
            norm_epsilon=config.layer_norm_eps,
            first_position=first_position,
            max_tokens=config.max_position_embeddings - first_position,
        )

    def digest(self) -> str:
        """A hash of what the config says of the computation. A family's name alone changes nothing."""
        return hashlib.sha256(msgspec.json.encode(astuple(self)[1:])).hexdigest()[:16]

    def matrix_shape(self, part: str) -> tuple[int, int]:
        """(outputs, inputs) of a layer's dense part."""
        return (
            self.inner_width if part == "up" else self.width,
            self.inner_width if part == "down" else self.width,
        )

    def required_tensors(self) -> set[str]:
        parts = ["embedding_norm", *(f"{n}.{part}" for n in range(self.depth) for part in LAYER_PARTS)]
        paired = {f"{part}.{kind}" for part in parts for kind in ("weight", "bias")}
        return paired | {"words.weight", "positions.weight"}


def our_name(theirs: str) -> str | None:
    """Such as "3.query.weight". None for a tensor outside the encoder: a pooler, a task's head."""
    match = _TENSOR_NAME.fullmatch(theirs)
    if match is None or match[3] not in _KINDS:
        return None
    layer, part, kind = match[1], match[2], _KINDS[match[3]]
    if layer is None:
        return f"{EMBEDDING_PARTS[part]}.{kind}" if part in EMBEDDING_PARTS else None
    return f"{layer}.{_PART_OF[part]}.{kind}" if part in _PART_OF else None
