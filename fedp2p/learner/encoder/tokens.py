"""Texts as token ids, and their grouping into batches."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedp2p.learner.encoder.tokenizer import FolderTokenizer

Tokens = NDArray[np.int32]
Positions = NDArray[np.intp]
MAX_CHARS_PER_TOKEN = 100  # a huge cell is cut before the tokenizer reads all of it


class TextReader:
    def __init__(self, folder: Path, max_tokens: int) -> None:
        tokenizer = FolderTokenizer.read(folder)
        self._backend = tokenizer.backend
        self._backend.enable_truncation(max_tokens, direction=tokenizer.truncation_side)
        max_chars = max_tokens * MAX_CHARS_PER_TOKEN
        self._kept = slice(max_chars) if tokenizer.truncation_side == "right" else slice(-max_chars, None)

    def tokens(self, text: str) -> Tokens:
        return np.array(self._backend.encode(text[self._kept]).ids, np.int32)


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
