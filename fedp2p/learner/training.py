"""Gradients, and local optimizer steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.optim.adam import adam

from fedp2p.learner.backbone import Backbone, Parameters
from fedp2p.learner.batching import BatchLoader
from fedp2p.learner.encoder.tokens import Positions
from fedp2p.learner.rows import Rows, turn_positions
from fedp2p.model import Floats, Model
from fedp2p.strategies.learner import LocalResult, LocalTraining, Turn


@dataclass(frozen=True)
class Trainer:
    backbone: Backbone
    loader: BatchLoader
    loss: Callable[[Model, Parameters, Tensor, Rows, torch.Generator], Tensor]  # as `Worker.loss`

    def mean_gradient(self, rows: Rows, model: Model, turn: Turn) -> Floats:
        parameters = self.backbone.parameters(model, trainable=True)
        batch = rows.at(turn_positions(turn, len(rows)))
        return _to_numpy(self._backward(model, parameters, batch, _dropout(turn)))

    def train_locally(self, rows: Rows, model: Model, training: LocalTraining) -> LocalResult:
        parameters, dropout = self.backbone.parameters(model, trainable=True), _dropout(training.turn)

        def gradient_of(positions: Positions) -> Tensor:
            return self._backward(model, parameters, rows.at(positions), dropout)

        mean = local_steps(parameters.flat, gradient_of, len(rows), training)
        return LocalResult(_to_numpy(parameters.flat.sub_(self.backbone.absolute_values(model))), mean)

    def _backward(self, model: Model, parameters: Parameters, rows: Rows, dropout: torch.Generator) -> Tensor:
        """The mean gradient over the rows, built up a few rows at a time to bound memory."""
        gradient = parameters.flat.grad
        assert gradient is not None
        gradient.zero_()
        for positions, tokens in self.loader.batches(rows.tokens, self.loader.step_tokens):
            features = self.backbone.features(parameters, tokens, dropout=dropout)
            loss = self.loss(model, parameters, features, rows.at(positions), dropout)
            torch.autograd.backward(loss / len(rows))
        return gradient


def local_steps(
    values: Tensor, gradient_of: Callable[[Positions], Tensor], rows: int, training: LocalTraining
) -> Floats | None:
    """Moves `values` by an Adam whose state is then dropped. Gives `LocalResult.mean_gradient`."""
    take_step = _fresh_adam(values, training.rate)
    start = values.clone() if training.proximal else None
    correction = None if training.correction is None else values.new_tensor(training.correction)
    mean = None if correction is None else torch.zeros_like(values)
    positions = turn_positions(training.turn, rows)
    for first in range(0, len(positions), training.batch_size):
        batch = positions[first : first + training.batch_size]
        gradient = gradient_of(batch)
        if mean is not None and correction is not None:
            mean.add_(gradient, alpha=len(batch) / len(positions))
            gradient.add_(correction)
        if start is not None:
            gradient.add_(values - start, alpha=training.proximal)
        take_step(gradient)
    return None if mean is None else _to_numpy(mean)


def _fresh_adam(values: Tensor, rate: float) -> Callable[[Tensor], None]:
    """`torch.optim.Adam` would first import torch's compiler: seconds in which this learner seems hung."""
    first, second, steps = torch.zeros_like(values), torch.zeros_like(values), values.new_zeros(())
    step = partial(
        adam, fused=True, amsgrad=False, beta1=0.9, beta2=0.999, weight_decay=0, eps=1e-8, maximize=False
    )
    return lambda gradient: step([values], [gradient], [first], [second], [], [steps], lr=rate)


def seed_of(turn: Turn) -> int:
    return int(np.random.SeedSequence([turn.seed % 2**64, turn.start]).generate_state(1)[0])


def _dropout(turn: Turn) -> torch.Generator:
    return torch.Generator().manual_seed(seed_of(turn))


def _to_numpy(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy()
