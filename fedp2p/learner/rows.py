"""A peer's training or validation rows, and which of them a turn visits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedp2p.data.dataset import split_tags
from fedp2p.data.spelling import as_spelt_in
from fedp2p.learner.encoder.tokens import Positions, Tokens
from fedp2p.strategies.learner import LearnerError, Turn
from fedp2p.tasks.classifier.truth import Truth


@dataclass(frozen=True, eq=False)
class Rows:
    tokens: Sequence[Tokens]
    labels: Sequence[str]  # as in `Dataset`
    annotated: frozenset[str] | None = None  # the tags that a row would have if they applied; None for all

    def __len__(self) -> int:
        return len(self.tokens)

    def at(self, positions: Positions) -> "Rows":
        return Rows([self.tokens[n] for n in positions], [self.labels[n] for n in positions], self.annotated)

    def sampled(self, sample: Turn | None) -> "Rows":
        return self.at(turn_positions(sample, len(self))) if sample else self

    def sampled_with_every_label(self, sample: Turn | None) -> "Rows":
        """A head that is solved without a label's rows would never answer it."""
        if sample is None:
            return self
        order = turn_positions(replace(sample, rows=len(self)), len(self))
        first = {tag: row for row in order[::-1].tolist() for tag in split_tags(self.labels[row])}
        is_spare = ~np.isin(order, list(first.values()))
        return self.at(order[np.argsort(is_spare, kind="stable")][: sample.rows])

    def truth(self, labels: tuple[str, ...]) -> Truth:
        """The rows' labels among a model's."""
        known = set(labels if self.annotated is None else as_spelt_in(labels, self.annotated).values())
        truth = Truth(labels, list(map(split_tags, self.labels)), [label in known for label in labels])
        if not all(tag in truth.places for tags in truth.tags for tag in tags):
            raise LearnerError("the model lacks one of this peer's labels")
        return truth


def turn_positions(turn: Turn, rows: int) -> Positions:
    if turn.rows == 0 or rows == 0:
        return np.zeros(0, np.intp)
    epochs = range(turn.start // rows, (turn.start + turn.rows - 1) // rows + 1)
    shuffles = [np.random.default_rng([turn.seed % 2**64, epoch]).permutation(rows) for epoch in epochs]
    return np.concatenate(shuffles)[turn.start % rows :][: turn.rows]
