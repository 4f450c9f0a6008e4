"""The rows and encoders of an experiment, all read and checked before any cell runs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from fedp2p.data.dataset import Dataset
from fedp2p.data.extra import read_extra
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.partition import partition
from fedp2p.data.reading import Reading, read_dataset
from fedp2p.data.spelling import as_spelt_in
from fedp2p.errors import BadInput
from fedp2p.experiment.definition import NO_AUGMENTATION, Definition, read_augmentation
from fedp2p.experiment.job import Cell
from fedp2p.learner.encoder import pretrained
from fedp2p.tasks.rows import ENTITIES

HELD_OUT_ONE_IN = 5
MAX_PROBE_ROWS = 200
NO_ROWS = Dataset([], [])


@dataclass(frozen=True)
class Files:
    data: Path
    test: Path | None
    probe: Path | None
    extra: Path | None  # for augmentations, in place of their own files


@dataclass(frozen=True)
class InputFile:
    role: str
    path: Path
    rows: int
    sha256: str


@dataclass(frozen=True)
class Inputs:
    rows: Dataset
    test: Dataset
    held_out: bool  # the test rows were cut from the data
    probe: Dataset
    extras: dict[tuple[str, bool], Dataset]  # by augmentation, and whether the plan is private
    sources: list[InputFile]
    model_digests: dict[str, str]
    warnings: list[str]  # from reading the data


def gather(definition: Definition, files: Files, folder: Path, cells: Sequence[Cell]) -> Inputs:
    sources, notes = [], list[str]()
    if any(cell.plan.task == ENTITIES for cell in cells):
        raise BadInput("experiments compare classifiers; for entities, run `fedp2p demo --task entities`")
    multi_label = _is_multi_label(cells)
    reading = replace(definition.reading, multi_label=multi_label)

    def noted(role: str, path: Path, rows: Dataset) -> Dataset:
        sources.append(InputFile(role, path, len(rows.texts), _sha256(path, rows)))
        notes.extend(rows.warnings if role == "data" else ())
        return rows

    rows = noted("data", files.data, read_dataset([files.data], reading))
    if files.test:
        test = noted("test", files.test, read_dataset([files.test], reading.knowing(rows.label_counts())))
    else:
        rows, test = _hold_out(rows)
    labels = _checked_labels(rows, test)
    probe = NO_ROWS
    if files.probe:
        # A probe is typed by hand, so it need not have the data's columns.
        own = Reading(label_map=reading.label_map, multi_label=multi_label, trained_columns=rows.text_columns)
        probe = noted("probe", files.probe, read_dataset([files.probe], own.knowing(labels)))
    if len(probe.texts) > MAX_PROBE_ROWS:
        raise BadInput(f"{files.probe} has over {MAX_PROBE_ROWS} rows, and the report lists each: keep fewer")
    extras = {(NO_AUGMENTATION, private): NO_ROWS for private in (False, True)}
    for name, table in definition.augmentations.items():
        file, its_reading = read_augmentation(name, table, folder)
        for private in sorted({cell.plan.private for cell in cells if cell.augmentation == name}):
            path = files.extra or file
            if path is None or not its_reading.label_map:
                raise BadInput(
                    f"the augmentation {name} needs a label-map, and a file: its own, or --extra FILE"
                )
            own = replace(its_reading, labels=labels, multi_label=multi_label)
            extra = read_extra(path, own, rows.texts + test.texts + probe.texts, private=private)
            extras[name, private] = extra if (name, False) in extras else noted(name, path, extra)
    for split in {cell.split for cell in cells}:
        partition(rows, split, seed=0)  # refuses one that these rows can't fill
    models = dict.fromkeys(cell.plan.model for cell in cells if cell.kind != "majority")
    digests = {model: pretrained.digest(pretrained.locate(model)) for model in models}
    return Inputs(rows, test, files.test is None, probe, extras, sources, digests, notes)


def rows_digest(*datasets: Dataset) -> str:
    """Of the rows as read, so that saving a file another way changes nothing."""
    return hashlib.sha256(
        msgspec.msgpack.encode([(rows.texts, rows.labels) for rows in datasets])
    ).hexdigest()


def _sha256(path: Path, rows: Dataset) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else rows_digest(rows)


def _is_multi_label(cells: Sequence[Cell]) -> bool:
    kinds = {cell.plan.multi_label for cell in cells if cell.kind != "majority"}
    if len(kinds) > 1:
        raise BadInput("all cells share their rows, so give every grid the same multi-label")
    return True in kinds


def _hold_out(rows: Dataset) -> tuple[Dataset, Dataset]:
    kept, held = rows.select([]), rows.select([])
    for text, label in zip(rows.texts, rows.labels, strict=True):
        side = (
            held if (text_hash(text) >> 32) % HELD_OUT_ONE_IN == 0 else kept
        )  # validation uses the low bits
        side.texts.append(text)
        side.labels.append(label)
    if not held.texts:
        raise BadInput("the data has too few rows to hold some out: give more, or --test FILE")
    return kept, held


def _checked_labels(rows: Dataset, test: Dataset) -> tuple[str, ...]:
    labels = tuple(rows.label_counts())
    if len(labels) < 2:
        raise BadInput("the rows to train on have fewer than two labels: a classifier needs two")
    if not as_spelt_in(labels, test.label_counts()):
        raise BadInput(
            f"the test rows have none of the labels {', '.join(labels[:8])}: match them with label-map"
        )
    return labels
