"""A model that is ready to answer, whatever runs it."""

from collections.abc import Callable, Iterable, Sequence

import msgspec
import numpy as np

from fedp2p.answers import Answer, Asking, Predictions, answers_for, worth_scoring
from fedp2p.data.markup import readable
from fedp2p.decoding import well_formed
from fedp2p.errors import BadInput
from fedp2p.export.manifest import About
from fedp2p.model import Floats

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
    def multi_label(self) -> bool:
        return self.about.calibration.multi_label

    def predict(
        self, texts: Iterable[str | None], *, top_k: int | None = None, min_score: float | None = None
    ) -> list[Answer]:
        """One answer for each text, in order. A blank or missing text gets no label.

        `top_k` fills each answer's `top`. A label that scores less than `min_score` is not given.
        """
        if isinstance(texts, str | bytes | dict) or hasattr(texts, "columns"):
            raise BadInput('give a list or one column of texts, as in predict(["a text"])')
        asking, given = _asking(top_k, min_score), list(map(_as_text, texts))
        batches = (given[start : start + BATCH_TEXTS] for start in range(0, len(given), BATCH_TEXTS))
        return [answer for batch in batches for answer in self._answers(batch, asking)]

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


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return well_formed(cell)
    if str(cell) in MISSING:
        return ""
    if isinstance(cell, int | float | np.number):  # a table's reader makes a number of the text "404"
        return str(cell)
    raise BadInput(f"each text must be a str, and one is of the type {type(cell).__name__}")
