"""Aggregate mode with peers that die, freeze, hang, lag or are cut off. Times here are virtual."""

import asyncio
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fedp2p.protocol.concurrency import now
from fedp2p.protocol.messages import Commit, Contribute, Term
from fedp2p.protocol.state import snapshot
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

PHASES = {
    "announcing": lambda request, reply: isinstance(request, Contribute) and not isinstance(reply, Term),
    "collecting": lambda request, reply: isinstance(reply, Term),
    "handing out": lambda request, reply: bool(getattr(request, "commit", None)) or isinstance(reply, Commit),
}


def stop(world, host, how):
    world.separate([host]) if how == "freeze" else host.crash()


def bring_back(world, host):
    world.network.cuts.clear()
    if not host.up:
        host.start()


@pytest.mark.parametrize("how", ["kill", "freeze"])
@pytest.mark.parametrize("victim", ["aggregator", "contributor"])
@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("stage", ["solve", "step", "score"])
@simulated
async def test_a_round_ends_whoever_stops_in_whichever_phase(stage, phase, victim, how):
    world = federation(*["ab"] * 4, call_s=1.2, epochs=5)
    stopped = []

    def strike(address, request, reply):
        announced = isinstance(request.message, Contribute) and request.message.announcement.stage == stage
        if announced and not stopped and PHASES[phase](request.message, reply.message):
            aggregator = aggregator_of(world)
            stopped.append(aggregator if victim == "aggregator" else others(world, aggregator)[-1])
            stop(world, stopped[0], how)

    world.network.taps.append(strike)
    await world.until(lambda: stopped, poll_s=0.05)
    rest = others(world, stopped[0])
    reached = max(host.round for host in rest)
    await world.until(lambda: min(host.round for host in rest) > reached, 13)
    await world.until(lambda: all(len(host.membership.live) == 3 for host in rest), 10)
    bring_back(world, stopped[0])
    await world.until(lambda: world.settled)
    assert learnt(world)


@pytest.mark.parametrize(("how", "limit_s"), [("kill", 3), ("freeze", 10)])
@pytest.mark.parametrize("seed", range(4))
@simulated
async def test_rounds_go_on_soon_after_the_aggregator_stops(how, limit_s, seed):
    world = federation(*["ab"] * 5, seed=seed)
    await world.until(lambda: world.hosts[0].round >= 3 + seed, poll_s=0.07)
    aggregator = aggregator_of(world)
    reached = aggregator.round
    stop(world, aggregator, how)
    await world.until(lambda: all(host.round > reached for host in others(world, aggregator)), limit_s, 0.05)


@simulated
async def test_the_successor_adopts_a_round_that_only_a_follower_holds():
    world = federation("ab", "ab", "ab", "")
    await world.until(lambda: world.hosts[0].round >= 3)
    aggregator, follower = aggregator_of(world), world.hosts[-1]
    replica = aggregator.replica
    extend, held = replica.extend, []

    async def extend_and_die(outcome, payload):
        await extend(outcome, payload)
        follower.replica.hold(replica.state)
        held.append(replica.position)
        aggregator.crash()

    replica.extend = extend_and_die
    await world.until(lambda: held, poll_s=0.01)
    terms = record_terms(world)
    await world.until(lambda: terms)
    assert terms[0][1].parent == held[0]


@simulated
async def test_rounds_pause_while_the_only_holder_of_a_label_is_away():
    world = federation("a", "b", "b", "c")
    await world.until(lambda: world.hosts[0].round >= 3)
    world.hosts[3].crash()
    await asyncio.sleep(5)
    paused_at = [host.round for host in world.running]
    await asyncio.sleep(60)
    assert [host.round for host in world.running] == paused_at
    assert all("with the label c" in detail(host) and host.state.served for host in world.running)
    world.hosts[3].start()
    await world.until(lambda: world.settled)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_only_the_side_of_a_partition_with_most_rows_trains_and_the_other_names_it(mode):
    world = federation(*["ab"] * 5, epochs=40, mode=mode)
    small, large = world.hosts[:2], world.hosts[2:]
    await world.until(lambda: world.hosts[0].round >= 5)
    world.separate(small)
    await world.until(lambda: min(host.round for host in large) >= 40)
    assert all(host.round < 10 and "waiting for h3, h4, h5" in detail(host) for host in small)
    adoptions = [host.adoptions for host in large]
    world.network.cuts.clear()
    await world.until(lambda: all(len(host.membership.live) == 5 for host in world.hosts), 15)
    await asyncio.sleep(5)
    assert [host.adoptions for host in large] == adoptions
    await world.until(lambda: world.settled)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_after_a_power_cut_the_run_goes_on_from_its_last_rounds(mode):
    world = federation("ab", "ab", "ab", epochs=20, mode=mode)
    await world.until(lambda: world.hosts[0].round >= 30)
    for host in world.hosts:
        host.crash()
    world.hosts[0].start()
    await asyncio.sleep(60)
    assert 22 <= world.hosts[0].round <= 31 and "1 of 2 peers" in detail(world.hosts[0])
    for host in world.hosts[1:]:
        host.start()
    await world.until(lambda: world.settled)
    assert world.hosts[0].state.position.run == 1


@simulated
async def test_a_peer_that_trains_for_longer_than_every_timeout_stays_a_member(caplog):
    world = federation("ab", "ab", "ab", strategy="fedavg", epochs=1, call_s=0.1)
    await world.until(lambda: world.hosts[0].round >= 1, poll_s=0.01)
    world.hosts[1].learner.call_s = 700
    await asyncio.sleep(100)
    assert "waiting for h2" in detail(aggregator_of(world))
    world.hosts[1].learner.call_s = 0.1
    await world.until(lambda: world.settled, 900, poll_s=10)
    assert now() > 700 and "thrown away" not in caplog.text


@simulated
async def test_a_slow_peer_keeps_its_weight_and_its_masks_and_is_given_fewer_rows():
    world = federation(*["ab"] * 3, epochs=25, rows=80, call_s=0.1)
    slow, terms = world.hosts[0], record_terms(world)
    slow.learner.row_s = 0.4
    await world.until(lambda: world.settled, 900)
    steps = world.hosts[0].state.progress.steps
    seats = [said.roster[0] for _, said, _ in terms if said.stage == "step"]
    assert len(slow.learner.turns) == steps and {(seat.shard_id, seat.weight) for seat in seats} == {
        (slow.shard_id, 20)
    }
    assert [turn.rows for turn in slow.learner.turns[:2]] == [20, 20] and slow.learner.turns[-1].rows == 5
    assert all(host.journal.disclosure.masked for host in world.hosts) and learnt(world)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_outside_groups_a_slow_peer_has_fewer_rows_under_any_aggregator_until_it_is_quick_again(mode):
    world = federation(*["ab"] * 5, epochs=40, rows=80, call_s=0.1, mode=mode, fraction=0.8)
    await world.until(lambda: world.hosts[0].round >= 2)
    slow = others(world, aggregator_of(world))[0]
    slow.learner.call_s = 3.0
    await world.until(lambda: slow.learner.turns and slow.learner.turns[-1].rows <= 5)
    next(host for host in [aggregator_of(world), *world.hosts] if host is not slow).crash()
    given = len(slow.learner.turns)
    await world.until(lambda: len(slow.learner.turns) > given + 3)
    assert max(turn.rows for turn in slow.learner.turns[given:]) <= 6
    slow.learner.call_s = 0.05
    await world.until(lambda: slow.learner.turns[-1].rows > 15)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@pytest.mark.parametrize("how", ["kill", "freeze"])
@pytest.mark.parametrize("victim", range(5))
@simulated
async def test_a_peer_that_stops_during_the_heads_sum_costs_no_part_of_the_solved_head(
    victim, how, mode, noiseless
):
    calm = federation(*"abcab", tune="head", rate=1e-6, epochs=1, mode=mode)
    await calm.until(lambda: calm.settled)
    world = federation(*"abcab", tune="head", rate=1e-6, epochs=1, mode=mode)
    stopped = world.hosts[victim]
    stopped.learner.call_s = 1.0
    await world.until(lambda: stopped.state, poll_s=0.01)
    await asyncio.sleep(0.5)
    assert stopped.state.progress.stage == "solve"
    world.separate([stopped]) if how == "freeze" else stopped.crash()
    stopped.learner.hung = True
    await asyncio.sleep(40)
    if victim != 2:  # without the only holder of a label, they wait
        assert all(f"without the rows of {stopped.name}" in warnings(host) for host in others(world, stopped))
    stopped.learner.hung = False
    bring_back(world, stopped)
    await world.until(lambda: world.settled)
    assert accuracy(world) >= accuracy(calm) - 0.01 and not stopped.state.notes.lacks_rows
    np.testing.assert_allclose(stopped.state.model.head, calm.hosts[0].state.model.head, atol=1e-3)


@simulated
async def test_steps_train_the_head_if_its_sum_is_unusable(monkeypatch):
    def unusable(*_):
        raise ValueError

    monkeypatch.setattr("fedp2p.tasks.classifier.ridge.solve", unusable)
    world = federation(*["ab"] * 4, rows=12, tune="head")
    await world.until(lambda: world.settled)
    monkeypatch.undo()
    assert all("could not be solved" in warnings(host) for host in world.running)
    assert not world.running[0].state.model.feature_scaling[0].any() and learnt(world)


@pytest.mark.parametrize("victim", ["aggregator", "contributor"])
@simulated
async def test_a_hung_trainer_sits_out_and_returns(victim, caplog):
    world = federation(*["ab"] * 4, epochs=80)
    await world.until(lambda: world.hosts[0].round >= 3)
    aggregator = aggregator_of(world)
    hung = (aggregator if victim == "aggregator" else others(world, aggregator)[0]).learner
    hung.hung = True
    await world.until(lambda: aggregator.round >= 40, 30)
    assert "has stopped moving" in caplog.text
    hung.hung, turns = False, len(hung.turns)
    await world.until(lambda: world.settled)
    assert len(hung.turns) > turns + 50


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@pytest.mark.parametrize("gain", [float("nan"), float("inf")])
@simulated
async def test_a_peer_whose_update_is_not_finite_sits_out_by_name(gain, mode):
    world = federation(*["ab"] * 4, mode=mode)
    broken = world.hosts[0]
    broken.learner.gain = gain
    await world.until(lambda: "not finite" in detail(broken))
    await world.until(lambda: world.settled)
    assert "not finite" in detail(broken)
    assert np.isfinite(broken.state.model.values).all() and learnt(world)
    assert broken.state.position.run == 1


@simulated
async def test_a_peer_that_computes_other_bits_fetches_the_state(caplog):
    world = federation("ab", "ab", "ab")
    await world.until(lambda: world.hosts[0].round >= 3)
    odd = others(world, aggregator_of(world))[0]
    odd.state.memory["first"][0] += 1
    await world.until(lambda: world.settled)
    assert "another hash" in caplog.text and odd.adoptions


@pytest.mark.parametrize("name", ["first", "second", "powers"])
@simulated
async def test_a_state_whose_optimizer_memory_has_another_size_is_not_adopted(name, caplog, monkeypatch):
    world = federation("ab", "ab", "ab", epochs=20)
    await world.until(lambda: world.hosts[0].round >= 20)
    encode = snapshot.encode
    with monkeypatch.context() as patch:
        odd = {name: np.ones(3, np.float32)}
        patch.setattr(snapshot, "encode", lambda state: encode(replace(state, memory=state.memory | odd)))
        late = world.add("")
        late.start()
        await world.until(lambda: "does not fit the strategy" in caplog.text)
        assert late.state is None
    await world.until(lambda: world.settled)
    assert late.state.model_hash == world.hosts[0].state.model_hash


@simulated
async def test_a_fraction_gives_each_a_fair_turn_and_a_draw_without_a_label_pauses_nothing():
    world = federation("a", "b", "b", "b", "b", "b", fraction=1 / 3, epochs=8, masking="off")
    await world.until(lambda: world.settled)
    steps = world.hosts[0].state.progress.steps
    turns = Counter(len(host.learner.turns) for host in world.hosts)
    assert steps == 32 and set(turns) <= {10, 11}


@simulated
async def test_tasks_and_tables_stay_level_over_a_thousand_rounds():
    world = federation("ab", "ab", "ab", epochs=300, call_s=0.01)

    def held():
        nodes = [host.node for host in world.hosts]
        return len(asyncio.all_tasks()) + sum(
            len(one._replica._log) + len(one._chunk_store._items) for one in nodes
        )

    await world.until(lambda: world.hosts[0].round >= 100)
    early = held()
    await world.until(lambda: world.hosts[0].round >= 1100)
    assert held() <= early + 12
