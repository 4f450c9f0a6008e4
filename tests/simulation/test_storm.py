"""A quick set of fault seeds, and proof that the simulator's checks can fail."""

from collections import Counter
from dataclasses import replace

import pytest
from msgspec import structs

from fedp2p.protocol import replica
from fedp2p.protocol.aggregate import aggregator, summation
from fedp2p.protocol.gossip.exchange import Exchanger
from fedp2p.protocol.membership import handshake, table
from fedp2p.protocol.state import serving, transitions
from fedp2p.protocol.sums import kinds, roster, source
from fedp2p.simulation import storm
from fedp2p.simulation.referee import Violation
from fedp2p.simulation.storm import simulate

QUICK_SEEDS = range(30)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
def test_quick_seeds_pass_and_fire_every_kind_of_fault(mode):
    faults = sum((simulate(seed, mode).faults for seed in QUICK_SEEDS), Counter())
    assert set(faults) >= {
        *storm.NETWORK_FAULTS,
        *storm.PEER_FAULTS,
        storm.FOREIGN,
        storm.BAD_UPDATES,
        "loss",
        "duplicate",
        "cut",
    }


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
def test_a_seed_replays_exactly(mode):
    assert simulate(3, mode) == simulate(3, mode) != simulate(4, mode)


def keep_the_terms_of_a_failed_attempt(monkeypatch):
    leftovers, start = {}, summation.Summation.__init__

    def reuse(self, membership, *arguments):
        start(self, membership, *arguments)
        if self.announcement.task == "step":
            self.totals = leftovers.setdefault(
                (membership, self.announcement.parent, self.totals.dtype), self.totals
            )

    monkeypatch.setattr(summation.Summation, "__init__", reuse)


def adopt_the_longest_chain_only(monkeypatch):
    monkeypatch.setattr(replica, "outranks", lambda theirs, ours: theirs.height > ours.height)


def take_office_without_catching_up(monkeypatch):
    follow = replica.Replica.ahead

    def blind_in_office(self):
        return (
            None
            if aggregator.elect(self.state, self._membership.live) == self._membership.me.id
            else follow(self)
        )

    monkeypatch.setattr(replica.Replica, "ahead", blind_in_office)


def send_head_statistics_again(monkeypatch):
    monkeypatch.setattr(source.TermSource, "claim", lambda *_: None)
    monkeypatch.setattr(kinds.HeadStatistics, "seats", lambda _, members, *__: roster.of_all_rows(members))


def adopt_a_foreign_model(monkeypatch):
    for module in (replica, handshake):
        monkeypatch.setattr(module, "are_strangers", lambda *_: False)
    monkeypatch.setattr(table.Membership, "_belongs", lambda *_: True)


def count_empty_turns_as_cover(monkeypatch):
    monkeypatch.setattr(roster, "covers", lambda rows: len(rows) >= 3)
    monkeypatch.setattr(roster, "topped_up", lambda turns, _: turns)


def drop_the_guard_when_scorers_change(monkeypatch):
    judged = serving.judged

    def forgetful(state, scores):
        if state.progress.scorers != serving.scorers(scores.turnout, scores.partial):
            state, scores = state.with_progress(served_metrics=None), replace(scores, served=None)
        return judged(state, scores)

    monkeypatch.setattr(transitions, "judged", forgetful)


def credit_a_member_whose_rows_have_no_weight(monkeypatch):
    seats = roster.of_a_step

    def without_the_largest(*arguments):
        *rest, largest = seats(*arguments)
        return (*rest, structs.replace(largest, weight=0) if any(seat.weight for seat in rest) else largest)

    monkeypatch.setattr(roster, "of_a_step", without_the_largest)


def apply_a_repeated_exchange_again(monkeypatch):
    monkeypatch.setattr(Exchanger, "answer", lambda self, sender, swap: self._meet(sender, swap))


@pytest.mark.parametrize(
    ("plant", "mode", "finding"),
    [
        (keep_the_terms_of_a_failed_attempt, "aggregate", "counted twice"),
        (adopt_the_longest_chain_only, "aggregate", "lost a round|did not end"),
        (take_office_without_catching_up, "aggregate", "lost a round|did not end"),
        (send_head_statistics_again, "aggregate", "two sums"),
        (adopt_a_foreign_model, "aggregate", "another federation's model"),
        (adopt_a_foreign_model, "gossip", "another federation's model"),
        (count_empty_turns_as_cover, "aggregate", "too little cover"),
        (drop_the_guard_when_scorers_change, "aggregate", "replaced a served model"),
        (credit_a_member_whose_rows_have_no_weight, "aggregate", "had no weight"),
        (apply_a_repeated_exchange_again, "gossip", "counted twice"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, mode, finding):
    plant(monkeypatch)
    with pytest.raises(Violation, match=finding):
        for seed in range(200):
            simulate(seed, mode)
