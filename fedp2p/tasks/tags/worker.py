"""The loss for tags, of which a member may annotate only some."""

import torch
from torch import Tensor
from torch.nn import functional

from fedp2p.data.dataset import EVERY_TAG
from fedp2p.data.spelling import as_spelt_in
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.classifier.worker import ClassifierWorker


class TagWorker(ClassifierWorker):
    def annotated(self, labels: tuple[str, ...]) -> list[bool]:
        if self.annotates == EVERY_TAG:
            return super().annotated(labels)
        known = set(as_spelt_in(labels, self.schema if self.annotates is None else self.annotates).values())
        return [label in known for label in labels]

    def loss_of(self, logits: Tensor, truth: Truth, random: torch.Generator) -> Tensor:
        """A tag that this peer doesn't annotate is drawn from the model's own score.

        On average that teaches nothing. Yet it looks like an annotator's gradient, so that no part of the
        sum is the annotators' alone.
        """
        present, known = (torch.from_numpy(marks).to(logits.device) for marks in truth.marks())
        drawn = torch.rand(logits.shape, generator=random).to(logits.device) < logits.detach().sigmoid()
        expected = torch.where(known, present, drawn).float()
        return functional.binary_cross_entropy_with_logits(logits, expected, reduction="sum")
