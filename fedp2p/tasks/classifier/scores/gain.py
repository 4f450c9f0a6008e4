"""What a member gains by joining: what it is served, beside a head solved on its rows alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from msgspec import Struct

from fedp2p.model import Doubles
from fedp2p.tasks.classifier.scores.metrics import Metrics

DEVIATIONS = 1.96  # for a margin of 95%
ScoredOn = Literal["validation", "cross-validation", "test"]  # this peer's own rows, or its --test file


class Gain(Struct, frozen=True, kw_only=True):
    measure: Literal["accuracy", "micro-F1"]
    rows: int  # that both models were scored on
    alone: float
    shared: float  # of what is served
    margin: float  # of their difference
    new_labels: tuple[str, ...]  # that it could not answer alone
    new_labels_f1: float | None  # their mean, over the federation's validation rows
    summary: str


class Comparison(Struct, frozen=True, kw_only=True):
    """What this peer serves beside a head fitted on its rows alone, on the same rows."""

    scored_on: ScoredOn
    alone: Metrics
    shared: Metrics  # of what is served, also if that is its own head
    labels_alone: tuple[str, ...]  # all that a model fitted alone could ever answer
    gain: Gain | None = None


@dataclass(frozen=True)
class Flattery:
    """The shared model is too good on rows that it has learnt, and a small member has few others."""

    share: float = 0.0  # of the scored rows
    is_like_the_federation: bool = False  # so on new rows it does no worse than on the federation's


def gain_of(
    mistakes: Doubles,
    chances: Doubles,
    multi_label: bool,
    own_labels: int,
    new_labels: Sequence[str],
    federation: Metrics | None,
    flattery: Flattery,
) -> Gain | None:
    """Both arrays are (alone and served, rows): labels missed or wrongly given, and labels given or due.

    With one label a text, a mistake is both a miss and a false alarm, so micro-F1 is the accuracy.
    """
    if not chances.sum(axis=1).all():
        return None
    measure: Literal["accuracy", "micro-F1"] = "micro-F1" if multi_label else "accuracy"
    alone, served = (1 - mistakes.sum(axis=1) / chances.sum(axis=1)).tolist()
    one_more = 1 if multi_label else 4  # so that a few rows on which both agree prove nothing
    spread = math.sqrt(np.square(mistakes[0] - mistakes[1]).sum() + one_more) / chances.sum(axis=1).mean()
    # The truth lies between the flattered score and one that is not, so the middle is given.
    is_known = federation and flattery.is_like_the_federation and not federation.margins
    floor = getattr(federation, federation.headline[0]) if federation and is_known else alone
    doubt = flattery.share * max(0.0, served - floor) / 2
    served, margin = served - doubt, min(1.0, float(DEVIATIONS * spread + doubt))
    lacked, exact = set(new_labels), federation.classes if federation and not federation.margins else ()
    scores = [one.f1 for one in exact if one.rows and one.label in lacked]
    f1, rows = sum(scores) / len(scores) if scores else None, mistakes.shape[1]
    if own_labels == 1 and not multi_label:
        own = "Alone, this peer could answer only its one label."
    else:
        own = _verdict(measure, alone, served, margin, rows)
    return Gain(
        measure=measure,
        rows=rows,
        alone=alone,
        shared=served,
        margin=margin,
        new_labels=tuple(new_labels),
        new_labels_f1=f1,
        summary=own + _on_new_labels(len(new_labels), f1),
    )


def _verdict(measure: str, alone: float, served: float, margin: float, rows: int) -> str:
    verdict = "a gain" if served > alone else "a loss"
    verdict = verdict if abs(served - alone) > margin else "no clear difference"
    return (
        f"What this peer serves has {served:.1%} {measure}, and a head solved alone has {alone:.1%}. "
        f"Over {rows:,} row{'s' * (rows != 1)}, that is {verdict}: "
        f"{100 * (served - alone):+.1f} points, give or take {100 * margin:.1f}."
    )


def _on_new_labels(count: int, f1: float | None) -> str:
    if not count:
        return ""
    score = "" if f1 is None else f", with a mean F1 of {f1:.1%} on the members' validation rows"
    return f" It also answers {count:,} label{'s' * (count != 1)} that this peer lacks{score}."
