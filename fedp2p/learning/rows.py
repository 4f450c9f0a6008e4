"""A peer's rows: which are held back for validation, and which a turn visits."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedp2p.learning.tokens import Positions, Tokens
from fedp2p.protocol.learner import LearnerError, Turn

ONE_VALIDATION_ROW_IN = 10
_NOT_WORDS = re.compile(r"\W+")


@dataclass(frozen=True, eq=False)
class Rows:
    tokens: Sequence[Tokens]
    labels: Sequence[str]

    def __len__(self) -> int:
        return len(self.tokens)

    def at(self, positions: Positions) -> "Rows":
        return Rows([self.tokens[n] for n in positions], [self.labels[n] for n in positions])

    def truth(self, labels: tuple[str, ...]) -> Positions:
        """Each row's label, as a position in a model's labels."""
        places = {label: place for place, label in enumerate(labels)}
        if not places.keys() >= set(self.labels):
            raise LearnerError("the model lacks one of this peer's labels")
        return np.array([places[label] for label in self.labels], np.intp)


def split_for_validation(texts: Sequence[str], labels: Sequence[str]) -> tuple[Positions, Positions]:
    """Training and validation positions. Copies of a text fall on the same side, on every peer.

    The exception is a label that would have no training row: one of its texts moves to training.
    """
    hashes = np.array([_text_hash(text) for text in texts], np.uint64)
    held = hashes % ONE_VALIDATION_ROW_IN == 0
    trained = {labels[position] for position in np.flatnonzero(~held).tolist()}
    for position in np.flatnonzero(held).tolist():
        if labels[position] not in trained:
            held[hashes == hashes[position]] = False
            trained.add(labels[position])
    return np.flatnonzero(~held), np.flatnonzero(held)


def turn_positions(turn: Turn, rows: int) -> Positions:
    if turn.rows == 0 or rows == 0:
        return np.zeros(0, np.intp)
    epochs = range(turn.start // rows, (turn.start + turn.rows - 1) // rows + 1)
    shuffles = [np.random.default_rng([turn.seed % 2**64, epoch]).permutation(rows) for epoch in epochs]
    return np.concatenate(shuffles)[turn.start % rows :][: turn.rows]


def _text_hash(text: str) -> int:
    folded = unicodedata.normalize("NFKC", text).casefold()
    words = _NOT_WORDS.sub(" ", folded).strip() or folded.strip()
    return int.from_bytes(hashlib.blake2b(words.encode(), digest_size=8).digest())
