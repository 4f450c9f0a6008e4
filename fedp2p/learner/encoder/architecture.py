"""An encoder's sizes, whether the fast path covers it, and that path's names for its tensors.

BERT, DistilBERT and RoBERTa compute the same thing, and differ in what they call its parts. MPNet adds a
bias for the distance between two tokens.
"""

import hashlib
import json
import re
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from fedp2p.errors import BadInput

ROBERTAS = ("roberta", "xlm-roberta", "camembert")
FAMILIES = ("bert", "distilbert", "mpnet", *ROBERTAS)
# These count positions from just after the padding token's id.
LATE_STARTERS = (*ROBERTAS, "data2vec-text", "longformer", "roberta-prelayernorm", "xlm-roberta-xl")
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")
REMEDY = "choose a text encoder, such as a BERT, MPNet or ModernBERT, with --model"

LAYER_PARTS = {
    "query": ("attention.self.query", "attention.q_lin", "attention.attn.q"),
    "key": ("attention.self.key", "attention.k_lin", "attention.attn.k"),
    "value": ("attention.self.value", "attention.v_lin", "attention.attn.v"),
    "mix": ("attention.output.dense", "attention.out_lin", "attention.attn.o"),
    "mix_norm": ("attention.output.LayerNorm", "sa_layer_norm", "attention.LayerNorm"),
    "up": ("intermediate.dense", "ffn.lin1"),
    "down": ("output.dense", "ffn.lin2"),
    "down_norm": ("output.LayerNorm", "output_layer_norm"),
}
DENSE_PARTS = ("query", "key", "value", "mix", "up", "down")
DISTANCE_BIAS = "distance_bias.weight"
EMBEDDING_PARTS = {
    "word_embeddings": "words",
    "position_embeddings": "positions",
    "token_type_embeddings": "segments",
    "LayerNorm": "embedding_norm",
}
_PART_OF = {theirs: ours for ours, names in LAYER_PARTS.items() for theirs in names}
_KINDS = {"weight": "weight", "gamma": "weight", "bias": "bias", "beta": "bias"}
_TENSOR_NAME = re.compile(r"(?:\w+\.)?(?:embeddings|(?:encoder|transformer)\.layer\.(\d+))\.(.+)\.(\w+)")
_NO_COMPUTATION = re.compile(
    r"_.*|.*(dropout|dtype|label|classifier|initializer).*|architectures|auto_map|transformers_version"
    r"|problem_type|finetuning_task|tokenizer_class|use_cache|gradient_checkpointing"
)
_OTHER_KEYS = {
    "hidden_size": ("d_model", "emb_dim", "n_embd"),
    "num_hidden_layers": ("n_layer",),
    "max_position_embeddings": ("n_positions",),
}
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
    num_hidden_layers: Size
    intermediate_size: Size | None = None
    num_attention_heads: Size | None = None
    vocab_size: Size | None = None
    max_position_embeddings: Size = 512
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = None
    position_embedding_type: str | None = "absolute"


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
    embeddings: int | None  # as the config states them
    general_config: str  # all of the config that computes, if the fast path doesn't cover it

    @classmethod
    def read(cls, folder: Path) -> "Architecture":
        fields = config_fields(folder)
        family = str(fields.get("model_type", "bert"))
        usual_keys = {key: fields[one] for key, keys in _OTHER_KEYS.items() for one in keys if one in fields}
        usual_keys |= {_DISTILBERT_KEYS.get(key, key): value for key, value in fields.items()}
        try:
            config = msgspec.convert(usual_keys, _Config)
        except msgspec.MsgspecError as error:
            raise BadInput(f"can't read config.json in {folder} ({error}): {REMEDY}") from None
        usual = config.position_embedding_type == "absolute" and config.hidden_act in ACTIVATIONS
        covered = family in FAMILIES and usual and config.intermediate_size and config.num_attention_heads
        padding = 1 if config.pad_token_id is None or family == "mpnet" else config.pad_token_id
        first_position = padding + 1 if family in ("mpnet", *LATE_STARTERS) else 0
        computing = {key: value for key, value in fields.items() if not _NO_COMPUTATION.fullmatch(key)}
        return cls(
            family=family,
            width=config.hidden_size,
            inner_width=config.intermediate_size or 4 * config.hidden_size,
            depth=config.num_hidden_layers,
            heads=config.num_attention_heads or 1,
            activation=config.hidden_act,
            norm_epsilon=config.layer_norm_eps,
            first_position=first_position,
            max_tokens=config.max_position_embeddings - first_position,
            embeddings=config.vocab_size,
            general_config="" if covered else json.dumps(computing, sort_keys=True),
        )

    @property
    def covered(self) -> bool:
        """By the fast path. Its tensors then have our names, on either path."""
        return not self.general_config

    def digest(self) -> str:
        """A hash of what the config says of the computation. A covered family's name changes nothing."""
        return hashlib.sha256(msgspec.json.encode(self.general_config or astuple(self)[1:9])).hexdigest()[:16]

    def dense_parts(self, layers: range) -> list[str]:
        return [f"{layer}.{part}" for layer in layers for part in DENSE_PARTS]

    def required_tensors(self) -> set[str]:
        parts = ["embedding_norm", *(f"{n}.{part}" for n in range(self.depth) for part in LAYER_PARTS)]
        paired = {f"{part}.{kind}" for part in parts for kind in ("weight", "bias")}
        return paired | {"words.weight", "positions.weight", *[DISTANCE_BIAS] * (self.family == "mpnet")}


def config_fields(folder: Path) -> dict[str, object]:
    try:
        return msgspec.json.decode((folder / "config.json").read_bytes(), type=dict[str, object])
    except (OSError, msgspec.MsgspecError) as error:
        raise BadInput(f"can't read config.json in {folder} ({error}): {REMEDY}") from None


def our_name(theirs: str) -> str | None:
    """Such as "3.query.weight". None for a tensor outside the encoder: a pooler, a task's head."""
    if theirs.endswith("encoder.relative_attention_bias.weight"):
        return DISTANCE_BIAS
    match = _TENSOR_NAME.fullmatch(theirs)
    if match is None or match[3] not in _KINDS:
        return None
    layer, part, kind = match[1], match[2], _KINDS[match[3]]
    if layer is None:
        return f"{EMBEDDING_PARTS[part]}.{kind}" if part in EMBEDDING_PARTS else None
    return f"{layer}.{_PART_OF[part]}.{kind}" if part in _PART_OF else None
