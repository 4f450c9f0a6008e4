"""From a model's scores to answers. The commands, the HTTP routes and the Python API all decide here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from fedp2p.model import Floats
from fedp2p.tasks.classifier.scores.profile import STRANGE_BELOW, ScoreProfile

TopK = Annotated[int, Meta(ge=1, description="List this many labels in `top`, best first.")]
MinScore = Annotated[float, Meta(ge=0, le=1, description="A label that scores less is not given.")]


class Candidate(Struct, frozen=True):
    """A label, and its score for one text."""

    label: str
    score: float


class Answer(Struct, frozen=True, omit_defaults=True):
    """What a model says of one text."""

    label: Annotated[str | None, Meta(description="Null for a blank text, or if no label scores enough.")]
    score: Annotated[float, Meta(description="The label's, or else the best one, from 0 to 1.")]
    model: Annotated[str, Meta(description="The name of the version that answered.")] = ""
    top: Annotated[tuple[Candidate, ...] | None, Meta(description="Present if `top_k` was given.")] = None
    labels: Annotated[
        tuple[str, ...] | None, Meta(description="A multi-label model's tags for the text, best first.")
    ] = None
    strange: Annotated[bool, Meta(description="Present if the text is unlike the training rows.")] = False


class Asking(Struct, frozen=True, kw_only=True):
    """What a caller wants of each answer."""

    top_k: TopK | None = None
    min_score: MinScore | None = None


class Repertoire(Struct, frozen=True):
    """All that a model can answer."""

    model: str
    labels: tuple[str, ...]
    thresholds: Annotated[
        tuple[float, ...] | None, Meta(description="The score that each tag needs, in a multi-label model.")
    ]
    text_columns: Annotated[tuple[str, ...], Meta(description="Joined with a space, these made its texts.")]


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's scores for some texts."""

    model: str
    labels: tuple[str, ...]
    probabilities: Floats  # (texts, labels)
    thresholds: Floats | None = None  # (labels,), of a multi-label model
    text_columns: tuple[str, ...] = ()
    profile: ScoreProfile | None = None  # of the model's validation rows

    @property
    def repertoire(self) -> Repertoire:
        thresholds = None if self.thresholds is None else tuple(self.thresholds.tolist())
        return Repertoire(self.model, self.labels, thresholds, self.text_columns)


@dataclass(frozen=True, slots=True)
class Gist:
    """All that is counted of an answer, whatever the task."""

    labels: tuple[str, ...]  # that were given
    score: float  # the best, whether or not its label was given
    strange: bool


def gists_of(texts: Sequence[str], answers: Sequence[Answer], scores: Predictions) -> list[Gist]:
    """One for each text that is `worth_scoring`."""
    scored = (answer for text, answer in zip(texts, answers, strict=True) if not _is_blank(text))
    # Not `answer.score`, which for tags depends on their thresholds. A profile is of the highest scores.
    best = scores.probabilities.max(axis=1).tolist()
    return [
        Gist(answer.labels or (() if answer.label is None else (answer.label,)), score, answer.strange)
        for answer, score in zip(scored, best, strict=False)
    ]


def _is_blank(text: str) -> bool:
    return not text.replace("\N{BYTE ORDER MARK}", "").strip()


def worth_scoring(texts: Sequence[str]) -> list[str]:
    """A model would give even a blank text a label."""
    return [text for text in texts if not _is_blank(text)]


def answers_for(texts: Sequence[str], scores: Predictions, asking: Asking) -> list[Answer]:
    """One for each text. `scores` are those of the texts that are `worth_scoring`."""
    rows = iter(scores.probabilities)
    no_tags = None if scores.thresholds is None else ()
    blank = Answer(None, 0.0, scores.model, () if asking.top_k else None, no_tags)
    return [blank if _is_blank(text) else _answer(next(rows), scores, asking) for text in texts]


def _answer(row: Floats, scores: Predictions, asking: Asking) -> Answer:
    least, best, top = asking.min_score or 0.0, int(row.argmax()), None
    if asking.top_k:
        ranked = np.argsort(-row, kind="stable")[: asking.top_k]
        top = tuple(Candidate(scores.labels[place], float(row[place])) for place in ranked)
    if scores.thresholds is None:
        score, strange = float(row[best]), bool(row.sum() < STRANGE_BELOW)
        label = scores.labels[best] if score >= least else None
        return Answer(label, score, scores.model, top, strange=strange)
    passing = [place for place in np.flatnonzero(row >= scores.thresholds) if float(row[place]) >= least]
    passing.sort(key=lambda place: -row[place])
    tags = tuple(scores.labels[place] for place in passing)
    return Answer(
        tags[0] if tags else None, float(row[passing[0] if tags else best]), scores.model, top, tags
    )
