"""One client's local steps, under Flower or p2pfl."""

from collections.abc import Iterator
from itertools import islice
from random import Random

import numpy as np
import torch

from benchmarks.race.rivals.classifier import Classifier, Row, in_batches
from benchmarks.race.rivals.settings import Setting

# FedAdam's clients take plain steps (Reddi et al., 2021). The server rescales them, so any small rate does.
SGD_RATE = 0.01


class Trainer:
    def __init__(self, classifier: Classifier, rows: list[Row], setting: Setting) -> None:
        self.rows = len(rows)
        self._classifier = classifier
        self._setting = setting
        self._batches = _endless_batches(rows)
        if setting.strategy == "FedAdam":
            self._optimizer = torch.optim.SGD(classifier.trained, SGD_RATE)
        else:
            self._optimizer = torch.optim.AdamW(classifier.trained, setting.rate, fused=True)

    def train(self, weights: list[np.ndarray], rate_share: float) -> list[np.ndarray]:
        classifier, setting = self._classifier, self._setting
        classifier.load(weights)
        start = [weight.detach().clone() for weight in classifier.trained]
        if setting.strategy != "FedAdam":
            self._optimizer.param_groups[0]["lr"] = rate_share * setting.rate
        for batch in islice(self._batches, setting.local_steps):
            truth = torch.tensor([row.label for row in batch])
            torch.nn.functional.cross_entropy(classifier.logits(batch), truth).backward()
            if setting.proximal_mu:
                for weight, shared in zip(classifier.trained, start, strict=True):
                    weight.grad.add_(weight.detach() - shared, alpha=setting.proximal_mu)
            self._optimizer.step()
            self._optimizer.zero_grad()
        return classifier.weights()


def _endless_batches(rows: list[Row]) -> Iterator[list[Row]]:
    """Rows of like length go together, and so need little padding."""
    random = Random(len(rows))
    while True:
        batches = in_batches(sorted(random.sample(rows, len(rows)), key=lambda row: len(row.tokens)))
        yield from random.sample(batches, len(batches))
