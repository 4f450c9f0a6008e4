"""A third task, whole in one file: each text has a number, such as a rating, and the model predicts it."""

import numpy as np
import torch

from fedp2p.learner.worker import Worker
from fedp2p.protocol.state.task import Task


class Number(Task):
    worker = f"{__name__}:NumberWorker"


class NumberWorker(Worker):
    def loss(self, model, parameters, features, rows, random):
        expected = torch.tensor([float(label) for label in rows.labels], device=features.device)
        return (parameters.linear(features)[:, 0] - expected).square().sum()

    def score(self, model, sample=None):
        rows, parameters, loss = self.validation.sampled(sample), self.backbone.parameters(model), 0.0
        for positions, tokens in self.loader.batches(rows.tokens):
            features = self.backbone.features(parameters, tokens)
            loss += float(self.loss(model, parameters, features, rows.at(positions), None))
        return np.array([len(rows), loss])
