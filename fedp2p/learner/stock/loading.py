"""A folder's model and tokenizer as transformers loads them, from safetensors and with no remote code."""

import re
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.architecture import REMEDY
from fedp2p.learner.encoder.tokenizer import ROBERTA_ROLES, FolderTokenizer, needs_transformers

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
LAYER_WEIGHT = re.compile(r"(.*\.)?layers?\.\d+\..*weight")


def load_model(folder: Path) -> Any:
    """In float32, without dropout. Refused if transformers made up or left out part of the encoder."""
    _silence()
    try:
        model, report = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True, **LOCAL
        )
    except Exception as error:  # transformers raises errors of every kind
        raise BadInput(f"transformers can't load the model in {folder} ({brief(error)}): {REMEDY}") from None
    if missing := [name for name in report["missing_keys"] if not name.startswith("pooler.")]:
        raise BadInput(f"the model in {folder} lacks {len(missing)} of its encoder's tensors: {REMEDY}")
    if unused := sorted(filter(LAYER_WEIGHT.fullmatch, report["unexpected_keys"])):
        raise BadInput(f"transformers has no use for {unused[0]} of the model in {folder}: {REMEDY}")
    return model.eval().requires_grad_(False)


def load_tokenizer(folder: Path) -> FolderTokenizer:
    """Where no file states an option, the folder's own tokenizer stands, and not transformers' default."""
    if needs_transformers(folder):
        return _stock_tokenizer(folder, {})
    own = FolderTokenizer.read(folder)
    if not (folder / "tokenizer_config.json").exists():
        return own
    try:
        return _stock_tokenizer(folder, own.options())
    except BadInput:
        return own


def brief(error: Exception) -> str:
    """The start of an error's message. Only for errors that no user's text can be in."""
    return " ".join(str(error).split())[:160].partition(". ")[0] or type(error).__name__


def _stock_tokenizer(folder: Path, options: dict[str, Any]) -> FolderTokenizer:
    _silence()
    try:
        stock: Any = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL, **options)
    except Exception as error:
        raise BadInput(f"can't load the tokenizer in {folder} ({brief(error)}): {REMEDY}") from None
    backend = getattr(stock, "backend_tokenizer", None)
    if not isinstance(backend, Tokenizer):
        name = type(stock).__name__
        raise BadInput(f"the tokenizer in {folder} ({name}) has no tokenizer.json form: {REMEDY}")
    backend.no_padding()
    backend.no_truncation()
    backend.encode_special_tokens = bool(stock.split_special_tokens)
    roles = {role: str(token) for role, token in stock.special_tokens_map.items() if role in ROBERTA_ROLES}
    return FolderTokenizer(backend, roles, stock.truncation_side).fitting(folder)


def _silence() -> None:
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
