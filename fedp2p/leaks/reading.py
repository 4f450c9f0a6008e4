"""All that the attacks need of this member's rows, from the shared model and its encoder. Imports torch."""

import numpy as np
import torch

from fedp2p.data.dataset import Dataset
from fedp2p.data.near_copies import Indexes
from fedp2p.leaks.attacks import less_the_usual
from fedp2p.leaks.sums import Features
from fedp2p.learner.directions import random_directions
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.random_features import random_features
from fedp2p.learner.rows import Rows
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.worker import worker_for
from fedp2p.model import Doubles, Floats
from fedp2p.serving.machine import Machine
from fedp2p.serving.served import Servable
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier import private_head
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.classifier.worker import ClassifierWorker

GRADIENT_ROWS = 600
GRADIENT_TOKENS = 30_000  # of those rows, unless that leaves fewer than...
FEWEST_GRADIENT_ROWS = 240
GRADIENT_VALUES = 2**15  # that are kept of each gradient; more would only help the attack


class RowReader:
    def __init__(self, servable: Servable[Classifier], machine: Machine, rows: Dataset) -> None:
        plan, self._model, self._rows = servable.plan, servable.model, rows
        folder = pretrained.locate_same(machine.encoder or plan.model, *servable.encoder)
        settings = LearnerSettings(device=str(machine.torch_device()))  # with no cache folder, so no trace
        worker = worker_for(built_in_task(plan), folder, servable.encoder.weights, settings, SharedCounters())
        assert isinstance(worker, ClassifierWorker)
        worker.schema, worker.annotates = worker.schema_of(rows.labels), rows.annotates
        worker.prepare_test(rows.texts)
        self._worker, self._tokens = worker, worker.test
        blank = worker.backbone.parameters(Classifier.blank(self._model.shape, self._model.labels))
        own = worker.loader.map(lambda batch: worker.backbone.features(blank, batch), self._tokens)
        self._own = own.astype(np.float64)
        labels = self._model.labels
        self.marks, self.known = Truth(labels, rows.tags(), rows.annotated(labels)).marks()

    def outputs(self) -> Doubles:
        """As `ClassifierParameters.outputs`."""
        backbone = self._worker.backbone
        parameters = backbone.parameters(self._model)
        outputs = self._worker.loader.map(
            lambda batch: parameters.outputs(backbone.features(parameters, batch)), self._tokens
        )
        return outputs.astype(np.float64)

    def features(self, wide: int) -> Features:
        """Of the pretrained encoder, as the head's sums have them."""
        model, backbone = self._model, self._worker.backbone
        directions = random_directions(wide, model.shape.width, backbone.plan.seed, model.feature_seed)

        def widened(rows: Doubles) -> Doubles:
            bent = random_features(torch.from_numpy(rows).float(), torch.from_numpy(directions))
            return np.hstack([rows, bent.numpy()])

        return Features(self._own, self.marks, not model.multi_label, directions, widened)

    def gradient_likeness(self, among: Indexes, random: np.random.Generator) -> tuple[Indexes, Doubles]:
        """Some of those rows, and the products of their gradients, as an attack weighs them."""
        rows = random.permutation(among)[:GRADIENT_ROWS]
        affordable = np.searchsorted(np.cumsum([len(self._tokens[row]) for row in rows]), GRADIENT_TOKENS)
        rows, size = rows[: max(int(affordable), FEWEST_GRADIENT_ROWS)], self._model.values.size
        kept = np.sort(random.choice(size, min(size, GRADIENT_VALUES), replace=False))
        gradients = self._gradients(rows, kept)
        gradients /= np.sqrt(np.einsum("ij,ij->j", gradients, gradients) / len(rows)) + 1e-30
        reference, asked = np.split(gradients, [len(rows) // 4])
        return rows[len(reference) :], (less_the_usual(asked, reference) @ asked.T).astype(np.float64)

    def clipped_likeness(self, features: Features, rows: Indexes) -> Doubles:
        """Likewise, of gradients as `--epsilon` clips them."""
        errors, inputs = private_head.gradient_parts(
            self._model, features.own[rows], self.marks[rows], self.known[rows]
        )
        return np.asarray((errors @ errors.T) * (inputs @ inputs.T))

    def _gradients(self, rows: Indexes, kept: Indexes) -> Floats:
        worker, model = self._worker, self._model
        parameters = worker.backbone.parameters(model, trainable=True)
        gradient, gradients = parameters.flat.grad, np.empty((len(rows), len(kept)), np.float32)
        assert gradient is not None
        places, draws = torch.from_numpy(kept).to(gradient.device), torch.Generator().manual_seed(0)
        for place, row in enumerate(rows.tolist()):
            gradient.zero_()
            one = Rows([self._tokens[row]], [self._rows.labels[row]])
            features = worker.backbone.features(parameters, one.tokens)
            torch.autograd.backward(worker.loss(model, parameters, features, one, draws))
            gradients[place] = gradient[places].cpu().numpy()
        return gradients
