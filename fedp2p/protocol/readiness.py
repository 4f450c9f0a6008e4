"""Whether training can go on, and under whom. `decide` is a pure function of what a peer knows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from fedp2p.config.plan import MAX_LABELS, Plan
from fedp2p.privacy.cover import FEWEST_MEMBERS, FEWEST_ROWS, beside_the_largest, covers
from fedp2p.protocol.membership.identity import look_unrelated
from fedp2p.protocol.membership.table import Membership
from fedp2p.protocol.records import Member
from fedp2p.protocol.replica import Replica
from fedp2p.protocol.state.state import State, short_hash
from fedp2p.protocol.state.transitions import ENOUGH_CREDIT, can_solve_again
from fedp2p.protocol.tasks import now

LISTED = 8
SETTLE_S = 1.5  # after an arrival, since peers that were started together arrive one by one
FAIL_AFTER_S = 90.0  # of waiting for faulty members; a learner is restarted and tried again within that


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


class Readiness:
    """`decide`, with the little that it needs to know of the past."""

    def __init__(self, plan: Plan, membership: Membership, replica: Replica, min_peers: int) -> None:
        self._plan = plan
        self._membership = membership
        self._replica = replica
        self._min_peers = min_peers
        self._has_seen_training = False
        self._faulty_since: float | None = None

    def verdict(self) -> Verdict:
        resuming = not (self._has_seen_training or self._replica.has_grown)
        verdict = decide(self._plan, self._replica.state, self._membership.live, self._min_peers, resuming)
        beginning = isinstance(verdict, Start) or (isinstance(verdict, Train) and resuming)
        if beginning and now() - self._membership.last_arrival < SETTLE_S:
            return Wait("about to start", lasting=False)
        hopeless = self._faulty_since is not None and now() - self._faulty_since > FAIL_AFTER_S
        return Fail(verdict.fault) if isinstance(verdict, Wait) and verdict.fault and hopeless else verdict

    def review(self) -> None:
        self._has_seen_training |= any(member.phase == "training" for member in self._membership.live)
        verdict = self.verdict()
        if isinstance(verdict, Fail) or (isinstance(verdict, Wait) and verdict.fault):
            self._faulty_since = self._faulty_since or now()
        else:
            self._faulty_since = None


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
    # Without them, a peer that has just restarted would take sums over too few members to hide each other.
    if unread := [member.name for member in live if member.offer and member.offer.lacks_labels]:
        return Wait(f"fetching the labels of {listed(unread)}", lasting=False)
    labels = set(state.model.labels)
    fitting = [member for member in live if member.offer and labels.issuperset(member.labels)]
    members = [member for member in fitting if member.ready]
    spent, faulty = ([member for member in fitting if member.excuse == why] for why in ("spent", "faulty"))
    if state.progress.stage == "score":
        members += spent  # validation rows have a budget of their own
    if not (wait := lacking(plan, labels, members)):
        return Train(members)
    if spent and not lacking(plan, labels, members + spent):
        return Finish()
    has_paid = plan.private and state.progress.step  # with a budget that no new run would have
    if faulty and not has_paid and not lacking(plan, labels, members + faulty):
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
    """One for each member with rows, which changes when it restarts."""
    return tuple(short_hash(member.id, member.boot) for member in members if member.offer)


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
    vocabularies = {frozenset(member.labels): member.name for member in members}
    if state:
        vocabularies.setdefault(frozenset(state.model.labels), "the model")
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
            f"the members have {len(labels):,} labels, and the limit is {MAX_LABELS:,}; choose with --labels"
        )
    return lacking(plan, labels, members) or Start(labels, members)


def _bridges(third: frozenset[str], one: frozenset[str], other: frozenset[str]) -> bool:
    return not (third.isdisjoint(one) or third.isdisjoint(other))


def listed(words: Iterable[str]) -> str:
    ordered = sorted(words)
    more = f" and {len(ordered) - LISTED} more" if len(ordered) > LISTED else ""
    return ", ".join(ordered[:LISTED]) + more


def elect(state: State | None, live: Sequence[Member]) -> str:
    """The last round's aggregator while it lives; else the lowest id, among the ready if there are any,
    and among those that need no relay.

    No vote is needed: if views differ for a while, the fork rule settles it.
    """
    incumbent = state.progress.aggregator if state else None
    return min(live, key=lambda one: (one.id != incumbent, not one.ready, one.relayed, one.id)).id
