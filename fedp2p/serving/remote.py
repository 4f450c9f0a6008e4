"""A model that a peer or `fedp2p serve` runs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from fedp2p.answers import Answer, Asking
from fedp2p.errors import BadInput, Failure
from fedp2p.export.manifest import About
from fedp2p.model import Floats
from fedp2p.serving.predictor import Predictor
from fedp2p.status.client import MAX_TEXT_CHARS, fetch_repertoire, fetch_status, request_predictions
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.entities.model import Reliability


class RemotePredictor(Predictor):
    def __init__(self, url: str, token: str | None) -> None:
        self._url, self._token = url, token
        known, round_number = fetch_repertoire(url, token), 0
        with suppress(Failure):  # only a peer has a status
            round_number = fetch_status(url).round
        tagging = known.thresholds is not None
        calibration = Calibration(multi_label=tagging, thresholds=known.thresholds or ())
        about = About(
            version=known.model,
            labels=known.labels,
            calibration=calibration,
            text_columns=known.text_columns,
            round=round_number,
            entities=Reliability() if known.finds_entities else None,
        )
        super().__init__(about, self._of_every_label)

    def _answers(self, texts: Sequence[str], asking: Asking) -> Iterable[Answer]:
        if self.about.entities and max(map(len, texts), default=0) > MAX_TEXT_CHARS:
            raise BadInput(f"a server is sent only {MAX_TEXT_CHARS:,} characters of a text: drop --from")
        return request_predictions(self._url, texts, asking, self._token)

    def _of_every_label(self, texts: Sequence[str]) -> Floats:
        rows = []
        for answer in self._answers(texts, Asking(top_k=len(self.labels))):
            if answer.model != self.version:
                raise Failure(f"{self._url} went from version {self.version} to {answer.model}: try again")
            scores = {one.label: one.score for one in answer.top or ()}
            rows.append([scores.get(label, 0.0) for label in self.labels])
        return np.array(rows, np.float32)
