"""A classifier's side of the learner. `ClassifierCalls` says what each of its own calls answers."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from fedp2p.data.dataset import split_tags
from fedp2p.data.spelling import as_spelt_in, merged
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
from fedp2p.tasks.classifier.head import BLOCK_ROWS, SolvedHead
from fedp2p.tasks.classifier.lists import crossings, list_of
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.network import ClassifierNetwork, ClassifierParameters
from fedp2p.tasks.classifier.people import one_row_each, people_of
from fedp2p.tasks.classifier.rare import NONE_RARE, RareLabels
from fedp2p.tasks.classifier.scatter import row_weights
from fedp2p.tasks.classifier.truth import Marks, Truth
from fedp2p.tasks.own.bearings import Bearings
from fedp2p.tasks.own.fitting import Fitting
from fedp2p.tasks.own.records import Company, OwnHeads
from fedp2p.tasks.own.rows import VALIDATION, chosen_rows

RULED_OUT = -1e4  # a logit
ROWS_OF_AN_OWN_HEAD, ROWS_OF_A_SPARE_HEAD = 8000, 1000  # at most; a spare one is not expected to be served


class ClassifierWorker(Worker):
    backbone_type = ClassifierNetwork
    backbone: ClassifierNetwork
    task: SolvedHead
    _people: Positions = np.zeros(0, np.intp)  # a number for each training row's person
    _gram: tuple[object, Doubles] | None = None  # of the last statistics, until their head is scored
    _rare = NONE_RARE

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
        if not self.task.plan.private:  # or the noise is the cover, and no count may be exact
            self._rare = RareLabels(self.schema, self.training, self.validation, self.task.plan.multi_label)
            return replace(holdings, rare=self._rare.rows)
        if not groups:
            return holdings
        people, held = people_of(self.given), self.held_back
        trained = np.delete(people, held)
        order = np.argsort(trained, kind="stable")
        self.training, self._people = self.training.at(order), trained[order]
        self.validation = self.validation.at(one_row_each(people[held], [texts[row] for row in held]))
        return replace(holdings, validation_rows=len(self.validation), people=len(np.unique(self._people)))

    def schema_of(self, labels: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted({tag for entry in set(labels) for tag in split_tags(entry)}))

    def rows_for(self, model: Model, rows: Rows) -> Rows:
        return self._rare.given_to(model.schema, rows)

    def loss(
        self, model: Model, parameters: Parameters, features: Tensor, rows: Rows, random: torch.Generator
    ) -> Tensor:
        """The encoder learns only to tell a row's label from others of its list, which are no synonyms.

        The head still weighs all labels, so every member has a part in each label's sums.
        """
        assert isinstance(parameters, ClassifierParameters)
        truth, foreign = self._truth(rows, model.schema), self._foreign(model)
        if foreign is None or not features.requires_grad:
            return self.loss_of(parameters.logits(features), truth, random)
        own = np.flatnonzero(~foreign)
        in_list = Truth(tuple(model.schema[place] for place in own), truth.tags, [True] * len(own))
        under_a_fixed_head = replace(parameters, head=parameters.head.detach()).logits(features)[:, own]
        of_the_head = self.loss_of(parameters.logits(features.detach()), truth, random)
        return of_the_head + self.loss_of(under_a_fixed_head, in_list, random)

    def score(self, model: Model, sample: Turn | None = None) -> Doubles:
        self._gram = None
        return self._tally(model, sample)

    def _tally(self, model: Model, sample: Turn | None = None) -> Doubles:
        """A row is scored among the labels of its list."""
        rows, task = self.rows_for(model, self.validation).sampled(sample), self.task
        foreign = self._foreign(model)
        ruled_out = np.float32(0) if foreign is None else np.append(foreign, False) * np.float32(RULED_OUT)
        tally = task.noisy_tally(model.schema) if task.plan.private else task.tally(model.schema)
        answers: list[int] = []  # among all labels

        def outputs(block: slice) -> Floats:
            whole = self._run(ClassifierParameters.outputs, model, rows.tokens[block])
            answers.extend(whole[:, :-1].argmax(axis=1).tolist())
            return np.asarray(whole + ruled_out)

        counts = tally.count(self._truth(rows, model.schema), outputs)
        lists = () if foreign is None or len(self.schema) < 2 else Classifier.of(model).lists
        return np.append(counts, crossings(lists, self._held(model), answers))

    def statistics(self, model: Classifier, wide: int = 0, secret: int | None = None) -> Doubles:
        self._gram = None
        return_freed_memory()  # the gaps that gradient steps leave are too small for these arrays
        rows, width = self.rows_for(model, self.training), model.shape.width + wide
        truth, weights = self._truth(rows, model.labels), row_weights(len(rows), secret)
        statistics = self.task.statistics(truth, self._features(model, rows, wide), width, weights)
        if secret is not None:
            triangle = statistics[ridge.gram_span(width, self.task.classes(len(model.labels)))]
            self._gram = (self.training, model.weights_hash, wide, secret), triangle
        return statistics

    def gram_products(self, model: Classifier, wide: int, secret: int, probes: Floats) -> Doubles:
        if self._gram is None or self._gram[0] != (self.training, model.weights_hash, wide, secret):
            self.statistics(model, wide, secret)
        assert self._gram is not None
        return_freed_memory()  # as the gaps are too small for the square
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

    def fit_alone(self, model: Classifier) -> Classifier:
        alone = self._solved_alone(model, self.training)
        scored = self.task.scored(alone, self._tally(alone), 0)
        return Classifier.of(scored.model) if scored else alone

    def fit_own(self, model: Classifier, company: Company, is_wanted: bool) -> OwnHeads:
        self._gram = None  # a member with no validation rows is never asked for a score
        return_freed_memory()
        bearings = Bearings(model, company, self.given.label_counts(), self.task.plan.labels is not None)
        if not (is_wanted or bearings.has_own_list):
            heads = self._fitting(bearings, ROWS_OF_A_SPARE_HEAD).heads()
            if heads.auto != "own" or len(self.training) <= ROWS_OF_A_SPARE_HEAD:
                return heads
        return self._fitting(bearings, ROWS_OF_AN_OWN_HEAD).heads()

    def _fitting(self, bearings: Bearings, most_rows: int) -> Fitting:
        model, every = bearings.model, Rows(self.given_tokens, self.given.labels)
        places, folds = chosen_rows(self.given, self.held_back, most_rows, self.loader.tick)
        rows = every.at(places)
        # No sum of these leaves the machine, so only the time for many folds limits the random features.
        own_wide = self._spare_features(model, len(rows) * (1 if folds.max() > VALIDATION else 2))
        wide = max(model.random_features, own_wide)
        features = np.ones((len(rows), model.shape.width + wide + 1), np.float32)
        for block, part in self._features(model, rows, wide):
            features[block, :-1] = part

        def alone(asked: Positions) -> tuple[tuple[str, ...], Floats]:
            rest = np.setdiff1d(np.arange(len(every)), places[asked])
            head = self._solved_alone(model, every.at(rest))
            return head.labels, self._run(ClassifierParameters.outputs, head, rows.at(asked).tokens)

        truth = self._truth(rows, self.schema)
        return Fitting(
            self.task, bearings, features, own_wide, truth, folds, self.annotated, alone, self.loader.tick
        )

    def _solved_alone(self, model: Classifier, rows: Rows) -> Classifier:
        """On the pretrained encoder. A head needs two labels, so a peer of one borrows the model's."""
        labels = self.schema if len(self.schema) > 1 else merged([self.schema, model.labels])
        blank = self.task.blank(model.shape, labels, model.feature_seed)
        wide = self._spare_features(model, len(rows))
        blocks, width = self._features(blank, rows, wide), model.shape.width + wide
        try:
            statistics = self.task.statistics(self._truth(rows, labels), blocks, width, np.ones(len(rows)))
            return self.task.solve(blank, statistics, wide)
        except ValueError:
            raise LearnerError("this peer has too few rows to fit a model alone") from None

    def _spare_features(self, model: Classifier, rows: int) -> int:
        return min(self.task.plan.wide, spare_features(rows, model.shape.width))

    def _truth(self, rows: Rows, labels: tuple[str, ...]) -> Truth:
        truth = Truth(labels, list(map(split_tags, rows.labels)), self.annotated(labels))
        if not all(tag in truth.places or tag in self._rare for tags in truth.tags for tag in tags):
            raise LearnerError("the model lacks one of this peer's labels")
        return truth

    def _foreign(self, model: Model) -> Marks | None:
        """The labels of other lists, if there are any. Tags are never set against each other anyway."""
        lists = Classifier.of(model).lists
        if not lists or self.task.plan.multi_label:
            return None
        return ~list_of(lists, self._held(model))

    def _held(self, model: Model) -> Marks:
        own = set(as_spelt_in(model.schema, self.schema).values())
        return np.array([label in own for label in model.schema])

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
