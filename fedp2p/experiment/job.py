"""What a cell's process is given, and what it gives back."""

from typing import Literal

from msgspec import Struct

from fedp2p.config.plan import Plan
from fedp2p.config.plug_in import PlugIn
from fedp2p.data.dataset import Dataset
from fedp2p.data.partition import Split
from fedp2p.experiment.definition import Baseline, Runner
from fedp2p.tasks.classifier.scores.metrics import Metrics

RESULT_FORMAT = 1


class Cell(Struct, frozen=True):
    kind: Literal["federation"] | Baseline
    plan: Plan
    split: Split
    augmentation: str
    plug_in: PlugIn | None


class Job(Struct, frozen=True, kw_only=True):
    cell: Cell
    runner: Runner
    rows: Dataset
    extra: Dataset
    test: Dataset
    probe: list[str]
    cache_dir: str
    device: str | None
    threads: int


class CellScore(Struct, frozen=True):
    """On the test rows. For peers alone, the mean of their scores and the sum of their confusion counts."""

    accuracy: float
    macro_f1: float
    labels: tuple[str, ...]
    confusion: list[list[int]]  # [true label][predicted label], up to FEW_LABELS
    mistakes: list[list[int]] = []  # beyond that: the true label, the predicted one and the rows
    micro_f1: float | None = None  # only where a text may have several labels


class Result(Struct, frozen=True, kw_only=True):
    format: int = RESULT_FORMAT
    error: str | None = None
    test: CellScore | None = None
    validation: Metrics | None = None  # of the served model
    curve: tuple[Metrics, ...] = ()
    model_hash: str | None = None
    seconds: float = 0.0  # of training, with the features cached
    frozen_seconds: float = 0.0  # of adding to the cache what it lacked
    megabytes: float | None = None  # sent and received by the mean peer
    label_mixes: list[dict[str, int]] = []
    probe_answers: list[str] = []  # as entries of `Dataset.labels`
    threads: int = 1
    versions: dict[str, str] = {}  # where it ran
