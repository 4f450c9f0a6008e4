"""Who really trained a version, and what it lacks of an earlier one though no user asked for that."""

from collections.abc import Collection

from fedp2p.config.plan import Plan
from fedp2p.data.spelling import as_spelt_in
from fedp2p.errors import listed
from fedp2p.protocol.records import Participant
from fedp2p.protocol.state.state import Progress, State
from fedp2p.protocol.state.succession import matched
from fedp2p.protocol.state.transitions import ENOUGH_CREDIT


def trainers(progress: Progress) -> list[Participant]:
    """The members whose rows are in the served head, or in at least half of the steps that tuned it."""

    def has_trained(member: Participant) -> bool:
        if progress.served_is == "solved" or not progress.step:
            return member.shard_id in progress.solvers
        share = max(
            progress.turns.get(member.shard_id, 0) / progress.step, progress.credit.get(member.shard_id, 0)
        )
        return share >= ENOUGH_CREDIT

    return [member for member in progress.members if not member.rows or has_trained(member)]


def unasked_loss(served: State, new: State, plan: Plan, removed: Collection[str]) -> str:
    """In words, or "". Both are versions of one federation, and `plan` is the new one's."""
    requests, since = new.progress.requests, served.position.run
    successors = matched(served.progress.members, new.progress.members)
    before = [one for one in trainers(served.progress) if one.rows]
    trained = trainers(new.progress)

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
    gone = set() if plan.labels else set(old).difference(as_spelt_in(new.model.schema, old))
    lost = {was: gone.intersection(was.labels_among(old)) for was in changed}
    if holders := [was.name for was, schema in lost.items() if schema]:
        return f"it lacks the labels {listed(set().union(*lost.values()))}, which {listed(holders)} had"
    shrunk = {was: was.rows - now.rows for was, now in changed.items() if now.rows < was.rows}
    if 2 * sum(shrunk.values()) > sum(was.rows for was in before):
        return f"it lacks most of the rows, as {listed(was.name for was in shrunk)} gave fewer"
    return ""
