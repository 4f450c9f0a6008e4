"""A classifier's side of the learner. `ClassifierCalls` says what each of its own calls answers."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedp2p.data.dataset import Dataset, split_tags
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.holdout import split_for_validation
from fedp2p.learner.backbone import Parameters
from fedp2p.learner.encoder.tokens import Positions, Tokens
from fedp2p.learner.random_features import random_features
from fedp2p.learner.rows import Rows
from fedp2p.learner.worker import Worker
from fedp2p.machine.resources import return_freed_memory
from fedp2p.model import Doubles, Floats, Model
from fedp2p.privacy.cover import spare_features
from fedp2p.strategies.learner import Holdings, LearnerError, Turn
from fedp2p.tasks.classifier import private_head, ridge
from fedp2p.tasks.classifier.head import SolvedHead
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.network import ClassifierNetwork, ClassifierParameters
from fedp2p.tasks.classifier.scatter import row_weights
from fedp2p.tasks.classifier.truth import Truth

BLOCK_ROWS = 1024  # rows whose features are in memory at once


class ClassifierWorker(Worker):
    backbone_type = ClassifierNetwork
    backbone: ClassifierNetwork
    task: SolvedHead
    _people: Positions = np.zeros(0, np.intp)  # a number for each training row's person
    _gram: tuple[object, Doubles] | None = None  # of the last statistics, for their refinements

    @abstractmethod
    def loss_of(self, logits: Tensor, truth: Truth, random: torch.Generator) -> Tensor:
        """Summed over the rows."""

    def annotated(self, labels: tuple[str, ...]) -> list[bool]:
        """For each label, whether this peer's rows would have it wherever it applies."""
        return [True] * len(labels)

    def prepare(
        self,
        texts: Sequence[str],
        labels: Sequence[str],
        extra_rows: int = 0,
        annotates: tuple[str, ...] | None = None,
        groups: Sequence[str] = (),
    ) -> Holdings:
        """Under --epsilon, a group is a person, whose rows become adjacent. One row validates for each."""
        self._gram = None
        holdings = super().prepare(texts, labels, extra_rows, annotates, groups)
        self._people = np.arange(len(self.training))
        if not (self.task.plan.private and groups):
            return holdings
        given = Dataset(list(texts), list(labels), extra_rows=extra_rows, groups=groups)
        training, validation = split_for_validation(given, private=True)
        people = _people(groups, len(texts))
        order = np.argsort(people[training], kind="stable")
        self.training, self._people = self.training.at(order), people[training][order]
        by_hash = np.argsort([text_hash(texts[row]) for row in validation.tolist()], kind="stable")
        self.validation = self.validation.at(
            by_hash[np.unique(people[validation][by_hash], return_index=True)[1]]
        )
        return replace(holdings, validation_rows=len(self.validation), people=len(np.unique(self._people)))

    def schema_of(self, labels: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted({tag for entry in set(labels) for tag in split_tags(entry)}))

    def loss(
        self, model: Model, parameters: Parameters, features: Tensor, rows: Rows, random: torch.Generator
    ) -> Tensor:
        assert isinstance(parameters, ClassifierParameters)
        return self.loss_of(parameters.logits(features), self._truth(rows, model.schema), random)

    def score(self, model: Model, sample: Turn | None = None) -> Doubles:
        rows, task = self.validation.sampled(sample), self.task
        tally = task.noisy_tally(model.schema) if task.plan.private else task.tally(model.schema)
        return tally.count(
            self._truth(rows, model.schema),
            lambda block: self._run(ClassifierParameters.outputs, model, rows.tokens[block]),
        )

    def statistics(self, model: Classifier, wide: int = 0, secret: int | None = None) -> Doubles:
        self._gram = None
        return_freed_memory()  # the gaps that gradient steps leave are too small for these arrays
        rows, width = self.training, model.shape.width + wide
        truth, weights = self._truth(rows, model.labels), row_weights(len(rows), secret)
        statistics = self.task.statistics(truth, self._features(model, rows, wide), width, weights)
        if secret is not None:
            triangle = statistics[ridge.gram_span(width, self.task.classes(len(model.labels)))]
            self._gram = (rows, model.weights_hash, wide, secret), triangle
        return statistics

    def gram_products(self, model: Classifier, wide: int, secret: int, probes: Floats) -> Doubles:
        if self._gram is None or self._gram[0] != (self.training, model.weights_hash, wide, secret):
            self.statistics(model, wide, secret)
        assert self._gram is not None
        return probes @ ridge.square_of(self._gram[1])

    def clipped_features(self, model: Classifier) -> Doubles:
        blocks = (
            (private_head.feature_parts(features), self._people[block])
            for block, features in self._features(model, self.training)
        )
        return private_head.clipped_sum(blocks, private_head.features_size(model.shape.width), mean=True)

    def clipped_gradient(self, model: Classifier) -> Doubles:
        truth = self._truth(self.training, model.labels)
        blocks = (
            (private_head.gradient_parts(model, features, *truth.marks(block)), self._people[block])
            for block, features in self._features(model, self.training)
        )
        return private_head.clipped_sum(blocks, model.head.size)

    def predict(self, model: Classifier, texts: list[str]) -> Floats:
        return self._run(ClassifierParameters.scores, model, self.read(texts)[0], afresh=True)

    def predict_test(self, model: Classifier, start: int = 0, stop: int | None = None) -> Floats:
        return self._run(ClassifierParameters.scores, model, self.test[start:stop])

    def predict_validation(self, model: Classifier, start: int = 0, stop: int | None = None) -> Floats:
        return self._run(ClassifierParameters.scores, model, self.validation.tokens[start:stop])

    def validation_truth(self, labels: tuple[str, ...]) -> Truth:
        return self._truth(self.validation, labels)

    def fit_alone(self, model: Classifier) -> Classifier:
        blank = self.task.blank(model.shape, model.labels, model.feature_seed)
        wide = min(model.random_features, spare_features(len(self.training), model.shape.width))
        try:
            alone = self.task.solve(blank, self.statistics(blank, wide=wide), wide)
        except ValueError:
            raise LearnerError("this peer has too few rows to fit a model alone") from None
        scored = self.task.scored(alone, self.score(alone), 0)
        return Classifier.of(scored.model) if scored else alone

    def _truth(self, rows: Rows, labels: tuple[str, ...]) -> Truth:
        truth = Truth(labels, list(map(split_tags, rows.labels)), self.annotated(labels))
        if not all(tag in truth.places for tags in truth.tags for tag in tags):
            raise LearnerError("the model lacks one of this peer's labels")
        return truth

    def _features(self, model: Classifier, rows: Rows, wide: int = 0) -> Iterator[tuple[slice, Floats]]:
        self.loader.begin(len(rows))
        parameters = self.backbone.parameters(model)

        def widened(batch: list[Tokens]) -> Tensor:
            own = self.backbone.features(parameters, batch)
            return torch.cat([own, random_features(own, parameters.directions[:wide])], dim=1)

        for first in range(0, len(rows), BLOCK_ROWS):
            block = slice(first, first + BLOCK_ROWS)
            yield block, self.loader.map(widened, rows.tokens[block])

    def _run(
        self,
        head: Callable[[ClassifierParameters, Tensor], Tensor],
        model: Model,
        rows: Sequence[Tokens],
        afresh: bool = False,
    ) -> Floats:
        self.loader.begin(len(rows))
        parameters = self.backbone.parameters(model)
        return self.loader.map(
            lambda batch: head(parameters, self.backbone.features(parameters, batch, afresh=afresh)), rows
        )


def _people(groups: Sequence[str], rows: int) -> Positions:
    """Each row's person, as the place of that person's first row. A row with no group stands alone."""
    first: dict[str, int] = {}
    people = np.arange(rows)
    people[: len(groups)] = [
        first.setdefault(group, row) if group else row for row, group in enumerate(groups)
    ]
    return people
