"""What a member's files have lost since it last gave its rows to a run."""

from dataclasses import dataclass

from fedp2p.data.dataset import Dataset
from fedp2p.data.options import Reading
from fedp2p.data.spelling import as_spelt_in
from fedp2p.data.votes import NOT_LISTED
from fedp2p.errors import listed
from fedp2p.storage.records import GivenRows

MOST_UNCONFIRMED = 1 / 4  # of the rows


def counted(dataset: Dataset | None) -> GivenRows:
    return GivenRows(rows=len(dataset.texts), labels=dataset.label_counts()) if dataset else GivenRows()


@dataclass(frozen=True)
class Shrinkage:
    rows: int
    rows_before: int
    labels: tuple[str, ...]
    by_flags: bool  # --label-map or --labels took other labels away, which their user has thus asked for

    @classmethod
    def of(cls, before: GivenRows, dataset: Dataset | None, reading: Reading) -> "Shrinkage":
        now = counted(dataset)
        gone = before.labels.keys() - as_spelt_in(now.labels, before.labels).keys()
        maps = [reading.label_map, *(fields.get("label_map", {}) for _, fields in reading.per_file)]
        renamed = gone.intersection(old for one in maps for old in one)
        unlisted = gone - renamed - as_spelt_in(reading.labels, gone).keys() if reading.labels else set()
        dropped = dataset.dropped.get(NOT_LISTED, 0) if dataset else 0
        rows_before = before.rows - min(dropped, sum(before.labels[label] for label in unlisted))
        lost = tuple(sorted(gone - renamed - unlisted))
        return cls(max(0, rows_before - now.rows), rows_before, lost, bool(renamed or unlisted))

    @property
    def is_large(self) -> bool:
        return self.rows > MOST_UNCONFIRMED * self.rows_before

    @property
    def needs_a_request(self) -> bool:
        return self.is_large or bool(self.labels)

    def in_words(self, exact: bool = True) -> str:
        """Empty if nothing is gone. Under --epsilon, only the user who asks gets `exact` counts."""
        rows = f"{self.rows:,} of their {self.rows_before:,} rows" if self.rows else ""
        rows = rows if exact else "over a quarter of their rows" * self.is_large
        labels = f"the label{'s' * (len(self.labels) > 1)} {listed(self.labels)}" if self.labels else ""
        lost = " and ".join(filter(None, [rows, labels]))
        return lost and f"this peer's files have lost {lost}"
