"""A peer's training or validation rows, and which of them a turn visits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedp2p.learner.encoder.tokens import Positions, Tokens
from fedp2p.strategies.learner import Turn


@dataclass(frozen=True, eq=False)
class Rows:
    tokens: Sequence[Tokens]
    labels: Sequence[str]  # as in `Dataset`

    def __len__(self) -> int:
        return len(self.tokens)

    def at(self, positions: Positions) -> "Rows":
        return Rows([self.tokens[n] for n in positions], [self.labels[n] for n in positions])

    def sampled(self, sample: Turn | None) -> "Rows":
        return self.at(turn_positions(sample, len(self))) if sample else self


def turn_positions(turn: Turn, rows: int) -> Positions:
    if turn.rows == 0 or rows == 0:
        return np.zeros(0, np.intp)
    epochs = range(turn.start // rows, (turn.start + turn.rows - 1) // rows + 1)
    shuffles = [np.random.default_rng([turn.seed % 2**64, epoch]).permutation(rows) for epoch in epochs]
    return np.concatenate(shuffles)[turn.start % rows :][: turn.rows]
