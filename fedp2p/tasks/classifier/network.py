"""A classifier in torch. Training, every answer and the ONNX graph take the head's arithmetic from here."""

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
from fedp2p.tasks.classifier.scores.calibration import Calibration


@dataclass(frozen=True, eq=False)
class ClassifierParameters(Parameters):
    feature_scaling: Tensor
    wide: Tensor
    directions: Tensor  # of all the plan's random features
    outlier_basis: Tensor
    calibration: Calibration

    def logits(self, features: Tensor) -> Tensor:
        logits = self.linear((features - self.feature_scaling[0]) * self.feature_scaling[1])
        if count := self.wide.shape[1]:
            return logits + functional.linear(random_features(features, self.directions[:count]), self.wide)
        return logits

    def outputs(self, features: Tensor) -> Tensor:
        """What a calibration is fitted to: the logits, then the distance from the training rows."""
        return torch.cat([self.logits(features), distances(features, self.outlier_basis)], dim=1)

    def scores(self, features: Tensor) -> Tensor:
        return calibrated(self.outputs(features), self.calibration)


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
            calibration=model.calibration,
        )


def distances(features: Tensor, basis: Tensor) -> Tensor:
    """From the training rows, as (rows, 1)."""
    scaled, directions = (features - basis[0]) * basis[1], basis[2:]
    left = scaled - scaled @ directions.T @ directions if len(directions) else scaled
    return left.square().mean(dim=1, keepdim=True).sqrt()


def calibrated(outputs: Tensor, calibration: Calibration) -> Tensor:
    """The scores that users see. The stranger a text is, the nearer to zero its labels' scores are."""
    logits = outputs[:, :-1] * calibration.sharpness
    if calibration.multi_label:
        return (logits + calibration.shift).sigmoid()
    if not calibration.lowers_strange_texts:
        return logits.softmax(1)
    span = calibration.far_distance - calibration.usual_distance
    excess = (outputs[:, -1:] - calibration.usual_distance).relu() / span
    return logits.softmax(1) / (1 + excess * excess)
