"""A quick set of fault seeds, and proof that the simulator's checks can fail."""

import gc
import weakref
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from fedp2p.privacy import masks
from fedp2p.privacy.cover import topped_up
from fedp2p.protocol import readiness, replica
from fedp2p.protocol.membership import identity, table
from fedp2p.protocol.readiness import elect
from fedp2p.protocol.rounds import aggregator, contributor, groups
from fedp2p.protocol.state import requests, serving, transitions
from fedp2p.protocol.sums import givers, roster, source
from fedp2p.tasks.classifier import scatter
from tests.harness import mishaps, storm
from tests.harness.eavesdropper import Eavesdropper, _isolated
from tests.harness.referee import Referee, Violation
from tests.harness.states import changed
from tests.harness.storm import simulate
from tests.simulated import federation, simulated

# Cheap ones, that fire every kind of fault between them. `benchmarks.storms` runs thousands.
QUICK_SEEDS = (1, 2, 6, 7, 9, 10, 13, 14, 15, 16, 17, 18, 19, 20, 21, 23, 25, 27, 28, 29)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
def test_quick_seeds_pass_and_fire_every_kind_of_fault(mode):
    faults = sum((simulate(seed, mode).faults for seed in QUICK_SEEDS), Counter())
    assert set(faults) >= {
        *storm.NETWORK_FAULTS,
        *storm.PEER_FAULTS,
        *storm.KINDS,
        *mishaps.MISHAPS,
        *mishaps.RARITIES,
        "loss",
        "duplicate",
        "cut",
    }


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
def test_a_seed_replays_exactly(mode):
    assert simulate(29, mode) == simulate(29, mode) != simulate(7, mode)


def test_a_model_that_a_newcomers_rows_rightly_favour_is_no_violation():
    assert simulate(4584, "aggregate").faults["crash"]


def keep_the_terms_of_a_failed_attempt(monkeypatch):
    leftovers, start = {}, aggregator.Summation.__init__

    def reuse(self, replica, *arguments):
        start(self, replica, *arguments)
        if self.announcement.stage == "step":
            self.totals = leftovers.setdefault(
                (replica, self.announcement.parent, self.totals.dtype), self.totals
            )

    monkeypatch.setattr(aggregator.Summation, "__init__", reuse)
    monkeypatch.setattr(aggregator, "is_sound", lambda *_: True)  # or the checksum would show it first


def aggregate_without_catching_up(monkeypatch):
    follow = replica.Replica.ahead

    def blind_once_elected(self):
        return None if elect(self.state, self._membership.live) == self._membership.me.id else follow(self)

    monkeypatch.setattr(replica.Replica, "ahead", blind_once_elected)


def give_every_row_the_same_weight(monkeypatch):
    monkeypatch.setattr(scatter, "WEIGHT_SPREAD", 0.0)


def give_a_tally_to_any_roster(monkeypatch):
    monkeypatch.setattr(source.TermSource, "claim", lambda *_: None)


def let_a_pair_read_any_sum(monkeypatch):
    monkeypatch.setattr(
        roster, "topped_up", lambda turns, held, masked: topped_up(turns, held) if masked else turns
    )
    monkeypatch.setattr(contributor.Contributor, "_too_open", lambda *_: "")


def go_on_unmasked_beside_a_third_member(monkeypatch):
    for module in (readiness, contributor):
        monkeypatch.setattr(module, "could_mask", lambda *_: [])


def adopt_a_foreign_model(monkeypatch):
    for module in (replica, identity):
        monkeypatch.setattr(module, "are_strangers", lambda *_: False)
    monkeypatch.setattr(table.Membership, "_belongs", lambda *_: True)


def leave_the_masks_off(monkeypatch):
    monkeypatch.setattr(masks.Masker, "mask", lambda *_: None)


def count_empty_turns_as_cover(monkeypatch):
    monkeypatch.setattr(roster, "covers", lambda rows: len(rows) >= 3)
    monkeypatch.setattr(roster, "topped_up", lambda turns, *_: turns)
    monkeypatch.setattr(contributor.Contributor, "_too_open", lambda *_: "")


def drop_the_guard_when_scorers_change(monkeypatch):
    judged = serving.judged

    def forgetful(state, scores):
        if state.scoring.scorers != serving.scorers(scores.participants, scores.partial):
            state, scores = changed(state, served=None), replace(scores, served=None)
        return judged(state, scores)

    monkeypatch.setattr(transitions, "judged", forgetful)


def credit_a_member_whose_rows_have_no_weight(monkeypatch):
    seats = roster.of_a_step

    def without_the_largest(*arguments):
        *rest, largest = seats(*arguments)
        return (*rest, structs.replace(largest, weight=0) if any(seat.weight for seat in rest) else largest)

    monkeypatch.setattr(roster, "of_a_step", without_the_largest)


def adopt_any_state_that_differs_in_length(monkeypatch):
    monkeypatch.setattr(
        replica, "outranks", lambda theirs, ours: theirs.height != ours.height and theirs.run > 0
    )


def remember_only_each_members_last_request(monkeypatch):
    after = requests.RequestLog.after

    def forgetful(self, run, made, present):
        return after(structs.replace(self, answered={}) if made else self, run, made, present)

    monkeypatch.setattr(requests.RequestLog, "after", forgetful)


def let_a_minority_go_on(monkeypatch):
    monkeypatch.setattr(readiness, "minority", lambda *_: None)


def give_the_rows_of_a_shrunken_file(monkeypatch):
    monkeypatch.setattr(source.TermSource, "withhold", lambda *_: None)


def trust_a_restored_ledger(monkeypatch):
    monkeypatch.setattr(source.TermSource, "squared_ledger", lambda *_: False)


def start_a_version_from_the_last_one(monkeypatch):
    started = transitions.Rules.started

    def warm(self, parent, *arguments):
        state = started(self, parent, *arguments)
        body = (parent or state).model.body
        return replace(state, model=state.model.with_values(np.concatenate([body, state.model.head.ravel()])))

    monkeypatch.setattr(transitions.Rules, "started", warm)


def share_every_label(monkeypatch):
    monkeypatch.setattr(
        givers, "_shareable", lambda members: {name for one in members for name in one.schema}
    )


def count_no_second_holder(monkeypatch):
    shareable = givers._shareable
    monkeypatch.setattr(
        givers, "_shareable", lambda members: set().union(*(shareable([one]) for one in members))
    )


def use_a_prepared_term_again(monkeypatch):
    monkeypatch.setattr(contributor.Contributor, "_take_preparation", lambda self: self._preparation)


def give_cover_to_the_step_but_not_its_groups(monkeypatch):
    monkeypatch.setattr(groups, "_topped_up", lambda group: group)
    monkeypatch.setattr(contributor.Contributor, "_too_open", lambda *_: "")


def mask_the_heads_sum_by_groups(monkeypatch):
    def by_group(self, groups):
        members = {one for group in groups for one in group}
        roster = tuple(seat for seat in self.announcement.roster if seat.id in members)
        return structs.replace(self.announcement, roster=roster)

    monkeypatch.setattr(aggregator.Summation, "_announcement_for", by_group)


@pytest.mark.parametrize(
    ("plant", "mode", "first_seed", "finding"),
    [
        (keep_the_terms_of_a_failed_attempt, "aggregate", 48, "counted twice"),
        (aggregate_without_catching_up, "aggregate", 13, "lost a round|did not end"),
        (give_every_row_the_same_weight, "aggregate", 4, "two sums or more of its stat"),
        (give_a_tally_to_any_roster, "aggregate", 5, "two sums or more of its score"),
        (let_a_pair_read_any_sum, "aggregate", 1, "could read a step of only"),
        (go_on_unmasked_beside_a_third_member, "gossip", 12, "unmasked term among"),
        (adopt_a_foreign_model, "aggregate", 17, "another federation's model"),
        (adopt_a_foreign_model, "gossip", 20, "another federation's model"),
        (leave_the_masks_off, "aggregate", 2, "had no mask"),
        (count_empty_turns_as_cover, "aggregate", 2, "too little cover"),
        (credit_a_member_whose_rows_have_no_weight, "aggregate", 2, "had no weight"),
        (adopt_any_state_that_differs_in_length, "aggregate", 0, "lost a round"),
        (remember_only_each_members_last_request, "aggregate", 19, "no user had asked to erase"),
        (let_a_minority_go_on, "aggregate", 18, "no more than half of its rows"),
        (let_a_minority_go_on, "gossip", 18, "no more than half of its rows"),
        (give_the_rows_of_a_shrunken_file, "aggregate", 13, "shrunken file"),
        (trust_a_restored_ledger, "aggregate", 29, "has spent"),
        (start_a_version_from_the_last_one, "aggregate", 78, "trace of erased rows"),
        (share_every_label, "aggregate", 1, "one member alone holds"),
        (count_no_second_holder, "aggregate", 1, "lacks the labels"),
    ],
)
def test_a_planted_bug_is_caught(monkeypatch, plant, mode, first_seed, finding):
    plant(monkeypatch)
    with pytest.raises(Violation, match=finding):
        for seed in range(first_seed, first_seed + 200):  # the first is known to meet it, which saves time
            simulate(seed, mode)


@simulated
async def test_a_planted_rule_that_drops_the_guard_when_scorers_change_is_caught(monkeypatch):
    """Few seeds lose a member just as harmful updates have done their worst, so this storm is written out."""
    drop_the_guard_when_scorers_change(monkeypatch)
    world = federation(rate=1.0, epochs=20)
    Referee(world, sound_network=False)
    for _ in range(4):
        (host := world.add("ac")).learner.head_gain, host.learner.sharpening = -3.0, 0.0
        host.start()
    await world.until(lambda: host.round >= 12)
    host.crash()
    with pytest.raises(Violation, match="replaced a served model"):
        await world.until(lambda: world.settled)


@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (use_a_prepared_term_again, "entered two sums"),
        (give_cover_to_the_step_but_not_its_groups, "too little cover"),
        (mask_the_heads_sum_by_groups, "give its rows away|random features"),
    ],
)
@simulated
async def test_a_planted_bug_in_groups_is_caught(monkeypatch, plant, finding):
    plant(monkeypatch)
    world = federation(mode="gossip", batch_size=16, wide=128)
    Referee(world, sound_network=True)
    for call_s in [1.5] + [0.3] * 7:
        world.add(call_s=call_s).start()
    with pytest.raises(Violation, match=finding):
        await world.until(lambda: world.settled)


def test_the_eavesdropper_combines_more_than_two_sums():
    def sums(*rosters):
        return [{host: {(0, 0): 1.0} for host in roster} for roster in rosters]

    assert not _isolated(sums("abcdef", "abc"))
    assert _isolated(sums("abcdefg", "abc", "def")) == ["g"]
    assert _isolated(sums("abcde", "abc")) == ["d", "e"]  # each to the other


@simulated
async def test_the_eavesdropper_keeps_the_uses_that_it_has_seen_so_that_no_later_one_passes_for_them():
    world = federation("ab", "ab", "ab", mode="gossip")
    Eavesdropper(world, pytest.fail)
    learner = world.hosts[0].learner
    await world.until(lambda: world.settled)
    seen = weakref.ref(learner.uses[0])
    learner.uses.clear()
    gc.collect()
    assert seen() is not None
