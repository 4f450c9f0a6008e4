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
from fedp2p.simulation.referee import Referee, Violation
from fedp2p.simulation.storm import simulate
from tests.simulated import federation, simulated

QUICK_SEEDS = range(30)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
def test_quick_seeds_pass_and_fire_every_kind_of_fault(mode):
    faults = sum((simulate(seed, mode).faults for seed in QUICK_SEEDS), Counter())
    assert set(faults) >= {
        *storm.NETWORK_FAULTS,
        *storm.PEER_FAULTS,
        storm.FOREIGN,
        storm.BAD_UPDATES,
        storm.RETRAIN,
        "loss",
        "duplicate",
        "cut",
    }


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
def test_a_seed_replays_exactly(mode):
    assert simulate(3, mode) == simulate(3, mode) != simulate(4, mode)


def test_a_model_that_a_newcomers_rows_rightly_favour_is_no_violation():
    assert simulate(4584, "aggregate").faults["crash"]


def keep_the_terms_of_a_failed_attempt(monkeypatch):
    leftovers, start = {}, summation.Summation.__init__

    def reuse(self, membership, *arguments):
        start(self, membership, *arguments)
        if self.announcement.task == "step":
            self.totals = leftovers.setdefault(
                (membership, self.announcement.parent, self.totals.dtype), self.totals
            )

    monkeypatch.setattr(summation.Summation, "__init__", reuse)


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
    ("plant", "mode", "first_seed", "finding"),
    [
        (keep_the_terms_of_a_failed_attempt, "aggregate", 6, "counted twice"),
        (take_office_without_catching_up, "aggregate", 5, "lost a round|did not end"),
        (send_head_statistics_again, "aggregate", 0, "two sums"),
        (adopt_a_foreign_model, "aggregate", 17, "another federation's model"),
        (adopt_a_foreign_model, "gossip", 17, "another federation's model"),
        (count_empty_turns_as_cover, "aggregate", 0, "too little cover"),
        (drop_the_guard_when_scorers_change, "aggregate", 109, "replaced a served model"),
        (credit_a_member_whose_rows_have_no_weight, "aggregate", 0, "had no weight"),
        (apply_a_repeated_exchange_again, "gossip", 0, "counted twice"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, mode, first_seed, finding):
    plant(monkeypatch)
    with pytest.raises(Violation, match=finding):
        for seed in range(first_seed, first_seed + 200):  # the first is known to meet it, which saves time
            simulate(seed, mode)


@simulated
async def test_a_planted_rule_that_adopts_the_longest_chain_is_caught(monkeypatch):
    """Few seeds have a small side that runs ahead, so this storm is written out."""
    monkeypatch.setattr(replica, "outranks", lambda theirs, ours: theirs.height > ours.height)
    world = federation(epochs=40)
    Referee(world, sound_network=False)
    for call_s in (0.2, 0.2, 0.3, 0.3, 0.3):
        world.add(call_s=call_s).start()
    await world.until(lambda: world.hosts[0].round >= 5)
    world.separate(world.hosts[:2])
    await world.until(lambda: min(host.round for host in world.hosts) >= 40)
    world.network.cuts.clear()
    with pytest.raises(Violation, match="lost a round"):
        await world.until(lambda: world.settled)
