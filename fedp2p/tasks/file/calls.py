"""What a peer asks of a task file's worker, beside the calls of every `Learner`. Imports no torch."""

from typing import Protocol

from fedp2p.model import Doubles, Floats, Model


class FileCalls(Protocol):
    def initial_values(self) -> Floats:
        """Of the trained tensors, as this member's module was built."""

    def score_test(self, model: Model) -> Doubles:
        """The tally of the rows given to `prepare_test`."""
