"""How a member's labels correspond to the other members': what theirs would call its rows."""

from collections.abc import Collection

import numpy as np

from fedp2p.config.plan import FEW_LABELS
from fedp2p.tasks.classifier.lists import as_marks
from fedp2p.tasks.own.choice import Evidence
from fedp2p.tasks.own.records import Correspondence, Counterpart

LEAST_SHARE = 0.15  # of a label's rows
MOST_COUNTERPARTS, MOST_HOLDERS, MOST_LISTS = 4, 3, 8


def correspondence(evidence: Evidence, wanted: Collection[str]) -> tuple[Correspondence, ...]:
    """For the commonest of the `wanted` labels. Each other list chooses among its own labels."""
    bearings, model, present = evidence.bearings, evidence.bearings.model, evidence.present
    theirs = np.array([bool(names) for names in bearings.holders.values()])
    given = evidence.given & theirs if model.multi_label else np.zeros_like(evidence.given)
    for marks in () if model.multi_label else as_marks(model.lists, len(theirs))[:MOST_LISTS]:
        if (marks & theirs).sum() > 1 and not (model.lists and (marks == bearings.held).all()):
            given[
                np.arange(len(given)), np.where(marks & theirs, evidence.shared, -np.inf).argmax(axis=1)
            ] = True
    shown, found = sorted(wanted, key=lambda label: (-bearings.rows[label], label))[:FEW_LABELS], []
    for label, rows in zip(bearings.rows, present.T, strict=True):
        if label in shown and rows.any() and theirs.any():
            shares = given[rows].mean(axis=0)
            likeliest = [
                (model.labels[one], shares[one])
                for one in np.argsort(-shares, kind="stable")[:MOST_COUNTERPARTS]
            ]
            counterparts = tuple(
                Counterpart(name, tuple(bearings.holders[name][:MOST_HOLDERS]), round(float(share), 3))
                for name, share in likeliest
                if share >= LEAST_SHARE
            )
            found.append(Correspondence(label, bearings.rows[label], counterparts))
    return tuple(found)
