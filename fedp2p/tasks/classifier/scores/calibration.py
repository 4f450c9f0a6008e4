"""The numbers that make a head's outputs into the scores that users see, and those into labels."""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from fedp2p.config.plan import MAX_LABELS

Distance = Annotated[float, Meta(ge=0, le=1e3)]
Thresholds = Annotated[tuple[Annotated[float, Meta(ge=0, le=1)], ...], Meta(max_length=MAX_LABELS)]
# Those that a calibration can have. Rounded, since pow() differs between machines.
SHARPNESSES = np.round(2 ** (np.arange(-16, 21) / 8), 3)
EVEN_ODDS = 0.5


class Calibration(Struct, frozen=True, kw_only=True):
    """The defaults leave a head's probabilities as they are."""

    multi_label: bool = False
    rows: Annotated[int, Meta(ge=0, le=2**53)] = 0  # the validation rows that it was fitted on
    sharpness: Annotated[float, Meta(gt=0, le=100)] = 1.0  # the inverse of a temperature
    shift: Annotated[float, Meta(ge=-100, le=100)] = 0.0  # of every tag's logit
    thresholds: Thresholds = ()  # the score from which each tag is given
    usual_distance: Distance = 0.0  # up to here a text keeps its scores
    far_distance: Distance = 0.0  # here they are halved; zero if strange texts can't be told

    @property
    def lowers_strange_texts(self) -> bool:
        return not self.multi_label and self.far_distance > self.usual_distance

    def thresholds_for(self, labels: int) -> NDArray[np.float32]:
        return np.array(self.thresholds or [EVEN_ODDS] * labels, np.float32)

    def chosen(self, scores: NDArray[np.floating]) -> NDArray[np.bool_]:
        """The labels that each text is given: the tags that reach their thresholds, or else the best one."""
        if self.multi_label:
            return scores >= self.thresholds_for(scores.shape[1])
        return np.asarray(np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True))


def softmax(logits: NDArray[np.floating]) -> NDArray[np.float32]:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)


def sigmoid(logits: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)), np.float32)
