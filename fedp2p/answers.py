"""From a model's scores to answers. The commands, the HTTP routes and the Python API all decide here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import chain
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct, structs

from fedp2p.errors import Failure
from fedp2p.model import Floats
from fedp2p.tasks.classifier.scores.profile import STRANGE_BELOW, ScoreProfile
from fedp2p.tasks.entities.tagged import Entity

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
    entities: Annotated[
        tuple[Entity, ...] | None,
        Meta(description="A model of entities gives these, in the text's order. `label` is the best one's."),
    ] = None


class AnswerList(list[Answer]):
    """What `Predictor.predict` returns."""

    def __init__(
        self,
        answers: Iterable[Answer] = (),
        index: Any = None,
        *,
        ranks: int = 0,
        has_tags: bool = False,
        has_entities: bool = False,
    ) -> None:
        """The columns follow from the model and the call, so a batch of blank texts or none has them too."""
        super().__init__(answers)
        self._ranks, self._has_tags, self._has_entities = ranks, has_tags, has_entities
        self._index = index  # of the texts, if they were a pandas Series

    def to_dict(self) -> dict[str, list[Any]]:
        """A list for each column, as any library of tables takes them."""
        names = ["label", "score", "strange", "model"]
        columns = {name: [getattr(answer, name) for answer in self] for name in names}
        if self._has_tags:
            columns["labels"] = [list(answer.labels or ()) for answer in self]
        if self._has_entities:
            columns["entities"] = [list(map(structs.asdict, answer.entities or ())) for answer in self]
        for rank in range(self._ranks):
            ranked = [answer.top[rank] if answer.top else None for answer in self]
            columns[f"label_{rank + 1}"] = [one and one.label for one in ranked]
            columns[f"score_{rank + 1}"] = [one and one.score for one in ranked]
        return columns

    def to_pandas(self) -> Any:
        """A DataFrame. Answers to a Series have its index, so that they join the right rows."""
        try:
            pandas = import_module("pandas")
        except ImportError:
            raise Failure("to_pandas needs pandas: run `pip install pandas`, or use to_dict") from None
        return pandas.DataFrame(self.to_dict(), index=self._index)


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
    finds_entities: bool = False


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's scores for some texts."""

    model: str
    labels: tuple[str, ...]
    probabilities: Floats  # (texts, labels)
    thresholds: Floats | None = None  # (labels,), of a multi-label model
    text_columns: tuple[str, ...] = ()
    profile: ScoreProfile | None = None  # of the model's validation rows
    # Of each text, from a model of entities. A label then has the score of its best entity, or 0.
    entities: tuple[tuple[Entity, ...], ...] | None = None

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        entities = None if parts[0].entities is None else tuple(chain(*(one.entities or () for one in parts)))
        probabilities = np.concatenate([one.probabilities for one in parts])
        return replace(parts[0], probabilities=probabilities, entities=entities)

    def of(self, texts: slice) -> "Predictions":
        return replace(
            self, probabilities=self.probabilities[texts], entities=self.entities and self.entities[texts]
        )

    @property
    def repertoire(self) -> Repertoire:
        thresholds = None if self.thresholds is None else tuple(self.thresholds.tolist())
        return Repertoire(self.model, self.labels, thresholds, self.text_columns, self.entities is not None)


@dataclass(frozen=True, slots=True)
class Gist:
    """All that is counted of an answer, whatever the task."""

    labels: tuple[str, ...]  # that were given
    score: float  # the best, or the weakest entity's, whether or not its label was given
    strange: bool


def gists_of(texts: Sequence[str], answers: Sequence[Answer], scores: Predictions) -> list[Gist]:
    """One for each text that is `worth_scoring`."""
    scored = (answer for text, answer in zip(texts, answers, strict=True) if not is_blank(text))
    if scores.entities is not None:  # a text with no entity is no doubtful one
        return [
            Gist(
                tuple(one.label for one in answer.entities or ()),
                min((one.score for one in found), default=1.0),
                False,
            )
            for answer, found in zip(scored, scores.entities, strict=False)
        ]
    # Not `answer.score`, which for tags depends on their thresholds. A profile is of the highest scores.
    best = scores.probabilities.max(axis=1).tolist()
    return [
        Gist(answer.labels or (() if answer.label is None else (answer.label,)), score, answer.strange)
        for answer, score in zip(scored, best, strict=False)
    ]


def is_blank(text: str) -> bool:
    return not text.replace("\N{BYTE ORDER MARK}", "").strip()


def worth_scoring(texts: Sequence[str]) -> list[str]:
    """A model would give even a blank text a label."""
    return [text for text in texts if not is_blank(text)]


def answers_for(texts: Sequence[str], scores: Predictions, asking: Asking) -> list[Answer]:
    """One for each text. `scores` are those of the texts that are `worth_scoring`."""
    rows = iter(range(len(scores.probabilities)))
    no_tags = None if scores.thresholds is None else ()
    none_found = None if scores.entities is None else ()
    blank = Answer(None, 0.0, scores.model, () if asking.top_k else None, no_tags, entities=none_found)
    return [blank if is_blank(text) else _answer(next(rows), scores, asking) for text in texts]


def _answer(text: int, scores: Predictions, asking: Asking) -> Answer:
    row = scores.probabilities[text]
    least, best, top = asking.min_score or 0.0, int(row.argmax()), None
    if asking.top_k:
        ranked = np.argsort(-row, kind="stable")[: asking.top_k]
        top = tuple(Candidate(scores.labels[place], float(row[place])) for place in ranked)
    if scores.entities is not None:
        found = tuple(one for one in scores.entities[text] if one.score >= least)
        label = scores.labels[best] if found else None
        return Answer(label, float(row[best]), scores.model, top, entities=found)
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
