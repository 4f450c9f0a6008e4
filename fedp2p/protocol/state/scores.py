"""A model's scores on validation rows, and which of two models is worse."""

import math
from dataclasses import dataclass
from typing import Annotated, Generic, Literal, Self, TypeVar

from msgspec import Meta, Struct

from fedp2p.protocol.records import Word

Count = Annotated[int, Meta(ge=0, le=2**53)]
MAX_HISTORY = 200
GAP_ROWS = 250  # this many rows can't tell smaller gaps than a clear one from chance, and fewer need wider
CLEAR_LOSS_SHARE = 0.1


class Scores(Struct, frozen=True, kw_only=True):
    """What every task reports. A task's subclass adds figures, and may judge by those instead."""

    round: Count
    loss: Annotated[float, Meta(ge=0, le=1e30)]
    rows: Count

    @property
    def quality(self) -> float:
        """Steps must not lower this below that of a solved model."""
        return -self.loss

    @property
    def cost(self) -> float:
        """A run's best model has the least."""
        return self.loss

    @property
    def chance(self) -> float:
        """About one standard error of `quality`."""
        return self.loss / math.sqrt(max(1, self.rows))

    @property
    def widening(self) -> float:
        """Of a clear gap, for few rows."""
        return math.sqrt(max(1.0, GAP_ROWS / max(1, self.rows)))

    def is_clearly_worse(self, rival: Self) -> bool:
        """Both were scored on the same rows."""
        return self.loss > rival.loss * (1 + CLEAR_LOSS_SHARE * self.widening)

    def brief(self) -> Self:
        """Small enough to keep for every round."""
        return self

    def for_a_record(self) -> Self:
        """Small enough for a listing of versions."""
        return self


ScoresT = TypeVar("ScoresT", bound=Scores)


@dataclass(frozen=True, kw_only=True)
class Scoring(Generic[ScoresT]):
    """The scores of a run so far."""

    history: Annotated[tuple[ScoresT, ...], Meta(max_length=MAX_HISTORY)] = ()
    latest: ScoresT | None = None
    served: ScoresT | None = None
    served_is: Literal["solved", "tuned"] = "tuned"  # before the steps, or by them
    on_all_rows: bool = True  # whether `served` covers every member's validation rows
    best: ScoresT | None = None  # the lowest cost on the rows of `scorers`
    floor: float | None = None  # the solved model's quality on those rows
    scorers: Word = ""  # scores compare only when they cover the same members' rows
