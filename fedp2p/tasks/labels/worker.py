"""The loss for one label a text."""

import torch
from torch import Tensor
from torch.nn import functional

from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.classifier.worker import ClassifierWorker

LABEL_SMOOTHING = 0.1  # without it, validation loss rises while accuracy still improves


class LabelWorker(ClassifierWorker):
    def loss_of(self, logits: Tensor, truth: Truth, random: torch.Generator) -> Tensor:
        expected = torch.from_numpy(truth.answers()).to(logits.device)
        return functional.cross_entropy(logits, expected, reduction="sum", label_smoothing=LABEL_SMOOTHING)
