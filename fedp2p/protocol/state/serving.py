"""Which model is served. A candidate is only ever judged against scores on the same validation rows."""

from dataclasses import dataclass, replace

from fedp2p.protocol.records import Participants
from fedp2p.protocol.state.scores import MAX_HISTORY, Scores, Scoring
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.state.task import Scored


@dataclass(frozen=True)
class ValidationResult:
    candidate: Scored | None  # None if the sum was skipped, or had no rows
    served: Scored | None  # if that model was scored again
    participants: Participants
    partial: bool = False  # members held rows back
    noisy: bool = False  # a private run has one noisy score, which can't choose among models


def scorers(participants: Participants, partial: bool) -> str:
    """Names a set of validation rows."""
    return short_hash(participants.shard_ids, partial)


def needs_rescoring(state: State, participants: Participants, partial: bool) -> bool:
    comparable = state.scoring.best is not None and state.scoring.scorers == scorers(participants, partial)
    return state.served is not None and state.served is not state.model and not comparable


def judged(state: State, result: ValidationResult) -> State:
    """The state with its model calibrated and served, unless the one that is served should stay."""
    scoring, progress, rows = state.scoring, state.progress, scorers(result.participants, result.partial)
    candidate = result.candidate.scores if result.candidate else None
    on_all = not result.partial and set(result.participants.shard_ids) >= set(state.attendance.turns)
    if candidate:
        history = (*scoring.history, candidate.brief())
        scoring = replace(scoring, latest=candidate, history=history[-MAX_HISTORY:])
    if result.served:
        again, state = result.served.scores, replace(state, served=result.served.model)
        floor = again.quality if scoring.served_is == "solved" else None
        scoring = replace(scoring, served=again, on_all_rows=on_all, best=again, floor=floor, scorers=rows)
    best, floor = (scoring.best, scoring.floor) if scoring.scorers == rows else (None, None)

    if candidate and result.noisy:
        stays = False
    elif candidate and best:
        # Against the best too, or small losses could add up to a large one.
        worse = any(candidate.is_clearly_worse(rival) for rival in (best, scoring.served) if rival)
        # A whole run of steps nearly always gains, so a solved model's lucky score must not outweigh it.
        doubt = candidate.chance if progress.step >= progress.steps else 0
        stays = worse or (floor is not None and candidate.quality + doubt < floor)
    else:
        stays = scoring.served is not None  # nothing speaks for replacing a scored model
    if stays:
        return replace(state, scoring=scoring)
    model, is_solved = result.candidate.model if result.candidate else state.model, progress.step == 0
    scoring = replace(
        scoring,
        served_is="solved" if is_solved else "tuned",
        served=candidate,
        on_all_rows=on_all,
        best=min(filter(None, [best, candidate]), key=lambda one: one.cost, default=None),
        floor=candidate.quality if candidate and is_solved else floor,
        scorers=rows,
    )
    return replace(state, model=model, served=model, scoring=scoring)


def tuning_is_futile(scoring: Scoring[Scores]) -> bool:
    """While a solved model is served: whether every later one is worse, by more than chance."""
    solved = scoring.served
    if solved is None:
        return False
    tuned = [scores for scores in scoring.history if scores.round > solved.round]
    return bool(tuned) and all(
        scores.loss >= solved.loss and scores.quality + solved.chance < solved.quality for scores in tuned
    )
