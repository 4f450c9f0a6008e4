"""A lone peer under `--tune head`, with the real split, solve and calibration, on vectors that are kept."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch

from benchmarks.languages import frozen_vectors
from benchmarks.records import OUT
from fedp2p.config.plan import DEFAULT_MODEL
from fedp2p.daemon.planning.completion import new_plan
from fedp2p.data.dataset import Dataset
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.export.manifest import About
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.random_features import normalized, random_features
from fedp2p.privacy.cover import spare_features
from fedp2p.serving.predictor import Predictor
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier.lists import CROSSINGS
from fedp2p.tasks.classifier.network import ClassifierNetwork
from fedp2p.tasks.classifier.scores.metrics import Metrics
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.scoring import sheet_for

_features: dict[str, np.ndarray] = {}  # by text


@cache
def _network(multi_label: bool) -> ClassifierNetwork:
    folder = pretrained.locate(DEFAULT_MODEL)
    plan = new_plan({"tune": "head", "task": "tags" if multi_label else "labels"}, folder)
    return ClassifierNetwork(plan, folder, None, torch.device("cpu"))


@cache
def rows_of(path: Path) -> Dataset:
    """The encoder runs over a file once."""
    rows = read_dataset([path], Reading(multi_label=path.suffix == ".jsonl"))
    kept = OUT / f"vectors-{path.stem}.npy"
    if not kept.exists():
        OUT.mkdir(exist_ok=True)
        network = _network(rows.multi_label)
        pooled = torch.from_numpy(frozen_vectors(network, rows.texts)).float()
        np.save(kept, network.standardizer.apply(pooled).numpy())
    _features.update(zip(rows.texts, normalized(torch.from_numpy(np.load(kept))).numpy(), strict=True))
    return rows


def _features_of(texts: Sequence[str]) -> torch.Tensor:
    return torch.from_numpy(np.stack([_features[text] for text in texts]))


def trained_on(rows: Dataset, seed: int) -> Predictor:
    network, labels = _network(rows.multi_label), tuple(rows.label_counts())
    task, shape = built_in_task(network.plan), network.body.shape
    training, validation = (rows.select(side.tolist()) for side in split_for_validation(rows))

    def truth(side: Dataset) -> Truth:
        return Truth(labels, side.tags(), [True] * len(labels))

    wide = min(network.plan.wide, spare_features(len(training.texts), shape.width))
    own = _features_of(training.texts)
    features = torch.cat([own, random_features(own, network.directions_for(seed)[:wide])], dim=1).numpy()
    sums = task.statistics(truth(training), [(slice(None), features)], features.shape[1], np.ones(len(own)))
    model, metrics = task.solve(task.blank(shape, labels, seed), sums, wide), None
    if validation.texts:
        outputs = network.parameters(model).outputs(_features_of(validation.texts)).numpy()
        tally = task.tally(labels).count(truth(validation), outputs.__getitem__)
        result = task.scored(model, np.append(tally, np.zeros(CROSSINGS)), 0)
        model, metrics = result.model, result.scores
    parameters = network.parameters(model)
    about = About(version=model.hash, labels=labels, calibration=model.calibration, metrics=metrics)
    return Predictor(about, lambda texts: parameters.scores(_features_of(texts)).numpy())


def scored(model: Predictor, rows: Dataset) -> Metrics:
    sheet = sheet_for(model.labels, model.about.calibration, rows.tags(), [True] * len(model.labels))
    sheet.add(model.scores(rows.texts).probabilities)
    return sheet.metrics(0)
