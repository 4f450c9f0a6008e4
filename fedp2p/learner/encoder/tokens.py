"""Texts as token ids, and their grouping into batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from tokenizers import pre_tokenizers, processors

from fedp2p.errors import BadInput
from fedp2p.learner.encoder.tokenizer import FolderTokenizer
from fedp2p.model import Floats

Tokens = NDArray[np.int32]
Positions = NDArray[np.intp]
MAX_CHARS_PER_TOKEN = 100  # a huge cell is cut before the tokenizer reads all of it


class TextReader:
    """A text's tokens are its pieces end to end. Each has the prompt and the special tokens around it."""

    def __init__(
        self, tokenizer: FolderTokenizer, max_tokens: int, prompt: str = "", pieces: int = 1
    ) -> None:
        """The tokenizer is changed, so that it adds the prompt by itself."""
        self.tokenizer, self._pieces = tokenizer, pieces
        if prompt.strip():
            _add_prompt(tokenizer, prompt)
        self.opening, self.closing = _wrapping(tokenizer)
        self.room = max_tokens - len(self.opening) - len(self.closing)
        if self.room < 1:
            raise BadInput(
                f"the prompt leaves a text none of its {max_tokens} tokens: "
                "shorten --prompt, or raise --max-length"
            )
        self._from_end = tokenizer.truncation_side == "left"
        self._max_chars = pieces * max_tokens * MAX_CHARS_PER_TOKEN

    def tokens(self, text: str) -> Tokens:
        return self.read(text)[0]

    def read(self, text: str) -> tuple[Tokens, bool]:
        """The tokens, and whether part of the text was left out."""
        kept = text[-self._max_chars :] if self._from_end else text[: self._max_chars]
        ids, room = self.tokenizer.backend.encode(kept, add_special_tokens=False).ids, self.room
        tokens: list[int] = []
        for done in range(0, max(1, min(len(ids), room * self._pieces)), room):
            end = len(ids) - done
            piece = ids[max(0, end - room) : end] if self._from_end else ids[done : done + room]
            tokens += self.opening + piece + self.closing
        return np.array(tokens, np.int32), len(ids) > room * self._pieces or len(kept) < len(text)


def _wrapping(tokenizer: FolderTokenizer) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before and after every text."""
    encoding = tokenizer.backend.encode("a 1")
    own = [place for place, sequence in enumerate(encoding.sequence_ids) if sequence is not None] or [1, 0]
    return encoding.ids[: own[0]], encoding.ids[own[-1] + 1 :]


def _add_prompt(tokenizer: FolderTokenizer, prompt: str) -> None:
    """As part of the template, where truncation spares it. Its last space goes with the first word."""
    backend = tokenizer.backend
    opening, closing = _wrapping(tokenizer)
    opening += backend.encode(prompt.rstrip(), add_special_tokens=False).ids
    if prompt.endswith(" ") and isinstance(backend.pre_tokenizer, pre_tokenizers.ByteLevel):
        backend.pre_tokenizer.add_prefix_space = True
    ends = [
        {"id": name, "ids": ids, "tokens": [backend.id_to_token(one) for one in ids]}
        for name, ids in (("opening", opening), ("closing", closing))
    ]
    backend.post_processor = processors.TemplateProcessing(
        single="opening $A closing", pair="opening $A closing $B closing", special_tokens=ends
    )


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


def in_batches(
    rows: Sequence[Tokens],
    max_tokens: int,
    run: Callable[[list[Tokens]], Floats],
    each: Callable[..., Iterable[Floats]] = map,
) -> Floats:
    """What `run` gives for each row, in the rows' order. `each` may be the `map` of a pool of threads."""
    batches = list(batches_by_length([len(row) for row in rows], max_tokens))
    parts = each(run, ([rows[position] for position in positions] for positions in batches))
    results = np.empty((0, 0), np.float32)
    for positions, part in zip(batches, parts, strict=True):
        if not len(results):  # only now is the width known
            results = np.empty((len(rows), part.shape[1]), np.float32)
        results[positions] = part
    return results
