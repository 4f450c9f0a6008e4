"""What a tagger's learner can be asked, beside the calls of every `Learner`."""

from typing import Protocol

from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.entities.model import Tagger


class TaggerCalls(Protocol):
    def scores_on(self, model: Tagger, texts: list[str], labels: list[str], annotated: list[bool]) -> Metrics:
        """Of rows that are no part of any sum."""
