"""A peer's rows: which are held back for validation, and which a turn visits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedp2p.algorithms.learner import LearnerError, Turn
from fedp2p.data.fingerprint import in_validation_share, text_hash
from fedp2p.learner.encoder.tokens import Positions, Tokens


@dataclass(frozen=True, eq=False)
class Rows:
    tokens: Sequence[Tokens]
    labels: Sequence[str]

    def __len__(self) -> int:
        return len(self.tokens)

    def at(self, positions: Positions) -> "Rows":
        return Rows([self.tokens[n] for n in positions], [self.labels[n] for n in positions])

    def sampled(self, sample: Turn | None) -> "Rows":
        return self.at(turn_positions(sample, len(self))) if sample else self

    def truth(self, labels: tuple[str, ...]) -> Positions:
        """Each row's label, as a position in a model's labels."""
        places = {label: place for place, label in enumerate(labels)}
        if not places.keys() >= set(self.labels):
            raise LearnerError("the model lacks one of this peer's labels")
        return np.array([places[label] for label in self.labels], np.intp)


def split_for_validation(
    texts: Sequence[str], labels: Sequence[str], extra_rows: int = 0, *, private: bool = False
) -> tuple[Positions, Positions]:
    """Training and validation positions. Copies of a text fall on the same side, on every peer.

    The exception is a label that would have no training row: one of its texts moves to training.
    A `private` split makes none, as one row would then decide where all those copies go, and so move a
    sum by more than its noise hides. The last `extra_rows` all train.
    """
    hashes = np.array([text_hash(text) for text in texts], np.uint64)
    held = np.array([in_validation_share(one) for one in hashes.tolist()], bool)
    held[len(held) - extra_rows :] = False
    trained = {labels[position] for position in np.flatnonzero(~held).tolist()}
    for position in np.flatnonzero(held).tolist():
        if labels[position] not in trained and not private:
            held[hashes == hashes[position]] = False
            trained.add(labels[position])
    return np.flatnonzero(~held), np.flatnonzero(held)


def turn_positions(turn: Turn, rows: int) -> Positions:
    if turn.rows == 0 or rows == 0:
        return np.zeros(0, np.intp)
    epochs = range(turn.start // rows, (turn.start + turn.rows - 1) // rows + 1)
    shuffles = [np.random.default_rng([turn.seed % 2**64, epoch]).permutation(rows) for epoch in epochs]
    return np.concatenate(shuffles)[turn.start % rows :][: turn.rows]
