"""Under --epsilon a group of rows is a person, and the noise must hide all of a person's rows together."""

from collections.abc import Sequence

import numpy as np

from fedp2p.data.dataset import Dataset
from fedp2p.data.fingerprint import text_hash
from fedp2p.learner.encoder.tokens import Positions


def people_of(rows: Dataset) -> Positions:
    """Each row's person, as the place of that person's first row. A row with no group stands alone."""
    first: dict[str, int] = {}
    people = np.arange(len(rows.texts))
    people[: len(rows.groups)] = [
        first.setdefault(group, row) if group else row for row, group in enumerate(rows.groups)
    ]
    return people


def one_row_each(people: Positions, texts: Sequence[str]) -> Positions:
    """For each person, the row whose text has the lowest hash, so the order of the rows doesn't matter."""
    by_hash = np.argsort([text_hash(text) for text in texts], kind="stable")
    return np.asarray(by_hash[np.unique(people[by_hash], return_index=True)[1]])
