"""Texts as token ids, and their grouping into batches."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import BertWordPieceTokenizer, Tokenizer

from fedp2p.errors import BadInput

Tokens = NDArray[np.int32]
Positions = NDArray[np.intp]
MAX_CHARS_PER_TOKEN = 100  # a huge cell is cut before the tokenizer reads all of it


class TextReader:
    def __init__(self, folder: Path, max_tokens: int) -> None:
        try:
            self._tokenizer = _load_tokenizer(folder)
        except Exception as error:  # the tokenizers library raises plain `Exception`
            raise BadInput(f"can't load the tokenizer in {folder} ({error}): copy the model again") from None
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(max_tokens)
        self._max_chars = max_tokens * MAX_CHARS_PER_TOKEN

    def tokens(self, text: str) -> Tokens:
        return np.array(self._tokenizer.encode(text[: self._max_chars]).ids, np.int32)


def batches_by_length(lengths: Sequence[int], max_tokens: int) -> Iterator[Positions]:
    """Positions in `lengths`, shortest first, in groups of at most `max_tokens` or of a single row."""
    order = np.argsort(lengths, kind="stable")
    start = tokens = 0
    for end, position in enumerate(order):
        if tokens and tokens + lengths[position] > max_tokens:
            yield order[start:end]
            start, tokens = end, 0
        tokens += lengths[position]
    if start < len(order):
        yield order[start:]


def _load_tokenizer(folder: Path) -> Tokenizer:
    if (folder / "tokenizer.json").exists():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    if (folder / "vocab.txt").exists():
        config = folder / "tokenizer_config.json"
        options = json.loads(config.read_bytes()) if config.exists() else {}
        word_piece = BertWordPieceTokenizer(
            str(folder / "vocab.txt"),
            lowercase=options.get("do_lower_case", True),
            strip_accents=options.get("strip_accents"),
        )
        return Tokenizer.from_str(word_piece.to_str())
    from transformers import AutoTokenizer  # takes seconds, so only for older layouts

    converted = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return Tokenizer.from_str(converted.backend_tokenizer.to_str())
