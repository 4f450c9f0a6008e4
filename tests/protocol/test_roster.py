from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedp2p.config.plan import Plan
from fedp2p.privacy.cover import covers
from fedp2p.protocol.records import Member, Offer, Position
from fedp2p.protocol.state.state import Progress
from fedp2p.protocol.state.transitions import Rules
from fedp2p.protocol.sums.roster import draw, is_covered, of_a_step, share_out, sync_turns
from fedp2p.protocol.timing import usual_seconds
from fedp2p.strategies.sync import Sync
from fedp2p.tasks.labels.task import OneLabel


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 50_000), min_size=1, max_size=120), st.integers(0, 5000))
def test_turns_always_add_up_to_the_round(rows, step):
    turns = share_out(64, rows, step)
    assert sum(turns) == 64
    assert np.abs(np.array(turns) - 64 * np.array(rows) / sum(rows)).max() < 1


def test_every_row_weighs_the_same_over_time():
    rows = [300, 2000, 40_000]
    turns = np.array([share_out(64, rows, step) for step in range(200)])
    np.testing.assert_allclose(turns.mean(axis=0), 64 * np.array(rows) / sum(rows), atol=0.02)
    assert turns[:, 0].min() == 0


def step_rosters(rows, steps, **plan):
    members = [
        Member(
            id=f"{number:064}",
            name="",
            boot=0,
            incarnation=0,
            has_data=True,
            offer=Offer(str(number), count, ("abc"[number % 3],)),
        )
        for number, count in enumerate(rows)
    ]
    rules = Rules.of(OneLabel(Plan(**plan)), Sync)
    return [of_a_step(rules, Progress(position=Position(), step=step), members) for step in range(steps)]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([1, 3, 8, 20, 50, 5000]), min_size=3, max_size=12), st.sampled_from([1, 0.3]))
def test_every_step_has_cover_if_the_members_hold_enough_rows(rows, fraction):
    for roster in step_rosters(rows, 12, fraction=fraction):
        assert is_covered(roster) == covers(rows)
        assert all(bool(seat.turn) == bool(seat.weight) for seat in roster)


def test_small_members_give_more_rows_at_their_own_weight():
    for roster in step_rosters([5000, 50, 50], 20):
        assert [(seat.turn, seat.weight) for seat in roster] == [(8, 50), (8, 50), (125, 5000)]


def test_the_mix_of_labels_varies_as_in_pooled_batches_while_like_members_share_evenly():
    members = [SimpleNamespace(id=number, rows=200, schema=(label,)) for number, label in enumerate("aaab")]
    turns = np.array([sync_turns(64, members, 0, step) for step in range(500)])
    assert (turns.sum(axis=1) == 64).all() and np.ptp(turns[:, :3], axis=1).max() == 1
    assert turns[:, 3].mean() == pytest.approx(16, abs=0.5)
    assert turns[:, 3].var() == pytest.approx(64 * 0.25 * 0.75, rel=0.2)


def test_every_member_is_drawn_once_before_any_deck_is_reshuffled():
    for deal in range(5):
        hands = [draw(range(10), 3, 0, 4 * deal + hand) for hand in range(4)]
        assert all(len(set(hand)) == 3 for hand in hands)
        assert set().union(*hands) == set(range(10))
    assert draw(range(10), 3, 0, 0) != draw(range(10), 3, 0, 4)


def test_a_member_with_most_of_the_rows_sets_the_usual_pace():
    assert usual_seconds([(0.1, 1), (0.1, 3), (5.0, 60)]) == 5.0
    assert usual_seconds([(0.1, 20), (0.2, 20), (5.0, 20)]) == 0.2
