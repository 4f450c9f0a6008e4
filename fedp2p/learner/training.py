"""Gradients, and local optimizer steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from fedp2p.learner.backbone import Backbone, Parameters
from fedp2p.learner.batching import BatchLoader
from fedp2p.learner.rows import Rows, turn_positions
from fedp2p.model import Floats
from fedp2p.strategies.learner import LocalResult, LocalTraining, Turn
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.truth import Truth

LABEL_SMOOTHING = 0.1  # without it, validation loss rises while accuracy still improves


def mean_gradient(
    backbone: Backbone, batcher: BatchLoader, rows: Rows, model: Classifier, turn: Turn
) -> Floats:
    parameters = backbone.parameters(model, trainable=True)
    batch = rows.at(turn_positions(turn, len(rows)))
    return _to_numpy(_backward(backbone, batcher, parameters, batch, model.labels, _dropout(turn)))


def train_locally(
    backbone: Backbone, batcher: BatchLoader, rows: Rows, model: Classifier, task: LocalTraining
) -> LocalResult:
    """Adam from a fresh state, which is dropped afterwards."""
    parameters = backbone.parameters(model, trainable=True)
    values, dropout = parameters.flat, _dropout(task.turn)
    take_step = _fresh_adam(values, task.rate)
    start = values.clone() if task.proximal else None
    correction = None if task.correction is None else torch.tensor(task.correction, device=backbone.device)
    mean = None if correction is None else torch.zeros_like(values)
    positions = turn_positions(task.turn, len(rows))
    for first in range(0, len(positions), task.batch_size):
        batch = rows.at(positions[first : first + task.batch_size])
        gradient = _backward(backbone, batcher, parameters, batch, model.labels, dropout)
        if mean is not None and correction is not None:
            mean.add_(gradient, alpha=len(batch) / len(positions))
            gradient.add_(correction)
        if start is not None:
            gradient.add_(values - start, alpha=task.proximal)
        take_step(gradient)
    del take_step  # its state goes before another copy of the model comes
    change = values.sub_(backbone.absolute_values(model))
    return LocalResult(_to_numpy(change), None if mean is None else _to_numpy(mean))


def _fresh_adam(values: Tensor, rate: float) -> Callable[[Tensor], None]:
    """`torch.optim.Adam` would first import torch's compiler: seconds in which this learner seems hung."""
    first, second, steps = torch.zeros_like(values), torch.zeros_like(values), values.new_zeros(())
    step = partial(
        adam, fused=True, amsgrad=False, beta1=0.9, beta2=0.999, weight_decay=0, eps=1e-8, maximize=False
    )
    return lambda gradient: step([values], [gradient], [first], [second], [], [steps], lr=rate)


def _backward(
    backbone: Backbone,
    batcher: BatchLoader,
    parameters: Parameters,
    rows: Rows,
    labels: tuple[str, ...],
    dropout: torch.Generator,
) -> Tensor:
    """The mean gradient over the rows, built up a few rows at a time to bound memory."""
    gradient = parameters.flat.grad
    assert gradient is not None
    gradient.zero_()
    truth = rows.truth(labels)
    for positions, tokens in batcher.batches(rows.tokens):
        logits = backbone.logits(parameters, backbone.features(parameters, tokens, dropout=dropout))
        batch = replace(truth, tags=[truth.tags[position] for position in positions])
        loss = _tags_loss(logits, batch, dropout) if backbone.plan.multi_label else _label_loss(logits, batch)
        torch.autograd.backward(loss / len(rows))
    return gradient


def _label_loss(logits: Tensor, truth: Truth) -> Tensor:
    expected = torch.from_numpy(truth.answers()).to(logits.device)
    return functional.cross_entropy(logits, expected, reduction="sum", label_smoothing=LABEL_SMOOTHING)


def _tags_loss(logits: Tensor, truth: Truth, random: torch.Generator) -> Tensor:
    """A tag that this peer doesn't annotate is drawn from the model's own score.

    On average that teaches nothing. Yet it looks like an annotator's gradient, so that no part of the sum
    is the annotators' alone.
    """
    present, known = (torch.from_numpy(marks).to(logits.device) for marks in truth.marks())
    drawn = torch.rand(logits.shape, generator=random).to(logits.device) < logits.detach().sigmoid()
    expected = torch.where(known, present, drawn).float()
    return functional.binary_cross_entropy_with_logits(logits, expected, reduction="sum")


def _dropout(turn: Turn) -> torch.Generator:
    seed = np.random.SeedSequence([turn.seed % 2**64, turn.start]).generate_state(1)[0]
    return torch.Generator().manual_seed(int(seed))


def _to_numpy(tensor: Tensor) -> Floats:
    return tensor.cpu().numpy()
