"""Whether training can go on, as a pure function of what a peer knows. Both modes use it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from fedp2p.plan import MAX_LABELS, Plan
from fedp2p.privacy.cover import FEWEST_MEMBERS, FEWEST_ROWS, beside_the_largest, covers
from fedp2p.protocol.membership.identity import look_unrelated
from fedp2p.protocol.records import Member
from fedp2p.protocol.state import State, short_hash
from fedp2p.protocol.transitions import ENOUGH_CREDIT, can_solve_again

LISTED = 8


@dataclass(frozen=True)
class Wait:
    reason: str
    lasting: bool = True  # it needs someone to step in
    fault: str = ""  # why members that the run needs sit out, if that is all that stops it


@dataclass(frozen=True)
class Start:
    labels: tuple[str, ...]
    members: list[Member]


@dataclass(frozen=True)
class Train:
    members: list[Member]


@dataclass(frozen=True)
class Finish:
    """Privacy budgets ran out before the schedule did."""


@dataclass(frozen=True)
class Fail:
    cause: str


@dataclass(frozen=True)
class Rest:
    """The run is done, and no rows ask for another."""


Verdict = Wait | Start | Train | Finish | Fail | Rest


def decide(
    plan: Plan, state: State | None, live: Sequence[Member], min_peers: int, resuming: bool
) -> Verdict:
    """`resuming`: this peer has just restarted, and has not yet seen the federation at work."""
    if state is None:
        return _gathering(live, min_peers) or _start(plan, state, [member for member in live if member.ready])
    if state.done:
        # A peer with no state may yet join another federation that it has met.
        ready = [m for m in live if m.ready and m.origin and m.origin.id == state.progress.origin.id]
        head_is_due = can_solve_again(state, [member.tag for member in ready])
        if not head_is_due and not any(asks_for_a_run(plan, state, member) for member in ready):
            return Rest()
        return _gathering(live, min_peers) or _start(plan, state, ready)
    if resuming and (wait := _gathering(live, min_peers)):
        return wait
    labels = set(state.model.labels)
    fitting = [member for member in live if member.offer and set(member.labels) <= labels]
    members = [member for member in fitting if member.ready]
    spent, faulty = ([member for member in fitting if member.excuse == why] for why in ("spent", "faulty"))
    if state.progress.stage == "score":
        members += spent  # validation rows have a budget of their own
    if not (wait := lacking(plan, labels, members)):
        return Train(members)
    if spent and not lacking(plan, labels, members + spent):
        return Finish()
    if faulty and not lacking(plan, labels, members + faulty):
        return Wait(
            wait.reason, fault=f"{listed(m.name for m in faulty)} can't take part: {faulty[0].trouble}"
        )
    return wait


def asks_for_a_run(plan: Plan, state: State, member: Member) -> bool:
    if not member.ready:
        return False
    if state.progress.failure:
        return tickets([member])[0] not in state.progress.tried_by
    # A second private run would have to do without the rows whose budget the first one spent.
    return not plan.private and state.progress.credit.get(member.tag, 0) < ENOUGH_CREDIT


def tickets(members: Iterable[Member]) -> tuple[str, ...]:
    """One for each ready member, which changes when it restarts."""
    return tuple(short_hash(member.id, member.boot) for member in members if member.ready)


def lacking(plan: Plan, labels: Iterable[str], members: Sequence[Member]) -> Wait | None:
    """Without one of the labels, training would teach the model never to answer it."""
    if missing := set(labels).difference(*(member.labels for member in members)):
        return Wait(f"paused: no ready member holds rows labelled {listed(missing)}")
    if plan.masking == "required" and not covers(rows := [member.rows for member in members]):
        return Wait(
            f"--masking required needs {FEWEST_MEMBERS} ready members, with {FEWEST_ROWS} training rows "
            f"beside those of the largest; there are {len(members)}, with {beside_the_largest(rows)}"
        )
    return None


def _gathering(live: Sequence[Member], min_peers: int) -> Wait | None:
    here = sum(member.has_data for member in live)
    if here < min_peers:
        return Wait(
            f"{here} of {min_peers} peers with data {'is' if here == 1 else 'are'} here; start the others "
            "with the same plan. If they are running, check the firewall, or use --join HOST:PORT"
        )
    if preparing := [member.name for member in live if member.preparing]:
        return Wait(f"waiting for {listed(preparing)} to finish preparing", lasting=False)
    return None


def _start(plan: Plan, state: State | None, members: list[Member]) -> Wait | Start:
    if not members:
        return Wait("every member with data sits out; their status says why")
    vocabularies = {member.labels: member.name for member in members}
    if state:
        vocabularies.setdefault(state.model.labels, "the model")
    labels = plan.labels or tuple(sorted({label for vocabulary in vocabularies for label in vocabulary}))
    if plan.labels is None:
        for one, other in combinations(vocabularies, 2):
            if look_unrelated(one, other) and not any(_bridges(third, one, other) for third in vocabularies):
                return Wait(
                    f"the labels look like different vocabularies: {vocabularies[one]} has {listed(one)}, "
                    f"{vocabularies[other]} has {listed(other)}; settle it with --label-map or --labels"
                )
    if len(labels) < 2:
        return Wait(f"every row has the one label {listed(labels)}; waiting for a member with another")
    if len(labels) > MAX_LABELS:
        return Wait(
            f"the members have {len(labels)} labels, and the limit is {MAX_LABELS}; choose with --labels"
        )
    return lacking(plan, labels, members) or Start(labels, members)


def _bridges(third: Sequence[str], one: Sequence[str], other: Sequence[str]) -> bool:
    return bool(set(third) & set(one) and set(third) & set(other))


def listed(words: Iterable[str]) -> str:
    ordered = sorted(words)
    more = f" and {len(ordered) - LISTED} more" if len(ordered) > LISTED else ""
    return ", ".join(ordered[:LISTED]) + more
