"""Watches a simulated federation, and reports the first broken promise as an error of its world."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fedp2p.model import Floats
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.events import Adopted, Linked, NodeEvent
from fedp2p.protocol.records import Outcome, Participants
from fedp2p.protocol.replica import outranks
from fedp2p.protocol.state.state import State
from fedp2p.protocol.state.transitions import Rules
from fedp2p.protocol.sums.kinds import Update, sum_for
from fedp2p.strategies import recipe
from fedp2p.tasks.classifier.model import Classifier
from tests.harness.eavesdropper import Eavesdropper
from tests.harness.toy import SIGNED_BODY, WITNESS, ToyLearner
from tests.harness.world import Host, World

WITNESS_TOLERANCE = {16: 0.015, 8: 0.25}  # at 16 bits, above rounding and below one row's share of a round
FEW_TERMS = 6  # that those tolerances are for
ESTABLISHED_S = 8.0  # by when a restarted peer has met the others on a sound network
FAR_WORSE = 0.35  # in accuracy; a storm's few validation rows can't tell less apart
ROWS_TO_JUDGE_WEIGHT = 16  # a member may by chance get none of fewer
LEAST_WEIGHT = 0.2  # of its due


class Violation(AssertionError):
    pass


def pooled_accuracy(model: Classifier, hosts: Sequence[Host]) -> float:
    learners = [host.learner for host in hosts if isinstance(host.learner, ToyLearner)]
    return float(
        np.average([one.accuracy(model) for one in learners], weights=[len(one.tags) for one in learners])
    )


def shareable(hosts: Sequence[Host]) -> set[str]:
    """The labels that one of them has enough rows of, or that two of them hold."""
    holdings = [host.learner.holdings for host in hosts if host.learner]
    holders = Counter(label for one in holdings for label in one.schema)
    return {label for one in holdings for label in one.schema if label not in one.rare or holders[label] > 1}


class Referee:
    def __init__(self, world: World, sound_network: bool) -> None:
        self.trace = hashlib.sha256()  # of every state that any peer held, and when
        self._world = world
        self._sound_network = sound_network
        self._made: set[str] = set()
        self._replacements: set[tuple[str, str]] = set()
        self._weights: dict[Host, Counter[str]] = {}
        self._shareable = shareable(world.hosts)  # at any time
        Eavesdropper(world, self._fail)
        world.observers.append(self._observe)

    def check_rows(self) -> None:
        """At the end: no row went into two sums of one shuffle, and each member's rows got their weight."""
        for host in self._world.hosts:
            turns = host.learner.turns if isinstance(host.learner, ToyLearner) else []
            for one, other in pairwise(sorted(turns, key=lambda turn: (turn.seed, turn.start))):
                if one.seed == other.seed and one.start + one.rows > other.start:
                    raise Violation(f"{host.name} was asked for the same rows twice")
        for host, weight in self._weights.items():
            if weight["rows"] >= ROWS_TO_JUDGE_WEIGHT and weight["got"] < LEAST_WEIGHT * weight["due"]:
                raise Violation(f"{host.name} was credited with steps in which its rows had no weight")

    def _observe(self, host: Host, event: NodeEvent) -> None:
        if not isinstance(event, Linked | Adopted):
            return
        old, new = host.state, event.state
        self.trace.update(f"{now()} {host.name} {new.position}".encode())
        if old:
            self._check_succession(host, old, new, adopted=isinstance(event, Adopted))
        is_maker = isinstance(event, Linked) and new.position.hash not in self._made
        self._made.add(new.position.hash)
        if is_maker:
            self._check_built_on_newest(host)
        if is_maker and event.outcome.link == "start":
            self._check_labels(new)
        if isinstance(event, Linked) and old and not old.done:
            if new.is_version:
                self._check_majority(host, old, event.outcome)
            if event.outcome.link == "sum":
                self._check_mean(old, event, is_maker)

    def _check_labels(self, started: State) -> None:
        self._shareable |= shareable(self._world.hosts)
        if not started.is_untrained and (rare := set(started.model.labels) - self._shareable):
            self._fail(f"a run has the labels {rare}, of which one member alone holds a few rows")

    def _check_mean(self, parent: State, link: Linked, is_maker: bool) -> None:
        plan = self._world.plan
        kind = sum_for(Rules.of(self._world.task_for(plan), self._world.strategy_for), parent)
        if not isinstance(kind, Update) or plan.robust != "off":
            return
        mean = kind.mean(link.outcome, link.payload)
        participants = link.outcome.participants.spelt_out(parent.attendance.turns)
        rounding = max(1, len(participants.shard_ids) / FEW_TERMS)  # equal terms all round the same way
        rounding *= participants.weights.dealt / participants.weights.summed if participants.weights else 1
        bits = plan.bits or kind.rules.task.update_bits(parent)
        if not np.isclose(mean[0], WITNESS, rtol=WITNESS_TOLERANCE[bits] * rounding):
            self._fail(f"a contribution counted twice or not at all: a mean of {WITNESS} came to {mean[0]}")
        if parent.shape.body == SIGNED_BODY and is_maker:
            self._note_weights(mean, participants)

    def _check_majority(self, host: Host, parent: State, outcome: Outcome) -> None:
        """Of the link that finishes a run. No user in a storm asks to go on without a member."""
        shard_ids = outcome.participants.spelt_out(parent.attendance.turns).shard_ids
        names = {shard_id.split()[0] for shard_id in shard_ids}  # each begins with its host's name
        removed = {one for other in self._world.running for one in other.node.removed_members}
        counted = [member for member in parent.attendance.members if member.id not in removed]
        if 2 * sum(one.rows for one in counted if one.name in names) <= sum(one.rows for one in counted):
            self._fail(f"{host.name} finished a run with no more than half of its rows, among {names}")

    def _check_succession(self, host: Host, old: State, new: State, adopted: bool) -> None:
        ours, theirs = old.origin, new.origin
        if ours.id != theirs.id:
            if ours.finished or theirs.id in self._world.foreign_origins:
                self._fail(f"{host.name} adopted another federation's model")
        elif new.position <= old.position:
            self._fail(f"{host.name} lost a round: it went from {old.position} to {new.position}")
        elif new.position.run != old.position.run:
            return  # each member goes on serving its own choice of version
        elif old.served and not new.served and not adopted:
            self._fail(f"{host.name} stopped serving a model")
        elif old.served and new.served and new.served is not old.served and not adopted:
            self._check_replacement(host, old, new.served)

    def _check_replacement(self, host: Host, old: State, served: Classifier) -> None:
        """On the rows of the members that can score now, whoever scored the old model."""
        assert old.served is not None
        ready = [one for one in self._world.running if one.node.me.ready]
        here = [one for one in ready if one.shard_id in old.attendance.turns]
        if old.scoring.served and here and (old.served.hash, served.hash) not in self._replacements:
            self._replacements.add((old.served.hash, served.hash))
            was, now_is = pooled_accuracy(old.served, here), pooled_accuracy(served, here)
            # A newcomer scores before it has had a turn, and its rows may rightly favour the new model.
            gains_overall = pooled_accuracy(served, ready) > pooled_accuracy(old.served, ready)
            if now_is < was - FAR_WORSE and not gains_overall:
                self._fail(
                    f"{host.name} replaced a served model of accuracy {was:.2f} with one of {now_is:.2f}"
                )

    def _note_weights(self, mean: Floats, participants: Participants) -> None:
        batch = recipe.rows_per_round(self._world.plan, participants.rows)
        dues = {
            host: (1 + participants.made_up.get(host.shard_id, 0)) * host.learner.holdings.training_rows
            for host in self._world.hosts
            if host.learner and host.shard_id in participants.shard_ids
        }
        whole = max(participants.rows, sum(dues.values()))
        for host, rows in dues.items():
            if isinstance(host.learner, ToyLearner):
                due = rows / whole
                earned = {
                    "due": due,
                    "rows": due * batch,
                    "got": float(mean[host.learner.signature]) / WITNESS,
                }
                self._weights.setdefault(host, Counter()).update(earned)

    def _check_built_on_newest(self, maker: Host) -> None:
        """Only a partition may fork the chain: a successor must not pass over a round that a member holds."""
        if not self._sound_network:
            return
        established = [host for host in self._world.running if now() - host.started_at > ESTABLISHED_S]
        parent = maker.position
        for holder in established if maker in established else []:
            if holder.origin == maker.origin and outranks(holder.position, parent):
                self._fail(
                    f"{maker.name} lost a round: it built on {parent}, though {holder.name} is further"
                )

    def _fail(self, reason: str) -> None:
        self._world.errors.append(Violation(reason))
