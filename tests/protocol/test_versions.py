"""A federation's later versions: what starts one, whom it waits for, and what its sums give away."""

import asyncio

import numpy as np
import pytest
from msgspec import structs

from fedp2p.privacy.disclosure import Claims, WholeSum
from fedp2p.protocol.records import Participant
from fedp2p.protocol.sums import source
from tests.harness.referee import Referee, Violation
from tests.harness.states import changed
from tests.harness.toy import ToyLearner
from tests.harness.world import World
from tests.simulated import accuracy, detail, federation, record_terms, simulated

MODES = pytest.mark.parametrize("mode", ["aggregate", "gossip"])


def rows(host, labels, count=40):
    return ToyLearner(labels, count, host.learner.seed, host.learner.call_s)


async def version(world, number):
    await world.until(lambda: world.settled and world.running[0].state.heritage.version == number)
    return world.running[0].state


def names(state):
    return sorted(member.name for member in state.attendance.members)


@MODES
@simulated
async def test_labels_are_added_merged_and_retired_with_no_restart(mode):
    world = federation("ab", "ab", "abc", mode=mode, epochs=2)
    await version(world, 1)
    host = world.hosts[2]
    for number, labels in enumerate(["abcd", "abd", "ab"], start=2):
        host.take_rows(rows(host, labels))
        assert (await version(world, number)).model.labels == tuple(labels)
    assert host.boots == 1 and accuracy(world) > 0.7


@simulated
async def test_a_version_owes_nothing_to_the_one_before():
    world = federation("ab", "ab", "ab", masking="off", tune="head", epochs=None)
    first = await version(world, 1)
    host, original = world.hosts[0], world.hosts[0].learner
    host.take_rows(rows(host, "ba", 400))
    assert not np.allclose((await version(world, 2)).model.head, first.model.head, atol=0.01)
    host.take_rows(original)
    np.testing.assert_array_equal((await version(world, 3)).model.values, first.model.values)


@MODES
@simulated
async def test_a_version_waits_for_the_members_of_the_last_until_a_user_does_without(mode):
    world = federation("ab", "ab", "abc", mode=mode, epochs=2, min_peers=3)
    await version(world, 1)
    first, _, leaver = world.hosts
    leaver.crash()
    world.add("ab").start()
    await asyncio.sleep(60)
    assert all("version 2 waits for h3" in detail(host) for host in world.running)
    assert (first.situation.phase, world.hosts[3].situation.phase) == ("done", "waiting")
    first.retrain(without=[leaver])
    state = await version(world, 2)
    assert (names(state), state.model.labels) == (["h1", "h2", "h4"], ("a", "b"))
    assert [member.name for member in state.heritage.former] == ["h3"]
    leaver.start()
    assert names(await version(world, 3)) == ["h1", "h2", "h3", "h4"]


@simulated
async def test_no_version_waits_for_a_removed_member():
    world = federation("ab", "ab", "ab", epochs=2)
    await version(world, 1)
    removed = world.hosts[2].node.me.id
    world.hosts[2].crash()
    for host in world.running:
        host.node.removed([removed])
    world.hosts[0].retrain()
    assert names(await version(world, 2)) == ["h1", "h2"]


@simulated
async def test_a_run_that_needs_a_removed_members_label_starts_again_without_it():
    world = federation("ab", "ab", "abc", epochs=4)
    await world.until(lambda: world.hosts[0].round >= 5)
    removed = world.hosts[2].node.me.id
    world.hosts[2].crash()
    for host in world.running:
        host.node.removed([removed])
    assert (await version(world, 1)).model.labels == ("a", "b")


@simulated
async def test_a_newcomer_of_an_absent_members_name_does_not_stand_in_for_it():
    world = federation("ab", "ab", "ab", epochs=2)
    await version(world, 1)
    host = world.hosts[2]
    host.crash()
    old_id, host.secret_key, host.edition = host.id, bytes(range(32)), 1
    host.start()
    await asyncio.sleep(30)
    assert "version 2 waits for h3" in detail(world.hosts[0])
    for one in world.hosts:
        one.node.removed([old_id])
    assert names(await version(world, 2)) == ["h1", "h2", "h3"]


@simulated
async def test_members_that_format_1_only_counted_are_waited_for_too():
    world = federation("ab", "ab", "ab", epochs=2)
    state = await version(world, 1)
    unnamed = tuple(
        Participant(f"{n:064}", f"unnamed-{n}", one.shard_id, 0)
        for n, one in enumerate(state.attendance.members)
    )
    for host in world.hosts:
        host.crash()
        host.checkpoint = changed(state, members=unnamed)
    world.hosts[0].edition = 1
    for host in world.hosts[:2]:
        host.start()
    await asyncio.sleep(30)
    assert "version 2 waits for unnamed-" in detail(world.hosts[0])
    world.hosts[2].start()
    assert names(await version(world, 2)) == ["h1", "h2", "h3"]


@MODES
@simulated
async def test_a_run_that_a_lost_label_has_paused_starts_again_on_request(mode):
    world = federation("ab", "ab", "abc", mode=mode, epochs=4)
    await world.until(lambda: world.hosts[0].round >= 5)
    world.hosts[2].crash()
    await world.until(lambda: "paused" in detail(world.hosts[0]))
    assert "waiting for h3, or `fedp2p retrain --without NAME`" in detail(world.hosts[0])
    world.hosts[0].retrain(without=[world.hosts[2]])
    assert (await version(world, 1)).model.labels == ("a", "b")


@MODES
@simulated
async def test_rows_that_change_in_mid_run_end_in_no_version(mode):
    world = federation("ab", "ab", "abc", mode=mode, epochs=4)
    host, finished = world.hosts[2], []
    world.hosts[0].replica._on_finished = finished.append
    await world.until(lambda: world.hosts[0].round >= 5)
    host.take_rows(rows(host, "ab"))
    host.retrain(erase=True)
    await version(world, 1)
    assert {(state.model.labels, state.heritage.erasures) for state in finished} == {(("a", "b"), 1)}


@simulated
async def test_a_request_outlasts_a_restart_and_is_answered_once():
    world = federation("ab", "ab", epochs=2)
    await version(world, 1)
    world.hosts[0].retrain(erase=True)
    for _ in range(2):
        world.hosts[0].crash()
        world.hosts[0].start()
        await asyncio.sleep(40)
    assert (await version(world, 2)).heritage.erasures == 1


@MODES
@simulated
async def test_a_new_plan_waits_for_every_member_and_goes_on_counting_versions(mode):
    world = federation("ab", "ab", "ab", mode=mode, epochs=2)
    first = await version(world, 1)
    await asyncio.sleep(3)
    for host in world.hosts:
        host.crash()
        host.plan, host.replanned = structs.replace(host.plan, epochs=4), True
        host.start()
        if host is not world.hosts[-1]:
            await asyncio.sleep(30)
            assert "to be here with the new plan" in detail(host) and host.situation.phase == "waiting"
    second = await version(world, 2)
    assert (second.origin, second.progress.steps) == (
        first.origin,
        2 * first.progress.steps,
    )


@MODES
@simulated
async def test_members_that_spell_a_label_differently_train_one_label(mode):
    world = federation(["a b", "c"], ["a_b", "c"], ["a_b", "c"], epochs=2, mode=mode)
    state = await version(world, 1)
    assert state.model.labels == ("a_b", "c") and state.scores.rows == pytest.approx(120, abs=3)
    assert all(host.learner.turns for host in world.hosts)


def watched(*holdings, **plan):
    world = World(federation(**plan).plan)
    Referee(world, sound_network=False)
    for labels in holdings:
        world.add(labels, 200).start()
    return world


async def late_member_brings_three_labels():
    world = watched("abc", "abc", "abc", epochs=2, wide=64)
    await version(world, 1)
    terms = record_terms(world)
    world.add("cdef", 200).start()
    return world, await version(world, 2), [said for _, said, _ in terms if said.stage in ("solve", "refit")]


@simulated
async def test_a_late_member_is_learnt_as_well_as_a_founder_and_no_difference_of_sums_isolates_it():
    together = watched("abc", "abc", "abc", "cdef", epochs=2, wide=64)
    await version(together, 1)
    world, state, head_sums = await late_member_brings_three_labels()
    assert accuracy(world) > accuracy(together) - 0.01
    assert state.notes.partial and all(seat.held_back for seat in head_sums[-1].roster)
    assert (
        state.model.feature_seed
        and state.model.random_features == together.hosts[0].state.model.random_features > 0
    )
    assert all(host.journal.disclosure.masked for host in world.hosts)


@simulated
async def test_the_referee_does_find_the_late_member_once_nothing_is_held_back(monkeypatch):
    monkeypatch.setattr(source.TermSource, "claim", lambda *_: None)
    with pytest.raises(Violation, match="h4 claims to be masked, though two sums or more of its statistics"):
        await late_member_brings_three_labels()


@pytest.mark.parametrize(("added", "whole"), [((20, 20, 20), True), ((60, 0, 0), False), ((5, 5, 5), False)])
@simulated
async def test_the_head_has_every_row_only_if_enough_rows_of_enough_members_have_changed(added, whole):
    world = watched("ab", "ab", "ab", tune="head", epochs=None)
    await version(world, 1)
    for host, more in zip(world.hosts, added, strict=True):
        host.take_rows(rows(host, "ab", 200 + more))
    assert (await version(world, 2)).notes.partial != whole


def test_a_whole_sum_must_differ_enough_from_every_earlier_one_and_a_new_id_is_no_change():
    def allowed(claims, **counts):
        return claims.after(["solve"], WholeSum(str(counts), counts), new_features=True)

    claims, _ = allowed(Claims(), a=100, b=100, c=100)
    claims, grown = allowed(claims, a=120, b=120, c=120)
    assert grown and allowed(claims, a=100, b=100, c=100)[1]
    assert not allowed(claims, a=100, b=100, c=99)[1]
    assert not allowed(claims, a=100, x=100, y=100, z=50)[1]
    assert not allowed(Claims(rosters={"solve": ""}), a=500, b=500, c=500)[1]


def test_a_whole_head_sum_is_not_given_again_if_the_same_files_are_split_otherwise():
    first = WholeSum("the same tags", {"a": 100, "b": 100, "c": 100})
    claims, _ = Claims().after(["solve"], first, new_features=False)
    assert claims.after(["solve"], first, new_features=False)[1]
    assert not claims.after(["solve"], WholeSum(first.roster, first.rows | {"c": 99}), new_features=True)[1]


@simulated
async def test_epsilon_is_a_total_that_only_a_members_own_user_can_raise():
    world = federation("ab", "ab", "ab", epsilon=4.0, epochs=10)
    assert (await version(world, 1)).attendance.epsilon == 4
    spent = [host.node.epsilon_spent for host in world.hosts]
    world.hosts[0].retrain()
    await asyncio.sleep(30)
    assert "waits for h1, h2, h3, whose privacy budget is spent" in detail(world.hosts[0])
    for host in world.hosts:
        assert [host.node.epsilon_spent for host in world.hosts] == spent
        host.crash()
        host.plan = structs.replace(host.plan, epsilon=8.0)
        host.start()
        await asyncio.sleep(30)
    state = await version(world, 2)
    assert (state.attendance.epsilon, state.progress.step) == (8, 10)
    assert all(7 < host.node.epsilon_spent <= 8 for host in world.hosts)
