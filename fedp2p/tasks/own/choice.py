"""Whose labels a member is best served in, and why. Names decide, unless its rows clearly say otherwise."""

from dataclasses import dataclass

import numpy as np

from fedp2p.errors import listed, plural
from fedp2p.model import Floats
from fedp2p.privacy.cover import FEWEST_ROWS_OF_A_NAME
from fedp2p.tasks.classifier.lists import as_marks, place_of
from fedp2p.tasks.classifier.scores.calibration import softmax
from fedp2p.tasks.classifier.truth import Marks
from fedp2p.tasks.own.bearings import Bearings
from fedp2p.tasks.own.records import HeadKind

# The shares of their rows that two lists take from each other. For synonyms they add up to nearly 1.
SYNONYMS = 0.6
ANOTHER_SUBJECT = 0.2  # at most, of the share that this member's own labels take from each other
FEWEST_SHARED_ROWS = 5  # that show a tag to be a narrower one
TAKEN_OVER = 2 / 3  # of the rows
SAME_TAG = 0.6  # of one tag's rows that have the other, beyond that share of all other rows
UNTRAINED = (
    f"fewer than two labels have {FEWEST_ROWS_OF_A_NAME} rows or a second holder, so there is no shared "
    "head, and its own stands on the pretrained encoder"
)


def choice_for(bearings: Bearings, evidence: "Evidence | None") -> tuple[HeadKind, str]:
    """With the reason, to follow "as". Under --epsilon there is no `evidence`, since a status shows this."""
    several, kept_out = len(bearings.rows) > 1, bearings.kept_out
    if bearings.company.untrained:
        return "own", UNTRAINED
    if several and bearings.is_mostly_kept_out:
        return "own", "most of its rows have labels that are too rare to share, and that no other member has"
    if several and evidence and (clashing := evidence.clashing):
        return "own", f"other members use {listed(clashing)} differently"
    if several and evidence and not bearings.is_named and evidence.is_taken_over():
        return "own", "other members have labels of their own for texts like this member's"
    kind: HeadKind = "list" if kept_out and several else "shared"
    added = f"; its own head adds {listed(kept_out)}, with too few rows to share" if kind == "list" else ""
    if not bearings.model.lists:
        return kind, f"all members draw on one list of labels{added}"
    if evidence and evidence.is_part_of_all():
        return kind, f"no other member's labels stand for the same texts as its own{added}"
    if several and bearings.has_own_list:
        return "own", "it keeps a list of labels of its own"
    if bearings.listed.all():
        return kind, f"its labels could belong to any of the members' lists{added}"
    return "list", f"it has part of one list of labels, and other members keep other lists{added}"


@dataclass(frozen=True, eq=False)
class Evidence:
    """What a member's rows say of the shared model's labels."""

    bearings: Bearings
    present: Marks  # (rows, own labels)
    shared: Floats  # (rows, the model's labels), its logits
    given: Marks  # likewise, its answers
    clashing: list[str]  # its labels that other members use for other texts

    def is_taken_over(self) -> bool:
        """Whether the rows of labels that it alone holds mostly get labels that it lacks."""
        bearings = self.bearings
        sole = (bearings.places >= 0) & ~bearings.theirs[bearings.places]
        if bearings.model.multi_label or sole.sum() < 2:
            return False
        rows = self.present[:, sole].any(axis=1)
        return bool(self.given[rows][:, ~bearings.held].any(axis=1).mean() > TAKEN_OVER)

    def is_part_of_all(self) -> bool:
        """Whether lists with few names in common are parts of one all the same."""
        bearings = self.bearings
        known = bearings.places >= 0
        if bearings.listed.all() or known.sum() < 2:
            return False
        lists = as_marks(bearings.model.lists, len(bearings.listed)) & ~bearings.listed
        if bearings.model.multi_label:
            alike = self._alike_tags()
            theirs = (lists & alike.any(axis=0)).sum(axis=1) / lists.sum(axis=1).clip(1)
            return bool(max(alike[:, ~bearings.listed].any(axis=1).mean(), theirs.max()) < 0.5)
        counts = np.array(bearings.company.metrics.crossings if bearings.company.metrics else ())
        if counts.shape != (len(lists), len(lists)):
            return False
        rows = self.present[:, known].any(axis=1)
        given = softmax(self.shared[rows] * bearings.model.calibration.sharpness)
        right = (given[:, bearings.places[known]] * self.present[rows][:, known]).sum(axis=1).mean()
        within = given[:, bearings.listed].sum(axis=1).mean() - right
        own, shares = place_of(bearings.model.lists, bearings.held), counts / (counts.diagonal()[:, None] + 1)
        lost = np.maximum(shares[own], lists @ given.mean(axis=0))  # as its validation rows may be few
        overlap = ((lost + shares[:, own]) * lists.any(axis=1)).max()
        is_related = overlap > ANOTHER_SUBJECT * within or (bearings.listed & self._in_two_lists).any()
        return bool(is_related and overlap < SYNONYMS)

    @property
    def _in_two_lists(self) -> Marks:
        return np.asarray(as_marks(self.bearings.model.lists, len(self.bearings.listed)).sum(axis=0) > 1)

    def _alike_tags(self) -> Marks:
        """(own tags, the model's): whether the two are the same, or one is broader."""
        both = self.present.T.astype(np.float32) @ self.given
        ours, theirs, rows = self.present.sum(axis=0)[:, None], self.given.sum(axis=0), len(self.given)
        broader = both / ours.clip(1) - (theirs - both) / (rows - ours).clip(1)
        narrower = (both / theirs.clip(1) - (ours - both) / (rows - theirs).clip(1)) * (
            both >= FEWEST_SHARED_ROWS
        )
        return np.asarray(np.maximum(broader, narrower) >= SAME_TAG)


def warnings_for(bearings: Bearings, evidence: Evidence | None) -> tuple[str, ...]:
    def sentence(who: str, labels: list[str], how: str) -> str:
        return (
            f"{who} {plural(len(labels), 'label')} {how} ({listed(labels)}); "
            "if the meanings differ, --label-map gives this member's another name"
        )

    namesakes = bearings.namesakes()
    found = [sentence(f"{name} also has", labels, "in another list") for name, labels in namesakes.items()]
    if clashing := evidence and evidence.clashing:
        found.append(sentence("other members use", clashing, "for other texts than this member does"))
    return tuple(found[-5:])
