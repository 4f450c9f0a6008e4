"""What the names of a member's labels say of their place among the shared model's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedp2p.data.near_copies import Indexes
from fedp2p.data.spelling import as_spelt_in, spaced
from fedp2p.tasks.classifier.lists import are_one, list_of
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.truth import Marks, Truth
from fedp2p.tasks.own.records import Company


@dataclass(frozen=True, eq=False)
class Bearings:
    model: Classifier
    company: Company
    rows: dict[str, int]  # of each of its labels
    is_named: bool  # the plan lists the labels

    @cached_property
    def places(self) -> Indexes:
        """Of its labels in the model, or -1."""
        known = {} if self.company.untrained else Truth(self.model.labels, [tuple(self.rows)], ()).places
        return np.array([known.get(label, -1) for label in self.rows], np.intp)

    @cached_property
    def held(self) -> Marks:
        return np.isin(np.arange(len(self.model.labels)), self.places)

    @cached_property
    def holders(self) -> dict[str, list[str]]:
        """The other members, for each of the model's labels."""
        holders: dict[str, list[str]] = {label: [] for label in self.model.labels}
        for name, labels in sorted({} if self.company.untrained else self.company.labels.items()):
            for label in as_spelt_in(holders, labels).values():
                holders[label].append(name)
        return holders

    @cached_property
    def theirs(self) -> Marks:
        """The labels that other members hold, or held."""
        is_held = np.array([bool(names) for names in self.holders.values()])
        return np.asarray((is_held | ~self.held) & (not self.company.untrained))

    @cached_property
    def listed(self) -> Marks:
        """The labels of its list."""
        return list_of(self.model.lists, self.held)

    @property
    def kept_out(self) -> list[str]:
        return [label for label, place in zip(self.rows, self.places, strict=True) if place < 0]

    @property
    def is_mostly_kept_out(self) -> bool:
        return 2 * sum(self.rows[label] for label in self.kept_out) > sum(self.rows.values())

    @property
    def has_own_list(self) -> bool:
        """As far as names tell."""
        return self.is_mostly_kept_out or bool(self.model.lists and (self.listed == self.held).all())

    def namesakes(self) -> dict[str, list[str]]:
        """Its labels whose names are in other lists too, by the member that keeps each of those."""
        in_list = [] if self.is_mostly_kept_out else np.array(self.model.labels)[self.listed].tolist()
        ours, found = frozenset(map(spaced, [*self.rows, *in_list])), {}
        for name, labels in sorted({} if self.is_named else self.company.labels.items()):
            theirs = frozenset(map(spaced, labels))
            if len(theirs) > 1 and not are_one(ours, theirs):
                found[name] = [label for label in self.rows if spaced(label) in theirs]
        return {name: labels for name, labels in found.items() if labels}
