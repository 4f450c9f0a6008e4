"""When runs start, and what late rows and labels lead to. Both modes behave alike."""

import asyncio
from itertools import pairwise

import pytest

from fedp2p.protocol.concurrency import now
from tests.simulated import accuracy, detail, federation, learnt, simulated

pytestmark = pytest.mark.parametrize("mode", ["aggregate", "gossip"])


@simulated
async def test_a_run_waits_for_a_member_that_is_preparing_and_names_it(mode):
    world = federation("ab", "ab", mode=mode)
    slow = world.add()
    slow.prepare_s = 60
    slow.start()
    await asyncio.sleep(50)
    assert world.hosts[0].state is None and "waiting for h3" in detail(world.hosts[0])
    await world.until(lambda: world.settled)
    assert slow.state.position.run == 1


@simulated
async def test_nobody_waits_for_a_late_joiner_which_takes_part_once_ready(mode):
    world = federation("ab", "ab", "ab", epochs=40, mode=mode)
    first, late = world.hosts[0], world.add()
    await world.until(lambda: first.round >= 5)
    late.prepare_s = 10
    late.start(join=[first])
    times = {}
    await world.until(lambda: times.setdefault(first.round, now()) and first.round >= 150, poll_s=0.1)
    assert max(later - earlier for earlier, later in pairwise(times.values())) < 2
    await world.until(lambda: world.settled)
    assert len(late.learner.turns) > 100 and late.state.position.run == 1


@pytest.mark.parametrize("labels", ["ab", "c"])
@simulated
async def test_rows_that_come_after_the_end_lead_to_a_new_version(mode, labels):
    world = federation("ab", "ab", mode=mode)
    await world.until(lambda: world.settled)
    first = world.hosts[0]
    late = world.add(labels)
    late.start()
    phases = []
    await world.until(lambda: phases.append(late.situation.phase) or first.state.position.run == 2)
    assert "done" not in phases and first.state.heritage.version == 2
    await world.until(lambda: world.settled)
    assert first.state.position.run == 2 and set(first.state.model.labels) == {"a", "b", *labels}
    assert learnt(world)


@simulated
async def test_a_new_label_in_mid_run_waits_for_the_next_run(mode):
    world = federation("ab", "ab", "ab", epochs=20, mode=mode)
    await world.until(lambda: world.hosts[0].round >= 5)
    late = world.add("bc")
    late.start()
    await world.until(lambda: "join the next version" in detail(late))
    await world.until(lambda: world.settled)
    assert late.state.model.labels == ("a", "b", "c")


@simulated
async def test_a_peer_with_no_data_catches_up_from_any_distance_and_starts_no_run(mode):
    world = federation("ab", "ab", "", epochs=30, mode=mode)
    follower = world.hosts[2]
    await world.until(lambda: follower.round >= 1)
    follower.crash()
    await world.until(lambda: world.settled)
    follower.start()
    await world.until(lambda: world.settled, 15)
    assert follower.state.served and follower.state.position.run == 1


@simulated
async def test_a_restart_after_the_end_starts_no_run(mode):
    world = federation("ab", "ab", mode=mode)
    await world.until(lambda: world.settled)
    await asyncio.sleep(3)
    final = world.hosts[0].state.model_hash
    world.hosts[0].crash()
    world.hosts[0].start()
    await asyncio.sleep(30)
    assert world.settled and world.hosts[0].state.model_hash == final


@pytest.mark.parametrize(
    ("holdings", "plan", "words"),
    [
        (["a", "a"], {}, "the one label a"),
        (["ab", "ab"], {"labels": ("a", "b", "c")}, "with the label c"),
    ],
)
@simulated
async def test_labels_that_make_no_task_are_waited_on_and_named(mode, holdings, plan, words):
    world = federation(*holdings, mode=mode, **plan)
    await asyncio.sleep(20)
    assert all(host.state is None and words in detail(host) for host in world.hosts)


@pytest.mark.parametrize(
    ("holdings", "plan"), [(["ab", "cd"], {"labels": tuple("abcd")}), (["ab", "cd", "bc"], {})]
)
@simulated
async def test_the_labels_flag_or_a_third_member_shows_two_sets_to_be_one_vocabulary(mode, holdings, plan):
    world = federation(*holdings, mode=mode, **plan)
    await world.until(lambda: world.settled)
    assert world.hosts[0].state.model.labels == tuple("abcd")


@simulated
async def test_a_model_that_training_makes_clearly_worse_is_not_served(mode):
    world = federation("ab", "ab", "ab", mode=mode, rate=1.0)
    for host in world.hosts:
        host.learner.gain = -1
    await world.until(lambda: world.settled)
    state = world.hosts[0].state
    assert state.scoring.latest.accuracy < 0.6 < 0.7 < state.scores.accuracy
    assert accuracy(world) == pytest.approx(state.scores.accuracy, abs=0.03)


@simulated
async def test_the_solved_head_is_scored_and_served_while_only_an_aggregator_learns_a_new_one(mode):
    world = federation("a", "b", "ab", mode=mode, rate=0.3, epochs=25)
    first, heads = world.hosts[0], []
    gradient = first.learner.gradient
    first.learner.gradient = lambda model, turn: (heads.append(model.head), gradient(model, turn))[1]
    await world.until(lambda: first.state and first.state.progress.step >= 8)

    served = first.state.served
    assert not heads[0].any()
    assert heads[-1].any()
    counts = sum(host.learner.tally(served) for host in world.hosts)[:-1].reshape(2, 2)
    assert not served.body.any() and served.head.any()
    assert first.state.scoring.served.accuracy == pytest.approx(counts.trace() / 120, abs=0.02)
    assert first.state.scoring.served.accuracy > 0.65

    await world.until(lambda: world.settled)
    assert first.state.model.body.any() and accuracy(world) > 0.65
