"""This peer's rows, as its files were when it last read them."""

from dataclasses import dataclass, replace

from fedp2p.config.plan import draft
from fedp2p.daemon.settings import Settings
from fedp2p.data.dataset import Dataset
from fedp2p.data.extra import read_extra, with_extra
from fedp2p.data.fingerprint import text_hash
from fedp2p.data.holdout import split_for_validation
from fedp2p.data.markup import readable
from fedp2p.data.reading import Reading
from fedp2p.storage.audit import Audit
from fedp2p.tasks.file.learner import FileLearner
from fedp2p.tasks.file.outline import TaskOutline
from fedp2p.tasks.rows import check_takes_extra, read_rows

MOST_TRIAL_ROWS = 1000


@dataclass(frozen=True, eq=False)
class OwnRows:
    dataset: Dataset | None = None
    test: Dataset | None = None
    outline: TaskOutline | None = None  # of the task file that read them

    @classmethod
    def read(cls, settings: Settings, private: bool) -> "OwnRows":
        if file := settings.task_file:
            with FileLearner(file, draft(settings.plan_flags), settings.learner) as learner:
                return cls.read_by(learner, settings)
        rows, test_rows = (_as_read(one, settings.reading) for one in (settings.rows, settings.test_rows))
        dataset = read_rows(settings.data, settings.reading) if settings.data else rows
        test_reading = settings.reading.knowing(dataset.label_counts() if dataset else ())
        test = read_rows([settings.test], test_reading) if settings.test else test_rows
        if dataset and settings.extra:
            check_takes_extra(settings.reading.task)  # the plan may be one that was taken
            own_texts = dataset.texts + (test.texts if test else [])
            extra = read_extra(settings.extra, settings.extra_reading, own_texts, private=private)
            dataset = with_extra(dataset, extra)
        return cls(dataset, test)

    @classmethod
    def read_by(cls, learner: FileLearner, settings: Settings) -> "OwnRows":
        survey = learner.survey(settings.data, settings.test)
        return cls(survey.rows, survey.test, survey.outline)

    @property
    def texts(self) -> list[str]:
        return self.dataset.texts if self.dataset and not self.outline else []

    def summary(self) -> list[str]:
        if (dataset := self.dataset) is None:
            return []
        dropped = "".join(f"; dropped {count}, {reason}" for reason, count in dataset.dropped.items())
        extra = f", {dataset.extra_rows} of them extra" if dataset.extra_rows else ""
        return [f"read {len(dataset.texts)} rows{extra}{dropped}", *dataset.warnings]

    def record(self, audit: Audit) -> None:
        if dataset := self.dataset:
            rows, labels = len(dataset.texts), len(dataset.label_counts())
            held = "" if self.outline else f", with {labels:,} labels"
            audit.note("rows", f"This member read {rows:,} rows{held}.", rows=rows, labels=labels)

    def for_trials(self) -> Dataset | None:
        """Its validation rows, for a plan with no --epsilon. Of many, the same ones are taken each time."""
        if (dataset := self.dataset) is None or self.outline:
            return None
        held = sorted(
            split_for_validation(dataset)[1].tolist(), key=lambda row: text_hash(dataset.texts[row])
        )
        return dataset.select(held[:MOST_TRIAL_ROWS]) if held else None


def _as_read(rows: Dataset | None, reading: Reading) -> Dataset | None:
    """Rows from Python keep their markup until the plan is known."""
    if rows is None or reading.markup == "keep":
        return rows
    return replace(rows, texts=list(map(readable, rows.texts)))
