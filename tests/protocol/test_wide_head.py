"""The wide head's sums, and runs that end with their solved head."""

import asyncio
import math

import numpy as np
import pytest

from fedp2p.config.plan import Plan
from fedp2p.protocol.messages import Contribute
from fedp2p.protocol.state import snapshot
from fedp2p.tasks.labels.task import OneLabel
from tests.harness.referee import Referee, Violation
from tests.harness.world import World
from tests.simulated import (
    accuracy,
    aggregator_of,
    detail,
    federation,
    learnt,
    others,
    record_terms,
    simulated,
    warnings,
)


def wide_federation(*sizes, **plan):
    world = World(Plan(**{"wide": 128, "epochs": 2, "rate": 0.05, **plan}), min_peers=len(sizes))
    Referee(world, sound_network=True)
    for rows in sizes:
        world.add("abc", rows).start()
    return world


def widths(host):
    return [use.wide for use in host.learner.uses if use.subject == "statistics"]


def when_announced(world, task, strike):
    struck = []

    def tap(address, request, reply):
        if (
            isinstance(request.message, Contribute)
            and request.message.announcement.stage == task
            and not struck
        ):
            struck.append(strike())

    world.network.taps.append(tap)
    return struck


def crash_a_member(world):
    victim = others(world, aggregator_of(world))[-1]
    victim.crash()
    return victim


@simulated
async def test_a_wide_head_is_served_first_and_solved_again_for_the_tuned_body():
    world = wide_federation(300, 300, 300)
    host = world.hosts[0]
    await world.until(lambda: host.state and host.state.served)
    first = host.state.served
    assert first.random_features == 128 and not first.body.any()
    await world.until(lambda: world.settled)
    last = host.state.served
    assert widths(host) == [128, 128] and learnt(world) and warnings(host) == ""
    assert last.body.any() and last.random_features and (last.feature_scaling != first.feature_scaling).any()


@pytest.mark.parametrize(
    ("rows", "plan", "epochs", "solves"),
    [
        (2_200, {}, 2, 1),
        (2_200, {"epochs": 3}, 3, 1),
        (2_200, {"recipe": "long"}, 3, 2),
        (2_200, {"wide": 0}, 3, 1),
        (1_200, {}, 3, 2),
    ],
    ids=str,
)
@simulated
async def test_many_rows_under_a_wide_head_take_two_epochs_and_one_solve(rows, plan, epochs, solves):
    world = wide_federation(*[rows] * 3, **{"epochs": None, "batch_size": 400, **plan})
    await world.until(lambda: world.settled)
    await asyncio.sleep(30)
    host = world.hosts[0]
    state, rows = host.state, sum(one.rows for one in host.state.attendance.members)
    assert state.progress.step == state.progress.steps == math.ceil(epochs * rows / 400)
    assert (len(widths(host)), state.position.run, warnings(host)) == (solves, 1, "")
    assert min(state.attendance.credit.values()) == pytest.approx(1) and learnt(world)


@pytest.mark.parametrize("stage", ["score", "step"])
@simulated
async def test_a_run_keeps_its_recipe_when_a_founder_is_away_and_another_has_fewer_rows(stage):
    world = wide_federation(1_600, 1_600, 1_600, 300, epochs=None)
    host, _, shrinking, absent = world.hosts
    await world.until(lambda: world.settled)

    def strike():  # no new run can start without the absent one, so this one goes on
        absent.crash()
        shrinking.take_rows(shrinking.learner.with_rows(range(1_300)))

    struck, seen = when_announced(world, stage, strike), record_terms(world)
    host.retrain()
    await world.until(lambda: struck and host.state.done and host.state.position.run == 2)
    state, attendance = host.state, host.state.attendance
    assert sum(one.rows for one in attendance.members) == 4_800 and shrinking.shard_id in attendance.turns
    assert (state.progress.steps, len(state.scoring.history)) == (100, 3)
    assert {sum(seat.weight for seat in said.roster) for _, said, _ in seen if said.stage == "step"} == {128}
    assert attendance.credit[host.shard_id] == pytest.approx(1)


@pytest.mark.parametrize(
    ("plan", "members", "bits"),
    [
        ({}, 3, 8),
        ({"bits": 16}, 3, 16),  # as every earlier release saved it
        ({"wide": 0}, 3, 16),
        ({"robust": "clip"}, 3, 16),
        ({}, 9, 16),
    ],
    ids=str,
)
@simulated
async def test_steps_under_a_wide_head_take_eight_bits_unless_there_is_a_reason(plan, members, bits):
    world = wide_federation(*[900 // members] * members, **plan)
    seen = record_terms(world)
    await world.until(lambda: world.hosts[0].round > 8)
    smallest = min(len(data) for _, said, data in seen if said.stage == "step")
    assert 8 * smallest == bits * world.hosts[0].state.model.values.size


@simulated
async def test_a_snapshot_keeps_the_wide_weights_of_both_models():
    world = wide_federation(300, 300, 300)
    await world.until(lambda: world.hosts[0].round > 2)
    state = world.hosts[0].state
    copy = snapshot.decode(np.concatenate(snapshot.encode(state)), OneLabel(Plan()))
    assert state.model.random_features and (state.model.wide != state.served.wide).any()
    assert (copy.model.hash, copy.served.hash) == (state.model.hash, state.served.hash)


@pytest.mark.parametrize(("sizes", "wide"), [((5_000, 20, 20), 0), ((5_000, 80, 80), 64), ((300,), 128)])
@simulated
async def test_the_rows_that_hide_a_member_limit_the_random_features(sizes, wide):
    world = wide_federation(*sizes)
    await world.until(lambda: world.hosts[0].round)
    assert widths(world.hosts[0]) == [wide]


@simulated
async def test_the_referee_sees_random_features_that_too_few_rows_hide(monkeypatch):
    monkeypatch.setattr("fedp2p.tasks.classifier.task.spare_features", lambda *_: 128)
    world = wide_federation(500, 20, 20)
    with pytest.raises(Violation, match="random features"):
        await world.until(lambda: world.settled)


@pytest.mark.parametrize("stage", ["solve", "refine"])
@simulated
async def test_a_head_without_a_lost_founder_is_still_wide_and_is_solved_again_on_its_return(stage):
    world = wide_federation(400, 400, 400, 400, tune="head", epochs=None)
    struck = when_announced(world, stage, lambda: crash_a_member(world))
    await world.until(lambda: struck and world.settled)
    host = world.running[0]
    assert host.state.served.random_features == 128 and "solved without the rows" in warnings(host)
    assert len({use.secret for use in host.learner.uses if use.subject == "statistics"}) == 2
    struck[0].start()
    await world.until(lambda: host.state.position.run == 2 and world.settled)
    assert host.state.served.random_features == 128 and not warnings(host)


@simulated
async def test_the_head_is_not_solved_again_without_a_founder():
    world = wide_federation(300, 300, 300, 300)
    for host in world.hosts[2:]:
        host.learner.call_s *= 2  # so that the one that crashes has yet to give its term
    struck = when_announced(world, "refit", lambda: crash_a_member(world))
    await world.until(lambda: struck and world.settled)
    host = world.running[0]
    assert len(widths(host)) <= 2 and "could not be solved again" in warnings(host) and learnt(world)


@simulated
async def test_gossip_peers_agree_on_a_wide_head():
    world = wide_federation(300, 300, 300, mode="gossip")
    await world.until(lambda: world.settled)
    assert world.hosts[0].state.served.random_features == 128 and accuracy(world) > 0.8


@pytest.mark.parametrize(("epochs", "stops"), [(None, True), (10, False)])
@simulated
async def test_tuning_that_does_not_help_stops_halfway_unless_epochs_were_given(epochs, stops):
    world = federation("ab", "ab", "ab", epochs=epochs, rate=1.0)
    for host in world.hosts:
        host.learner.head_gain, host.learner.sharpening = -20, 0
    await world.until(lambda: world.settled)
    await asyncio.sleep(30)
    host, progress = world.hosts[0], world.hosts[0].state.progress
    assert (progress.step < 0.6 * progress.steps) == stops == ("tuning didn't help" in detail(host))
    assert (progress.position.run, host.state.scoring.served_is, warnings(host)) == (1, "solved", "")


@simulated
async def test_tuning_that_helps_runs_to_the_end():
    world = federation("ab", "ab", "ab", epochs=None)
    await world.until(lambda: world.settled)
    progress = world.hosts[0].state.progress
    assert progress.step == progress.steps and learnt(world)


@simulated
async def test_a_frozen_encoder_needs_one_round_and_a_late_member_gets_a_version_that_is_solved_again():
    world = federation("ab", "ab", "ab", epochs=None, tune="head")
    await world.until(lambda: world.settled)
    await asyncio.sleep(30)
    host = world.hosts[0]
    assert (host.round, host.state.position.run, warnings(host)) == (1, 1, "")
    late = world.add("ab")
    late.start()
    await world.until(lambda: host.state.position.run == 2 and world.settled)
    state = host.state
    assert late.shard_id in state.attendance.solvers and state.progress.step == 0
