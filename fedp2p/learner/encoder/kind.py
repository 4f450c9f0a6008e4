"""Refuse a model that is no text encoder, or that needs its own code, from its config alone."""

from functools import cache
from pathlib import Path

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.architecture import FAMILIES, REMEDY, config_fields
from fedp2p.learner.stock.asking import NoVerdict, ask

# About any other type transformers is asked, which takes seconds.
COMMON_ENCODERS = (*FAMILIES, "albert", "deberta", "deberta-v2", "electra", "modernbert")
GENERATING_CLASSES = ("ForCausalLM", "ForConditionalGeneration", "GPT2LMHeadModel")


def require_encoder(folder: Path, name: str) -> None:
    fields = config_fields(folder)
    family, classes = str(fields.get("model_type", "bert")), fields.get("architectures")
    generates = isinstance(classes, list) and any(str(one).endswith(GENERATING_CLASSES) for one in classes)
    if fields.get("is_decoder") or fields.get("is_encoder_decoder"):
        kind = "decoder"
    elif family in COMMON_ENCODERS:
        kind = "encoder"
    else:
        kind = "decoder" if generates else _stock_kind(family)
    # Some models call themselves BERT, and bring the code for another kind of position.
    unlike_stock = family in FAMILIES and fields.get("position_embedding_type", "absolute") != "absolute"
    if kind == "decoder":
        raise BadInput(f"the model {name} is a decoder or has one ({family}), to write text: {REMEDY}")
    if fields.get("auto_map") and (kind == "unknown" or unlike_stock):
        raise BadInput(f"the model {name} needs its own code, and remote code is never run: {REMEDY}")
    if kind == "unknown":
        raise BadInput(f"transformers doesn't know the type {family!r} of {name}: upgrade it, or {REMEDY}")
    if kind != "encoder":
        raise BadInput(f"the model {name} is no text encoder ({family}): {REMEDY}")


@cache
def _stock_kind(family: str) -> str:
    try:
        return ask("kind", family)
    except NoVerdict as error:
        raise BadInput(f"can't ask transformers about the type {family!r} ({error}): {REMEDY}") from None
