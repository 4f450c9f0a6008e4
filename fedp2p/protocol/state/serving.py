"""Which model is served. A candidate is only ever judged against scores on the same validation rows."""

import math
from dataclasses import dataclass, replace

from msgspec import structs

from fedp2p.protocol.records import Participants
from fedp2p.protocol.state.state import MAX_HISTORY, Progress, State, short_hash
from fedp2p.tasks.classifier.scores.calibration import Calibration
from fedp2p.tasks.classifier.scores.metrics import Metrics

# This many validation rows can't tell smaller differences apart, and fewer need wider gaps.
GAP_ROWS = 250
CLEAR_LOSS_GAP = 0.06
CLEAR_SCORE_GAP = 0.05
MOST_CHANCE = 0.025


@dataclass(frozen=True)
class ValidationResult:
    """What one validation sum showed."""

    candidate: Metrics | None  # None if the sum was skipped, or had no rows
    served: Metrics | None  # if that model was scored again
    participants: Participants
    partial: bool = False  # members held rows back
    calibration: Calibration | None = None  # of the candidate
    served_calibration: Calibration | None = None


def scorers(participants: Participants, partial: bool) -> str:
    """Names a set of validation rows."""
    return short_hash(participants.shard_ids, partial)


def needs_rescoring(state: State, participants: Participants, partial: bool) -> bool:
    comparable = state.progress.best is not None and state.progress.scorers == scorers(participants, partial)
    return state.served is not None and state.served is not state.model and not comparable


def judged(state: State, scores: ValidationResult) -> State:
    """The state with its model calibrated and served, unless the one that is served should stay."""
    state = with_score(state, scores.candidate)
    progress, candidate, rows = state.progress, scores.candidate, scorers(scores.participants, scores.partial)
    is_solved_head = progress.step == 0
    on_all = not scores.partial and set(scores.participants.shard_ids) >= set(progress.turns)
    if scores.served:
        floor = _quality(scores.served) if progress.served_is == "solved" else None
        state = _recalibrated(state, scores.served, scores.served_calibration).with_progress(
            scored_on_all=on_all, best=scores.served, floor=floor, scorers=rows
        )
        progress = state.progress
    best, floor = (progress.best, progress.floor) if progress.scorers == rows else (None, None)

    if candidate and candidate.margins:
        stays = False  # a private run has one noisy score, which can't choose among models
    elif candidate and best:
        # Against the best too, or small losses could add up to a large one.
        worse = any(_clearly_worse(candidate, rival) for rival in (best, progress.served_metrics) if rival)
        # A whole run of tuning nearly always gains, so a solved head's lucky score must not outweigh it.
        doubt = _chance(candidate) if progress.step >= progress.steps else 0
        stays = worse or (floor is not None and _quality(candidate) + doubt < floor)
    else:
        # Nothing speaks for replacing a scored model, unless the run ends and it still lacks labels.
        lacks_schema = state.served is not None and state.served.schema != state.model.schema
        stays = progress.served_metrics is not None and not (lacks_schema and progress.step >= progress.steps)
    if stays:
        return state
    model = state.model.with_calibration(scores.calibration) if scores.calibration else state.model
    return replace(state, model=model, served=model).with_progress(
        served_is="solved" if is_solved_head else "tuned",
        served_metrics=candidate,
        scored_on_all=on_all,
        best=min(filter(None, [best, candidate]), key=lambda one: one.loss, default=None),
        floor=_quality(candidate) if candidate and is_solved_head else floor,
        scorers=rows,
    )


def tuning_is_futile(progress: Progress) -> bool:
    """While the solved head is served: whether every later model is worse, by more than chance."""
    solved = progress.served_metrics
    if solved is None:
        return False
    tuned = [scores for scores in progress.history if scores.round > solved.round]
    return bool(tuned) and all(
        scores.loss >= solved.loss and _quality(scores) + _chance(solved) < _quality(solved)
        for scores in tuned
    )


def with_score(state: State, metrics: Metrics | None) -> State:
    if metrics is None:
        return state
    history = (*state.progress.history, metrics.brief())
    return state.with_progress(latest=metrics, history=history[-MAX_HISTORY:])


def _recalibrated(state: State, metrics: Metrics, calibration: Calibration | None) -> State:
    """The served model's scores on other rows. An earlier run's model keeps its own calibration."""
    served, is_earlier = state.served, state.progress.served_is == "earlier"
    if not served or not calibration or is_earlier or served.schema != state.model.schema:
        return state.with_progress(served_metrics=structs.replace(metrics, routing=()))
    return replace(state, served=served.with_calibration(calibration)).with_progress(served_metrics=metrics)


def _quality(metrics: Metrics) -> float:
    """Tuning must not lower this. Loss is no guide, as a solved head is often right but too sure."""
    return metrics.accuracy + metrics.macro_f1


def _chance(metrics: Metrics) -> float:
    """About one standard error of `_quality`."""
    return 2 * min(MOST_CHANCE, math.sqrt(metrics.accuracy * (1 - metrics.accuracy) / max(1, metrics.rows)))


def _clearly_worse(candidate: Metrics, best: Metrics) -> bool:
    """Macro-F1 counts beside loss, since a model can neglect a rare label at little cost in loss."""
    margin = math.sqrt(max(1.0, GAP_ROWS / candidate.rows))
    loss_gap, f1_gap = (candidate.loss - best.loss) / margin, (best.macro_f1 - candidate.macro_f1) / margin
    accuracy_gap = (best.accuracy - candidate.accuracy) / margin
    if loss_gap > 0 and f1_gap > 0 and (loss_gap > CLEAR_LOSS_GAP or f1_gap > CLEAR_SCORE_GAP):
        return True
    # A new label raises macro-F1 even if the old ones are lost, so a wide gap in accuracy decides alone.
    return min(f1_gap, accuracy_gap) > CLEAR_SCORE_GAP or accuracy_gap > 2 * CLEAR_SCORE_GAP
