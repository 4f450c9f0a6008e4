"""The one reading of a folder's tokenizer files, which training, prediction and the export all use.

`tokenizer.json` describes the whole tokenizer, and an older layout gets its family's usual one. An option
counts only where a file states it: transformers fills in defaults, which differ between its versions and can
lower-case a cased model. It also takes seconds to import.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.architecture import Architecture
from fedp2p.learner.encoder.tensor_index import index_tensors, weight_files

Options = dict[str, Any]

SENTENCEPIECE_FILES = ("spm.model", "spiece.model", "sentencepiece.bpe.model", "sentencepiece.model")
VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", *SENTENCEPIECE_FILES)
TOKENIZER_FILES = (
    *VOCABULARY_FILES,
    "merges.txt",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
)
BERT_ROLES = {
    "unk_token": "[UNK]",
    "sep_token": "[SEP]",
    "pad_token": "[PAD]",
    "cls_token": "[CLS]",
    "mask_token": "[MASK]",
}
ROBERTA_ROLES = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "cls_token": "<s>",
    "mask_token": "<mask>",
}
BYTE_LEVEL_CLASSES = ("roberta", "bart", "longformer")
NORMALIZER_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
MATCHING_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")


@dataclass(frozen=True)
class FolderTokenizer:
    backend: Tokenizer  # neither pads nor truncates
    roles: dict[str, str]  # such as "pad_token": "[PAD]"
    truncation_side: str

    @classmethod
    def read(cls, folder: Path) -> "FolderTokenizer":
        try:
            tokenizer = cls._assemble(folder)
        except BadInput:
            raise
        except Exception as error:  # the tokenizers library raises plain `Exception`
            raise BadInput(f"can't load the tokenizer in {folder} ({error}): copy the model again") from None
        return tokenizer.fitting(folder)

    def fitting(self, folder: Path) -> "FolderTokenizer":
        """Itself, if every token has an embedding. Until the weights are there, the config says how many."""
        words = index_tensors(folder).get("words.weight") if weight_files(folder) else None
        embeddings = words.shape[0] if words else Architecture.read(folder).embeddings
        tokens = max(self.backend.get_vocab().values(), default=0) + 1
        if embeddings is not None and tokens > embeddings:
            raise BadInput(
                f"the tokenizer in {folder} has {tokens:,} tokens for {embeddings:,} embeddings: "
                "save the model again after resize_token_embeddings, or restore its own tokenizer"
            )
        return self

    def options(self) -> Options:
        """The options of transformers that this tokenizer has settled, whether or not a file states them."""
        normalizer, splitter, options = self.backend.normalizer, self.backend.pre_tokenizer, {}
        if isinstance(normalizer, normalizers.BertNormalizer):
            options = {option: getattr(normalizer, field) for option, field in NORMALIZER_OPTIONS.items()}
        if isinstance(splitter, pre_tokenizers.ByteLevel):
            options["add_prefix_space"] = splitter.add_prefix_space
        return options | {"truncation_side": self.truncation_side}

    @classmethod
    def _assemble(cls, folder: Path) -> "FolderTokenizer":
        options = _options(folder)
        if (folder / "tokenizer.json").exists():
            backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        else:
            backend = (_word_piece if (folder / "vocab.txt").exists() else _byte_level)(folder, options)
        side = options.get("truncation_side") or (backend.truncation or {}).get("direction", "right")
        if side not in ("left", "right"):
            raise ValueError(f"its truncation_side is {side!r}")
        backend.no_padding()
        backend.no_truncation()
        _apply_options(backend, options)
        _add_tokens(backend, folder, options)
        return cls(backend, _add_special_tokens(backend, options), side)

    def behaviour(self) -> object:
        """All that decides a text's ids, in a form that is the same for each way of saving it."""
        parts = json.loads(self.backend.to_str())
        model, normalizer = parts["model"], parts["normalizer"]
        vocabulary, merges = model.pop("vocab"), model.pop("merges", [])
        if isinstance(vocabulary, list):  # Unigram's scores, whose last digits change in a saving
            vocabulary = [(piece, float(np.float32(score))) for piece, score in vocabulary]
        if normalizer and normalizer["type"] == "BertNormalizer" and normalizer["strip_accents"] is None:
            normalizer["strip_accents"] = normalizer["lowercase"]
        # Savings disagree on the spaces around a special token, which no ordinary text holds.
        added = sorted(
            (token["id"], token["content"], [] if token["special"] else [token[f] for f in MATCHING_FLAGS])
            for token in parts["added_tokens"]
        )
        steps = _without_defaults([normalizer, parts["pre_tokenizer"], model])
        wrapped = self.backend.encode("a").ids  # several kinds of post-processor do the same
        return [
            vocabulary,
            merges,
            added,
            steps,
            wrapped,
            self.truncation_side,
            self.backend.encode_special_tokens,
        ]


def needs_transformers(folder: Path) -> bool:
    """Whether the layout is one that `FolderTokenizer.read` doesn't know, such as SentencePiece's."""
    if (folder / "tokenizer.json").exists():
        return False
    architecture = Architecture.read(folder)
    if not architecture.covered or architecture.family == "mpnet":
        return True
    if (folder / "vocab.txt").exists():
        return False
    try:
        kind = str(_options(folder).get("tokenizer_class") or architecture.family)
    except (OSError, ValueError, TypeError):
        return False  # `read` names the fault
    return not ((folder / "vocab.json").exists() and kind.lower().startswith(BYTE_LEVEL_CLASSES))


def file_hashes(folder: Path) -> dict[str, str]:
    files = [folder / name for name in TOKENIZER_FILES]
    return {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files if file.exists()}


def _options(folder: Path) -> Options:
    config = _json_if_any(folder / "tokenizer_config.json")
    if "added_tokens_decoder" in config:  # it supersedes the older files
        return config
    return config | _json_if_any(folder / "special_tokens_map.json")


def _json_if_any(file: Path) -> Options:
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def _word_piece(folder: Path, options: Options) -> Tokenizer:
    unknown = _content(options.get("unk_token") or BERT_ROLES["unk_token"])
    backend = Tokenizer(models.WordPiece.from_file(str(folder / "vocab.txt"), unk_token=unknown))
    backend.normalizer = normalizers.BertNormalizer()
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    backend.decoder = decoders.WordPiece()
    backend.post_processor = processors.BertProcessing(*_ends(backend, BERT_ROLES | options))
    return backend


def _byte_level(folder: Path, options: Options) -> Tokenizer:
    backend = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.RobertaProcessing(*_ends(backend, ROBERTA_ROLES | options))
    return backend


def _ends(backend: Tokenizer, options: Options) -> tuple[tuple[str, int], tuple[str, int]]:
    """The tokens that close and open a text, with their ids."""

    def named(role: str) -> tuple[str, int]:
        token = _content(options[role])
        if (place := backend.token_to_id(token)) is None:
            raise ValueError(f"its vocabulary lacks {token}")
        return token, place

    return named("sep_token"), named("cls_token")


def _apply_options(backend: Tokenizer, options: Options) -> None:
    if isinstance(backend.normalizer, normalizers.BertNormalizer):
        for option in NORMALIZER_OPTIONS.keys() & options.keys():
            setattr(backend.normalizer, NORMALIZER_OPTIONS[option], options[option])
    if isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel) and "add_prefix_space" in options:
        backend.pre_tokenizer.add_prefix_space = bool(options["add_prefix_space"])
    if isinstance(backend.model, models.BPE):
        backend.model.dropout = None  # it would give one text other ids each time
    backend.encode_special_tokens = bool(options.get("split_special_tokens"))


def _add_tokens(backend: Tokenizer, folder: Path, options: Options) -> None:
    if "added_tokens_decoder" in options:
        listed = {int(place): token for place, token in options["added_tokens_decoder"].items()}
    else:
        specials = {_content(token) for token in _special_tokens(options)}
        listed = {
            place: {"content": content, "special": content in specials}
            for content, place in _json_if_any(folder / "added_tokens.json").items()
        }
    known = _added(backend)
    backend.add_tokens(
        [_token(token) for _, token in sorted(listed.items()) if token["content"] not in known]
    )


def _add_special_tokens(backend: Tokenizer, options: Options) -> dict[str, str]:
    """Returns their roles. A name that is not in the vocabulary has no embedding, and stays ordinary text."""
    options = (BERT_ROLES if isinstance(backend.model, models.WordPiece) else ROBERTA_ROLES) | options
    for token in _special_tokens(options):
        if backend.token_to_id(_content(token)) is not None and _content(token) not in _added(backend):
            fields = token if isinstance(token, dict) else {"content": token}
            backend.add_tokens([_token(fields | {"special": True})])
    known = _added(backend)
    roles = {role: _content(options[role]) for role in ROBERTA_ROLES if options.get(role)}
    return {role: content for role, content in roles.items() if content in known}


def _special_tokens(options: Options) -> list[str | Options]:
    extra = options.get("extra_special_tokens") or options.get("additional_special_tokens") or []
    named = [options[role] for role in ROBERTA_ROLES if options.get(role)]
    return [*named, *(extra.values() if isinstance(extra, dict) else extra)]


def _added(backend: Tokenizer) -> set[str]:
    return {token.content for token in backend.get_added_tokens_decoder().values()}


def _content(token: str | Options) -> str:
    return token if isinstance(token, str) else str(token["content"])


def _token(fields: Options) -> AddedToken:
    special = bool(fields.get("special"))
    flags = {"normalized": not special} | {flag: fields[flag] for flag in MATCHING_FLAGS if flag in fields}
    return AddedToken(fields["content"], special=special, **flags)


def _without_defaults(part: object) -> object:
    """A newer tokenizers library writes more fields, switched off. Offsets change no id."""
    if isinstance(part, dict):
        return {key: _without_defaults(one) for key, one in part.items() if one and key != "trim_offsets"}
    return [_without_defaults(one) for one in part] if isinstance(part, list) else part
