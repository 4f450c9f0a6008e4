"""What a peer is doing or waiting for, in words."""

from dataclasses import dataclass

from fedp2p.protocol.context import Context
from fedp2p.protocol.readiness import Rest, Train, Wait, asks_for_a_run
from fedp2p.protocol.records import Phase
from fedp2p.protocol.state import State


@dataclass(frozen=True)
class Situation:
    phase: Phase
    detail: str


def situation_of(context: Context, holdup: str) -> Situation:
    """`holdup` is what the aggregator waits for, if this peer is it."""
    me, state, verdict = context.table.me, context.chain.state, context.verdict()
    if me.preparing or context.chain.shape is None:
        return Situation("preparing", "preparing")
    if state and state.done and not context.chain.ahead():
        if isinstance(verdict, Rest):
            return Situation("done", _done_detail(context, state))
        if isinstance(verdict, Wait) and verdict.lasting and not asks_for_a_run(context.plan, state, me):
            return Situation("done", f"serving the model; another run is held up: {verdict.reason}")
    if context.source.trouble:
        return Situation("waiting", f"this peer sits out: {context.source.trouble}")
    if isinstance(verdict, Wait):
        return Situation("waiting", verdict.reason)
    if not isinstance(verdict, Train) or state is None:
        return Situation(
            "waiting", "fetching the newest model" if context.chain.ahead() else "about to start"
        )
    if holdup.startswith("paused"):
        return Situation("waiting", holdup)
    progress = state.progress
    detail = f"round {progress.round} of {progress.rounds}"
    if me.offer and me not in verdict.members:
        detail += "; this peer has a new label, so its rows join the next run"
    elif holdup:
        detail += f"; {holdup}"
    elif progress.stage == "solve":
        detail += "; solving the head"
    elif progress.step >= progress.steps:
        detail += "; settling on the final model"
    return Situation("training", detail)


def _done_detail(context: Context, state: State) -> str:
    detail = f"finished after {state.progress.round} rounds; serving the model"
    if context.source.trouble:
        return f"{detail}. This peer sits out: {context.source.trouble}"
    if context.table.me.offer and not state.progress.credit.get(context.table.me.tag):
        return f"{detail}, which has not seen this peer's rows: a private federation trains once"
    if any(member.preparing for member in context.table.live):
        return f"{detail} while another member prepares"
    return detail
