"""One cell, from its rows to its scores."""

import logging
import platform
import time
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from itertools import chain, compress
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock
from msgspec import structs

from fedp2p import __version__
from fedp2p.config.plan import FEW_LABELS
from fedp2p.data.dataset import Dataset, join_tags
from fedp2p.data.extra import deal_extra, with_extra
from fedp2p.data.partition import partition
from fedp2p.data.spelling import as_spelt_in
from fedp2p.experiment.job import CellScore, Job, Result
from fedp2p.experiment.runners import as_processes, in_simulator, new_worker
from fedp2p.machine.resources import cores
from fedp2p.model import Floats
from fedp2p.storage.files import private_folder
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.metrics import Metrics, Scoresheet
from fedp2p.tasks.classifier.worker import ClassifierWorker
from fedp2p.tasks.tags.metrics import TagSheet

log = logging.getLogger(__name__)

LONG_S = 5.0


class HeldOutAnswers(NamedTuple):
    labels: tuple[str, ...]
    calibration: Calibration
    scores: Callable[[slice], Floats]  # for a block of the test rows


def run_cell(job: Job) -> Result:
    shards = partition(job.rows, job.cell.split, job.cell.plan.seed)
    extras = deal_extra(job.extra, shards, job.cell.plan.seed)
    mixes = [rows.label_counts() for rows in map(with_extra, shards, extras)]
    result = Result(label_mixes=mixes, threads=job.threads, versions=_versions())
    if job.cell.kind == "majority":
        commonest = Counter(chain.from_iterable(job.rows.tags())).most_common(1)[0][0]
        return structs.replace(result, test=_score(job, [_always((commonest,), job.test)]))
    scorer, frozen_s = _with_features_cached(job)
    result = structs.replace(result, frozen_seconds=frozen_s)
    train = in_simulator if job.runner == "simulator" else as_processes
    began = time.monotonic()
    if job.cell.kind == "alone":
        answers = [
            _answers(scorer, Classifier.of(train(job, [shard], [extra]).state.model))
            if len(shard.label_counts()) > 1
            else _always(tuple(shard.label_counts()), job.test)
            for shard, extra in zip(shards, extras, strict=True)
        ]
        return structs.replace(result, test=_score(job, answers), seconds=time.monotonic() - began)
    trained = train(job, shards, extras)
    seconds, state = time.monotonic() - began, trained.state
    return structs.replace(
        result,
        test=_score(job, [_answers(scorer, Classifier.of(state.model))]),
        validation=Metrics.of(state.scores),
        curve=tuple(filter(None, map(Metrics.of, state.scoring.history))),
        model_hash=state.model_hash,
        seconds=seconds,
        megabytes=trained.megabytes,
        probe_answers=_probe_answers(scorer, Classifier.of(state.model), job.probe),
    )


def _with_features_cached(job: Job) -> tuple[ClassifierWorker, float]:
    """One cell at a time, and always in the same batches, so that features don't depend on a split."""
    with FileLock(private_folder(Path(job.cache_dir)) / "experiment.lock", mode=0o600):
        began = time.monotonic()
        torch.set_num_threads(cores())  # the other cells are waiting, or soon will be
        worker = new_worker(job)
        for rows in (job.rows, job.extra, job.test):  # the test rows last, as the worker keeps them
            worker.prepare_test(rows.texts)
        torch.set_num_threads(job.threads)
    if (seconds := time.monotonic() - began) > LONG_S:
        log.info("the frozen layers took %.0f s; later cells reuse their output", seconds)
    return worker, seconds


def _answers(scorer: ClassifierWorker, model: Classifier) -> HeldOutAnswers:
    return HeldOutAnswers(
        model.labels, model.calibration, lambda block: scorer.predict_test(model, block.start, block.stop)
    )


def _always(labels: tuple[str, ...], test: Dataset) -> HeldOutAnswers:
    """Gives every text these labels: one, or perhaps no tag at all."""
    calibration = Calibration(multi_label=test.multi_label)
    return HeldOutAnswers(
        labels, calibration, lambda block: np.ones((len(test.texts[block]), len(labels)), np.float32)
    )


def _probe_answers(scorer: ClassifierWorker, model: Classifier, texts: list[str]) -> list[str]:
    given = model.calibration.chosen(scorer.predict(model, texts)).tolist() if texts else []
    return [join_tags(compress(model.labels, row)) for row in given]


def _score(job: Job, answers: list[HeldOutAnswers]) -> CellScore:
    trained = job.rows.label_counts()
    respelt = as_spelt_in(trained, tested := job.test.label_counts())
    labels = tuple(sorted({*trained, *(tested.keys() - respelt.keys())}))
    if job.rows.multi_label:
        scores = [_tag_metrics(one, job.test) for one in answers]
        micro_f1 = mean(one.micro_f1 or 0.0 for one in scores)
        return CellScore(*_means(scores), labels, [], micro_f1=micro_f1)
    sheets = [_scoresheet(one, labels, job.test) for one in answers]
    scores = [sheet.metrics(0) for sheet in sheets]
    return CellScore(
        *_means(scores),
        labels,
        np.sum([score.confusion for score in scores], axis=0).tolist(),
        [pair for sheet in sheets for pair in sheet.mistakes().tolist()] if len(labels) > FEW_LABELS else [],
    )


def _means(scores: list[Metrics]) -> tuple[float, float]:
    return mean(one.accuracy for one in scores), mean(one.macro_f1 for one in scores)


def _tag_metrics(answers: HeldOutAnswers, test: Dataset) -> Metrics:
    sheet = TagSheet(answers.labels, answers.calibration, test.tags(), [True] * len(answers.labels))
    for block in sheet.blocks():
        sheet.add(answers.scores(block))
    return sheet.metrics(0)


def _scoresheet(answers: HeldOutAnswers, labels: tuple[str, ...], test: Dataset) -> Scoresheet:
    known, _, predict = answers
    sheet, places = Scoresheet.of(labels, test.labels), {label: place for place, label in enumerate(labels)}
    for block in sheet.blocks():
        probabilities = predict(block)
        widened = np.zeros((len(probabilities), len(labels)), np.float32)
        widened[:, [places[label] for label in known]] = probabilities
        sheet.add(widened)
    return sheet


def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "numpy", "tokenizers")}
    return {"fedp2p": __version__, "Python": platform.python_version(), **libraries}
