"""The learner itself, as plain blocking calls. `LearnerProcess` runs one in a child process."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import torch

from fedp2p.config.plan import Plan
from fedp2p.data.dataset import EVERY_TAG, Dataset, split_tags
from fedp2p.data.holdout import split_for_validation
from fedp2p.learner import training
from fedp2p.learner.backbone import Backbone
from fedp2p.learner.batching import BatchLoader
from fedp2p.learner.device import choose_device
from fedp2p.learner.encoder.tokens import Tokens
from fedp2p.learner.pieces import pieces_of
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.random_features import random_features
from fedp2p.learner.rows import Rows
from fedp2p.learner.settings import LearnerSettings
from fedp2p.machine.resources import return_freed_memory
from fedp2p.model import Doubles, Floats, Shape
from fedp2p.privacy.cover import spare_features
from fedp2p.strategies.learner import Holdings, LearnerError, LocalResult, LocalTraining, Turn
from fedp2p.tasks.classifier import private_head, ridge
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.labels import validation
from fedp2p.tasks.tags import head as tag_head

BLOCK_ROWS = 1024  # rows whose features are in memory at once
CACHE_FORMAT = 1


class Worker:
    """`protocol.learner.Learner` and `LearnerProcess` say what each call answers."""

    def __init__(
        self, plan: Plan, folder: Path, digest: str, settings: LearnerSettings, shared: SharedCounters
    ) -> None:
        device = choose_device(settings.device)
        self._settings = settings
        self._batcher = BatchLoader(shared, device)
        self._batcher.tick()
        self._backbone = Backbone(plan, folder, _cache_folder(settings.cache_dir, digest), device, digest)
        self._training = self._validation = Rows([], [])
        self._test: Sequence[Tokens] = []

    def shape(self) -> Shape:
        return self._backbone.body.shape

    def prepare(
        self,
        texts: Sequence[str],
        labels: Sequence[str],
        extra_rows: int = 0,
        annotates: tuple[str, ...] | None = None,
        groups: Sequence[str] = (),
    ) -> Holdings:
        tokens, long_rows = self._read(texts)
        held = frozenset(tag for entry in set(labels) for tag in split_tags(entry))
        says_all = annotates == EVERY_TAG or not self._backbone.plan.multi_label
        annotated = None if says_all else frozenset(held if annotates is None else annotates)
        self._backbone.frozen.make_room(
            self._settings.cache_dir, self._settings.cache_bytes, self._pieces(tokens)
        )
        rows = Rows(self._cached(tokens), labels, annotated)
        given = Dataset(list(texts), list(labels), extra_rows=extra_rows, groups=groups)
        sides = split_for_validation(given, private=self._backbone.plan.private, tick=self._batcher.tick)
        self._training, self._validation = map(rows.at, sides)
        held_labels = tuple(sorted(held))  # under --epsilon, some may have no training row
        return Holdings(self.shape(), held_labels, len(self._training), len(self._validation), long_rows)

    def prepare_test(self, texts: Sequence[str]) -> None:
        self._test = self._cached(self._read(texts)[0])

    def clear_cache(self) -> None:
        self._test = []
        if self._settings.cache_dir:
            held = [*self._training.tokens, *self._validation.tokens]
            self._backbone.frozen.keep_only(self._settings.cache_dir, self._pieces(held))

    def statistics(self, model: Classifier, sample: Turn | None = None, wide: int = 0) -> Doubles:
        return_freed_memory()  # the gaps that gradient steps leave are too small for these arrays
        rows, size = (
            self._training.sampled_with_every_label(sample),
            (model.shape.width + wide, len(model.labels)),
        )
        truth, blocks = rows.truth(model.labels), self._features(model, rows, wide)
        if model.multi_label:
            return tag_head.statistics(((features, *truth.marks(block)) for block, features in blocks), *size)
        return ridge.statistics(((features, truth.answers(block)) for block, features in blocks), *size)

    def gradient(self, model: Classifier, turn: Turn) -> Floats:
        self._batcher.begin(turn.rows)
        with self._trainer_slot():
            return training.mean_gradient(self._backbone, self._batcher, self._training, model, turn)

    def train(self, model: Classifier, task: LocalTraining) -> LocalResult:
        self._batcher.begin(task.turn.rows)
        with self._trainer_slot():
            return training.train_locally(self._backbone, self._batcher, self._training, model, task)

    def score(self, model: Classifier, sample: Turn | None = None) -> Doubles:
        rows = self._validation.sampled(sample)
        tally = validation.tally_for(model, noisy=self._backbone.plan.private)
        return tally.count(rows.truth(model.labels), lambda block: self._outputs(model, rows.tokens[block]))

    def clipped_features(self, model: Classifier) -> Doubles:
        total = np.zeros(private_head.features_size(model.shape.width))
        for _, features in self._features(model, self._training):
            total += private_head.clipped_features(features)
        return total

    def clipped_gradient(self, model: Classifier) -> Doubles:
        total = np.zeros(model.head.size)
        truth = self._training.truth(model.labels)
        for block, features in self._features(model, self._training):
            total += private_head.clipped_gradient(model, features, *truth.marks(block))
        return total

    def predict(self, model: Classifier, texts: Sequence[str]) -> Floats:
        return model.calibration.scores(self._outputs(model, self._read(texts)[0], afresh=True))

    def predict_test(self, model: Classifier, start: int = 0, stop: int | None = None) -> Floats:
        return model.calibration.scores(self._outputs(model, self._test[start:stop]))

    def validation_truth(self, labels: tuple[str, ...]) -> Truth:
        return self._validation.truth(labels)

    def predict_validation(self, model: Classifier, start: int = 0, stop: int | None = None) -> Floats:
        return model.calibration.scores(self._outputs(model, self._validation.tokens[start:stop]))

    def fit_alone(self, model: Classifier) -> Classifier:
        blank = Classifier.blank(model.shape, model.labels, model.feature_seed, model.multi_label)
        wide = min(model.random_features, spare_features(len(self._training), model.shape.width))
        try:
            sums = self.statistics(blank, wide=wide)
            alone = tag_head.solve(blank, sums) if model.multi_label else ridge.solve(blank, sums, wide)
        except ValueError:
            raise LearnerError("this peer has too few rows to fit a model alone") from None
        scored = validation.tally_for(alone, noisy=False).read(self.score(alone), 0)
        return alone.with_calibration(scored[1]) if scored else alone

    def _read(self, texts: Sequence[str]) -> tuple[list[Tokens], int]:
        """Each text's tokens, and how many texts were too long to be read whole."""
        self._batcher.begin(len(texts))
        rows, long_rows = [], 0
        for text in texts:
            tokens, was_cut = self._backbone.reader.read(text)
            rows.append(tokens)
            long_rows += was_cut
            self._batcher.tick()
        return rows, long_rows

    def _pieces(self, rows: Sequence[Tokens]) -> list[Tokens]:
        return pieces_of(rows, self._backbone.max_tokens)

    def _cached(self, tokens: list[Tokens]) -> list[Tokens]:
        _ = self._backbone.standardizer  # computed now, so that no later call needs the frozen layers
        with self._backbone.quickest_frozen_work():
            for _positions, batch in self._batcher.batches(tokens):
                self._backbone.frozen.refresh()  # another peer on this host may have the same texts
                self._backbone.pretrained_vectors(batch)
        self._backbone.pretrained.release_pages()  # the frozen layers have done their work
        return tokens

    def _features(self, model: Classifier, rows: Rows, wide: int = 0) -> Iterator[tuple[slice, Floats]]:
        self._batcher.begin(len(rows))
        parameters = self._backbone.parameters(model)
        for first in range(0, len(rows), BLOCK_ROWS):
            block = rows.tokens[first : first + BLOCK_ROWS]
            features = np.empty((len(block), model.shape.width + wide), np.float32)
            for positions, batch in self._batcher.batches(block):
                own = self._backbone.features(parameters, batch)
                widened = torch.cat([own, random_features(own, parameters.directions[:wide])], dim=1)
                features[positions] = widened.cpu().numpy()
            yield slice(first, first + BLOCK_ROWS), features

    def _outputs(self, model: Classifier, rows: Sequence[Tokens], afresh: bool = False) -> Floats:
        self._batcher.begin(len(rows))
        parameters = self._backbone.parameters(model)
        outputs = np.empty((len(rows), len(model.labels) + 1), np.float32)
        for positions, batch in self._batcher.batches(rows):
            features = self._backbone.features(parameters, batch, afresh=afresh)
            outputs[positions] = self._backbone.outputs(parameters, features).cpu().numpy()
        return outputs

    def _trainer_slot(self) -> AbstractContextManager[None]:
        folder = self._settings.trainer_slots if self._backbone.plan.tune == "full" else None
        return self._batcher.trainer_slot(folder, self._settings.trainers)


def _cache_folder(cache_dir: Path | None, digest: str) -> Path | None:
    if cache_dir is None:
        return None
    folder = cache_dir / f"{digest}-{CACHE_FORMAT}"
    try:
        cache_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError:  # such as a full disk: slower, but the same results
        return None
    return folder
