"""A member's rows, read and written as its task needs them."""

from collections.abc import Sequence
from pathlib import Path

from fedp2p.config.plan import CLASSIFIER_TASKS
from fedp2p.data.dataset import SAMPLE_TEST, SAMPLE_TRAIN, Dataset
from fedp2p.data.opening import naming
from fedp2p.data.partition import CSV, ShardFormat
from fedp2p.data.reading import Reading, dataset_from_rows, read_dataset
from fedp2p.errors import BadInput
from fedp2p.tasks.entities.reading import files, sample, shards

ENTITIES = "entities"


def read_rows(paths: Sequence[Path], reading: Reading) -> Dataset:
    if reading.task == ENTITIES:
        return read_dataset(paths, reading, files.read_file)
    try:
        dataset = read_dataset(paths, reading)
    except BadInput:
        _check_task(paths, reading, None)
        raise
    _check_task(paths, reading, dataset.label_column)
    return dataset


def rows_from_python(rows: object, reading: Reading) -> Dataset:
    if reading.task == ENTITIES:
        return dataset_from_rows(rows, reading, files.read_memory)
    return dataset_from_rows(rows, reading)


def sample_rows(reading: Reading, *, test: bool = False) -> Dataset:
    """The built-in sample's training rows, or its test rows."""
    if reading.task == ENTITIES:
        return rows_from_python(sample.pairs(test=test), reading)
    return read_dataset([SAMPLE_TEST if test else SAMPLE_TRAIN], reading)


def shard_format(task: str) -> ShardFormat:
    return shards.JSON_LINES if task == ENTITIES else CSV


def check_takes_extra(task: str) -> None:
    if task == ENTITIES:
        raise BadInput("--extra is not built for entities: give that file to --data, or drop it")


def _check_task(paths: Sequence[Path], reading: Reading, label_column: str | None) -> None:
    """A file of entities may pass for a table of labels, and would give a model of nothing."""
    if reading.task in CLASSIFIER_TASKS:
        for path, own in zip(paths, reading.of_each(paths), strict=True):
            with naming(path):
                files.check_is_for_classifier(path, own, label_column)
