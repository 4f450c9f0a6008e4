"""A member's labels that have too few rows to share. They stay out of a model, unless that names them."""

from collections import Counter

import numpy as np

from fedp2p.data.dataset import split_tags
from fedp2p.data.spelling import as_spelt_in
from fedp2p.learner.rows import Rows
from fedp2p.privacy.cover import FEWEST_ROWS_OF_A_NAME


class RareLabels:
    def __init__(self, schema: tuple[str, ...], training: Rows, validation: Rows, multi_label: bool) -> None:
        trained, held = (
            Counter(tag for entry in rows.labels for tag in split_tags(entry))
            for rows in (training, validation)
        )
        # The training and validation rows that stay out with each. A row goes in for its other tags.
        self.rows = {
            label: (0, 0) if multi_label else (trained[label], held[label])
            for label in schema
            if trained[label] + held[label] < FEWEST_ROWS_OF_A_NAME
        }
        self._schema = schema
        self._labels: tuple[str, ...] = ()  # of the last model
        self._given: dict[Rows, Rows] = {}  # to it, of the training and the validation rows

    def __contains__(self, label: str) -> bool:
        return label in self.rows

    def given_to(self, labels: tuple[str, ...], rows: Rows) -> Rows:
        """Those of the rows that go into a model of these labels."""
        if not any(map(any, self.rows.values())):
            return rows
        if labels != self._labels:
            self._labels, self._given = labels, {}
        if rows not in self._given:
            kept_out = self.rows.keys() - as_spelt_in(labels, self._schema)
            self._given[rows] = rows.at(np.flatnonzero([label not in kept_out for label in rows.labels]))
        return self._given[rows]


NONE_RARE = RareLabels((), Rows([], []), Rows([], []), multi_label=False)
