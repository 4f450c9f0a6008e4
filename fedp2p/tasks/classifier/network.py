"""A classifier in torch: the backbone, then the head's arithmetic."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedp2p.errors import BadInput
from fedp2p.learner.backbone import MISFIT, Backbone, Parameters
from fedp2p.learner.random_features import random_features
from fedp2p.model import Model
from fedp2p.tasks.classifier.model import Classifier


@dataclass(frozen=True, eq=False)
class ClassifierParameters(Parameters):
    feature_scaling: Tensor
    wide: Tensor
    directions: Tensor  # of all the plan's random features
    outlier_basis: Tensor


class ClassifierNetwork(Backbone):
    def parameters(self, model: Model, *, trainable: bool = False) -> ClassifierParameters:
        model = Classifier.of(model)
        if model.shape != self.body.shape or model.random_features > self.plan.wide:
            raise BadInput(MISFIT)
        # With no basis, all distances are zero.
        basis = model.outlier_basis if model.outlier_basis.size else np.zeros_like(model.feature_scaling)
        return ClassifierParameters(
            **vars(super().parameters(model, trainable=trainable)),
            feature_scaling=torch.tensor(model.feature_scaling, device=self.device),
            wide=torch.tensor(model.wide, device=self.device),
            directions=self.directions_for(model.feature_seed),
            outlier_basis=torch.tensor(basis, device=self.device),
        )

    def logits(self, parameters: ClassifierParameters, features: Tensor) -> Tensor:
        scaled = (features - parameters.feature_scaling[0]) * parameters.feature_scaling[1]
        logits = parameters.linear(scaled)
        if count := parameters.wide.shape[1]:
            widened = random_features(features, parameters.directions[:count])
            return logits + functional.linear(widened, parameters.wide)
        return logits

    def outputs(self, parameters: ClassifierParameters, features: Tensor) -> Tensor:
        """What `Calibration.scores` takes: the logits, then the distance from the training rows."""
        basis = parameters.outlier_basis
        scaled, directions = (features - basis[0]) * basis[1], basis[2:]
        left = scaled - scaled @ directions.T @ directions if len(directions) else scaled
        distance = left.square().mean(dim=1, keepdim=True).sqrt()
        return torch.cat([self.logits(parameters, features), distance], dim=1)
