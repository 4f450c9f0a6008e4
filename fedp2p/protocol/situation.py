"""What a peer is doing or waiting for, and what a run fell short of, in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedp2p.protocol.context import Context
from fedp2p.protocol.readiness import Rest, Train, Wait, asks_for_a_run, listed
from fedp2p.protocol.records import Phase
from fedp2p.protocol.state import Progress, State

FULL_SAY = 0.9  # of a run's steps


@dataclass(frozen=True)
class Situation:
    phase: Phase
    detail: str


def situation_of(context: Context, pause: Wait | None, overdue: Sequence[str]) -> Situation:
    """`pause` and `overdue` are what the aggregator waits for, if this peer is it."""
    me, state, verdict = context.table.me, context.chain.state, context.verdict()
    if me.preparing or context.chain.shape is None:
        return Situation("preparing", "preparing")
    if state and state.done and not context.chain.ahead():
        held_up = isinstance(verdict, Wait) and verdict.lasting
        if state.progress.failure and (held_up or isinstance(verdict, Rest)):
            return Situation("failed", _failed_detail(state))
        if isinstance(verdict, Rest):
            return Situation("done", _done_detail(context, state))
        if isinstance(verdict, Wait) and held_up and not asks_for_a_run(context.plan, state, me):
            return Situation("done", f"serving the model; another run is held up: {verdict.reason}")
    if me.trouble:
        return Situation("waiting", f"this peer sits out: {me.trouble}")
    if isinstance(verdict, Wait):
        return Situation("waiting", verdict.reason)
    if not isinstance(verdict, Train) or state is None:
        return Situation(
            "waiting", "fetching the newest model" if context.chain.ahead() else "about to start"
        )
    if pause:
        return Situation("waiting", pause.reason)
    progress, names = state.progress, context.table.names()
    detail = f"round {progress.round} of {progress.rounds}"
    if me.offer and me not in verdict.members:
        detail += "; this peer has a new label, so its rows join the next run"
    elif overdue:
        detail += f"; waiting for {listed(names.get(member_id, 'a lost member') for member_id in overdue)}"
    elif progress.stage == "solve":
        detail += "; solving the head"
    elif progress.step >= progress.steps:
        detail += "; settling on the final model"
    return Situation("training", detail)


def shortfalls(progress: Progress, names_by_tag: Mapping[str, str]) -> list[str]:
    """All that a finished run lacks. Every member finds the same."""
    if progress.stage != "done" or progress.failure:
        return []
    most_turns = max(progress.turns.values(), default=0)
    absent = [
        f"{names_by_tag.get(tag, 'a former member')} ({turns} of {progress.step} steps)"
        for tag, turns in progress.turns.items()
        if turns < FULL_SAY * most_turns
    ]
    replaced = progress.served_is != "earlier"
    was_scored = progress.latest is not None and progress.latest.round == progress.round
    applying = {
        f"the last run had only part of the rows of {listed(absent)}": absent,
        "the head was solved without a member's rows, and will be solved again when that member is back": (
            progress.head_is_owed
        ),
        "the head could not be solved, so it was trained by steps alone, and may be weaker": (
            progress.head_is_unsolved
        ),
        f"privacy budgets ran out after {progress.step} of {progress.steps} steps": progress.step
        < progress.steps,
        "the last model was not scored: its validation sum had no rows, or was skipped for lack of cover": (
            not was_scored
        ),
        "the scores cover only part of the members' validation rows": (
            progress.served_metrics and not progress.scored_on_all
        ),
        "the earlier model is still served, as the last run's was clearly worse or could not be scored": (
            not replaced
        ),
    }
    return [warning for warning, applies in applying.items() if applies]


def _failed_detail(state: State) -> str:
    serving = "The best model so far is still served. " if state.served else ""
    return f"the run failed: {state.progress.failure}. {serving}Restart a member to try again"


def _done_detail(context: Context, state: State) -> str:
    me, detail = context.table.me, f"finished after {state.progress.round} rounds; serving the model"
    if me.trouble:
        return f"{detail}. This peer sits out: {me.trouble}"
    if context.plan.private and me.offer and not state.progress.credit.get(me.tag):
        return f"{detail}, which has not seen this peer's rows: a private federation trains once"
    if any(member.preparing for member in context.table.live):
        return f"{detail} while another member prepares"
    return detail
