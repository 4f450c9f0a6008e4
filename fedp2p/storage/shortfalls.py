"""The warnings that a version's record keeps."""

from fedp2p.errors import listed, plural
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.task import Task

FULL_SAY = 0.9  # of a run's steps


def shortfalls(task: Task, state: State) -> list[str]:
    """All that a finished run lacks. Every member finds the same."""
    progress, attendance, scoring = state.progress, state.attendance, state.scoring
    if not state.is_version or state.is_untrained:
        return []
    names_by_shard = {member.shard_id: member.name for member in attendance.members}
    most_turns = max(attendance.turns.values(), default=0)
    absent = [
        f"{names_by_shard.get(shard_id, 'a former member')} ({turns:,} of {plural(progress.step, 'step')})"
        for shard_id, turns in attendance.turns.items()
        if turns < FULL_SAY * most_turns
    ]
    applying = {
        f"the last run had only part of the rows of {listed(absent)}": bool(absent),
        **dict.fromkeys(task.shortfalls(state), True),
        f"privacy budgets ran out after {progress.step:,} of {plural(progress.steps, 'step')}": (
            progress.step < progress.steps and not progress.stopped_early
        ),
        "the last model was not scored: its validation sum had no rows, or was skipped for lack of cover": (
            scoring.latest is None or scoring.latest.round != progress.round
        ),
        "the scores cover only part of the members' validation rows": (
            scoring.served is not None and not scoring.on_all_rows
        ),
    }
    return [warning for warning, applies in applying.items() if applies]
