"""Who really trained a version, and what it lacks of an earlier one though no user asked for that."""

from collections.abc import Collection

from fedp2p.data.spelling import as_spelt_in
from fedp2p.errors import listed
from fedp2p.protocol.records import Participant
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.succession import matched
from fedp2p.protocol.state.task import Task
from fedp2p.protocol.state.transitions import ENOUGH_CREDIT


def trainers(state: State) -> list[Participant]:
    """The members whose rows the served model was solved from, or are in at least half of its steps."""
    attendance, step = state.attendance, state.progress.step

    def has_trained(shard_id: str) -> bool:
        if state.scoring.served_is == "solved" or not step:
            return shard_id in attendance.solvers
        return (
            max(attendance.turns.get(shard_id, 0) / step, attendance.credit.get(shard_id, 0)) >= ENOUGH_CREDIT
        )

    return [member for member in attendance.members if not member.rows or has_trained(member.shard_id)]


def unasked_loss(served: State, new: State, task: Task, removed: Collection[str]) -> str:
    """In words, or "". Both are versions of one federation, and `task` is the new one's."""
    requests, since = new.heritage.requests, served.position.run
    successors = matched(served.attendance.members, new.attendance.members)
    before = [one for one in trainers(served) if one.rows]
    trained = trainers(new)

    def is_asked_for(was: Participant) -> bool:
        now = successors[was]
        ids = {was.id, now.id} if now else {was.id}
        if not ids.isdisjoint(removed) or any(requests.excused.get(one, 0) > since for one in ids):
            return True
        # A member's own request confirms its rows, and never that it drops out of the run.
        return (now is None or now in trained) and any(requests.asked.get(one, 0) > since for one in ids)

    unasked = {was: successors[was] for was in before if not is_asked_for(was)}
    if absent := [was.name for was, now in unasked.items() if now not in trained]:
        return f"{listed(absent)} took little or no part in it"
    changed = {was: now for was, now in unasked.items() if now and now.shard_id != was.shard_id}
    old = served.model.schema
    gone = set() if task.fixed_schema else set(old).difference(as_spelt_in(new.model.schema, old))
    lost = {was: gone.intersection(was.names_among(old)) for was in changed}
    if holders := [was.name for was, names in lost.items() if names]:
        return f"it lacks the {task.noun}s {listed(set().union(*lost.values()))}, which {listed(holders)} had"
    shrunk = {was: was.rows - now.rows for was, now in changed.items() if now.rows < was.rows}
    if 2 * sum(shrunk.values()) > sum(was.rows for was in before):
        return f"it lacks most of the rows, as {listed(was.name for was in shrunk)} gave fewer"
    return ""
