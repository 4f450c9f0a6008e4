"""A model that is ready to answer, whatever runs it."""

from collections.abc import Callable, Iterable, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedp2p.answers import Answer, AnswerList, Asking, Predictions, answers_for, is_blank, worth_scoring
from fedp2p.data.markup import readable
from fedp2p.decoding import well_formed
from fedp2p.errors import BadInput
from fedp2p.export.manifest import About
from fedp2p.model import Doubles, Floats

BATCH_TEXTS = 256  # whose scores are in memory at once
MISSING = ("None", "nan", "<NA>")  # how Python, NumPy and pandas print an empty cell


class Predictor:
    """What `fedp2p.load` returns. It stays on one version, and several threads may use it at once."""

    def __init__(self, about: About, probabilities: Callable[[Sequence[str]], Floats]) -> None:
        self.about, self._probabilities = about, probabilities

    def __repr__(self) -> str:
        return f"<fedp2p.Predictor of version {self.version}, with {len(self.labels):,} labels>"

    @property
    def version(self) -> str:
        return self.about.version

    @property
    def labels(self) -> tuple[str, ...]:
        return self.about.labels

    @property
    def classes_(self) -> NDArray[np.object_]:
        """The labels as in scikit-learn: a sorted array, since its metrics take columns to be sorted."""
        return np.array(sorted(self.labels), object)

    @property
    def multi_label(self) -> bool:
        return self.about.calibration.multi_label

    def predict(
        self, texts: Iterable[str | None], *, top_k: int | None = None, min_score: float | None = None
    ) -> AnswerList:
        """One answer for each text, in order. A blank or missing text gets no label.

        `top_k` fills each answer's `top`. A label that scores less than `min_score` is not given.
        """
        given, asking = as_texts(texts), _asking(top_k, min_score)
        batches = (given[start : start + BATCH_TEXTS] for start in range(0, len(given), BATCH_TEXTS))
        answers = (answer for batch in batches for answer in self._answers(batch, asking))
        return AnswerList(
            answers,
            getattr(texts, "index", None) if hasattr(texts, "iloc") else None,
            ranks=min(asking.top_k or 0, len(self.labels)),
            has_tags=self.multi_label,
            has_entities=bool(self.about.entities),
        )

    def predict_proba(self, texts: Iterable[str | None]) -> Doubles:
        """As in scikit-learn: a row for each text, and a column for each of `classes_`.

        With one label a text, a row adds up to 1: what a strange text's scores lack is spread evenly over the
        labels. A blank text has no scores, so its labels are equally likely, and its tags have 0.
        """
        if self.about.entities:
            raise BadInput("a model of entities gives no probabilities for a whole text: use predict")
        given = as_texts(texts)
        order = sorted(range(len(self.labels)), key=self.labels.__getitem__)
        filled = [place for place, text in enumerate(given) if not is_blank(text)]
        rows = np.zeros((len(given), len(order)))
        for start in range(0, len(filled), BATCH_TEXTS):
            places = filled[start : start + BATCH_TEXTS]
            rows[places] = self.scores([given[place] for place in places]).probabilities[:, order]
        if not self.multi_label:
            rows += (1 - rows.sum(axis=1, keepdims=True)).clip(0) / len(order)
            rows /= rows.sum(axis=1, keepdims=True)  # float32 may have rounded the sum up
        return rows

    def words(self, text: str) -> str:
        """What the model reads of it."""
        return readable(text) if self.about.markup == "strip" else text

    def scores(self, texts: Sequence[str]) -> Predictions:
        texts = list(map(self.words, texts))
        rows = self._probabilities(texts) if texts else np.zeros((0, len(self.labels)), np.float32)
        thresholds = self.about.calibration.thresholds_for(len(self.labels)) if self.multi_label else None
        columns, profile = self.about.text_columns, self.about.profile
        return Predictions(self.version, self.labels, rows, thresholds, columns, profile=profile)

    def _answers(self, texts: Sequence[str], asking: Asking) -> Iterable[Answer]:
        return answers_for(texts, self.scores(worth_scoring(texts)), asking)


def _asking(top_k: object, min_score: object) -> Asking:
    given = {"top_k": top_k, "min_score": min_score}
    plain = {name: one.item() if isinstance(one, np.generic) else one for name, one in given.items()}
    try:
        return msgspec.convert(plain, Asking)
    except msgspec.ValidationError:
        raise BadInput("top_k must be a whole number from 1, and min_score a number from 0 to 1") from None


def as_texts(texts: Iterable[object]) -> list[str]:
    is_one_value = isinstance(texts, str | bytes | dict) or not isinstance(texts, Iterable)
    if is_one_value or hasattr(texts, "columns") or getattr(texts, "ndim", 1) != 1:
        raise BadInput('give a list or one column of texts, as in predict(["a text"])')
    return list(map(_as_text, texts))


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return well_formed(str(cell))  # not NumPy's kind, which JSON can't encode
    if str(cell) in MISSING:
        return ""
    if isinstance(cell, int | float | np.number):  # a table's reader makes a number of the text "404"
        return str(cell)
    raise BadInput(f"each text must be a str, and one is of the type {type(cell).__name__}")
