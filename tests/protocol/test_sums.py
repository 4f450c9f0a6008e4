"""The federation's sum, against the same work done on pooled rows."""

import random
from collections import Counter

import numpy as np
import pytest
import torch

from fedp2p.config.plan import Plan
from fedp2p.privacy.fixed_point import BLOCK, Narrow, Wide, first_ranges, narrow_bits, next_ranges
from fedp2p.protocol.events import Adopted, Linked
from fedp2p.protocol.sums.roster import sync_turns
from fedp2p.strategies import recipe
from fedp2p.strategies.adam import adam_direction
from fedp2p.tasks.classifier import ridge
from tests.harness.network import Conditions
from tests.harness.world import World
from tests.simulated import accuracy, federation, learnt, record_terms, simulated

BATCH = 64


def states_of(host):
    """Fills with every state that the host comes to hold."""
    states = []

    def observe(holder, event):
        if holder is host and isinstance(event, Linked | Adopted):
            states.append(event.state)

    host.world.observers.append(observe)
    return states


def skewed_peers(**plan):
    world = federation(**plan)
    for labels, rows in [("a", 130), ("b", 200), ("c", 170), ("ab", 5)]:
        world.add(labels, rows).start()
    return world


@simulated
async def test_a_sync_round_over_skewed_peers_equals_one_pooled_step():
    world = skewed_peers(start="zero", batch_size=BATCH)
    states = states_of(world.hosts[0])
    await world.until(lambda: world.hosts[0].round >= 5)

    first = states[0]
    head = torch.zeros(first.model.head.shape, requires_grad=True)
    optimizer = torch.optim.AdamW([head], weight_decay=0.01)
    cursors = dict.fromkeys(world.hosts, 0)
    for step in range(5):
        features, truth = [], []
        for host in world.hosts:
            # A peer's share of a round may be no row at all, and then its learner is not asked.
            turn = next((turn for turn in host.learner.turns if turn.start == cursors[host]), None)
            rows = share_of(world, host, step)
            picked = [(cursors[host] + row) % len(host.learner.labels) for row in range(rows)]
            assert rows == 0 or turn.rows == rows
            cursors[host] += rows
            features += [host.learner.features[row] for row in picked]
            truth += [first.model.labels.index(host.learner.labels[row]) for row in picked]
        assert len(truth) == BATCH
        logits = torch.tensor(np.array(features)) @ head[:, :-1].T + head[:, -1]
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.tensor(truth)).backward()
        optimizer.param_groups[0]["lr"] = recipe.sync_rate(world.plan, step, first.progress.steps)
        optimizer.step()

    federated = next(state for state in states if state.progress.step == 5).model.head
    assert np.abs(federated).max() > 0.05
    np.testing.assert_allclose(federated, head.detach().numpy(), atol=2e-3)


def share_of(world, host, step):
    members = sorted(world.hosts[0].membership.live, key=lambda member: member.rows)
    turns = sync_turns(BATCH, members, (world.plan.seed, 1), step)
    return turns[[member.name for member in members].index(host.name)]


@simulated
async def test_the_solved_head_is_close_to_the_ridge_solution_of_the_pooled_rows():
    world = skewed_peers()
    states = states_of(world.hosts[0])
    await world.until(lambda: world.hosts[0].round >= 1)

    blank, solved = states[0].model, next(state.served for state in states if state.served)
    features = np.concatenate([host.learner.features for host in world.hosts])
    truth = np.array([blank.labels.index(label) for host in world.hosts for label in host.learner.labels])
    pooled = ridge.solve(blank, ridge.statistics([(features, truth)], features.shape[1], 3))
    assert np.abs(pooled.head).max() > 0.1
    assert 0 < np.abs(solved.head - pooled.head).max() < 0.1 * np.abs(pooled.head).max()
    np.testing.assert_allclose(solved.feature_scaling, pooled.feature_scaling, atol=0.05)


@pytest.mark.parametrize("strategy", ["sync", "fedavg"])
@simulated
async def test_masks_and_arrival_order_change_no_bit_of_the_model(strategy, noiseless):
    hashes, terms = set(), {}
    for seed, masking in enumerate(["auto", "auto", "off"]):
        world = federation(
            "a",
            "b",
            "c",
            "ab",
            seed=seed,
            masking=masking,
            strategy=strategy,
            epochs=2,
            rows=160,
            batch_size=160,
        )
        world.network.conditions = Conditions(delay_s=0.2)
        seen = record_terms(world)
        await world.until(lambda world=world: world.settled)
        hashes.add(world.hosts[0].state.model_hash)
        terms[masking] = {data for _, _, data in seen}
    assert len(hashes) == 1
    assert terms["auto"] and not terms["auto"] & terms["off"]


@simulated
async def test_a_model_of_many_chunks_crosses_in_terms_results_and_snapshots(monkeypatch):
    monkeypatch.setattr("fedp2p.privacy.fixed_point.MOST_VALUES", 0)  # the toy's sums deflate to one chunk
    world = World(Plan(strategy="fedavg", epochs=2, rate=0.05, wide=0), body=1_200_000)
    world.network.meter = Counter()
    for _ in range(3):
        world.add().start()
    await world.until(lambda: world.settled)
    world.add(labels="").start()
    await world.until(lambda: world.settled)
    np.testing.assert_allclose(world.hosts[-1].state.model.body, 2.0, rtol=0.01)
    assert world.network.meter["Fetch"] > 10e6


@simulated
async def test_eight_bit_terms_are_half_the_size_and_learn_as_well():
    results = {}
    for bits in (16, 8):
        world = federation("a", "b", "c", start="zero", bits=bits, epochs=15)
        seen = record_terms(world)
        await world.until(lambda world=world: world.settled)
        results[bits] = accuracy(world), min(len(data) for _, said, data in seen if said.stage == "step")
    assert results[8][1] * 2 == results[16][1]
    assert results[8][0] > results[16][0] - 0.03 > 0.6


@simulated
async def test_one_peer_alone_really_learns():
    world = federation("abc", rows=120, min_peers=1, start="zero")
    await world.until(lambda: world.settled)
    assert learnt(world)


@pytest.mark.parametrize("bits", [8, 16, 32])
@pytest.mark.parametrize("contributors", [1, 3, 32, 500])
def test_terms_far_out_of_range_never_overflow_their_sum(bits, contributors):
    coding = Narrow(first_ranges(10, [2.0]), narrow_bits(bits, contributors), contributors)
    shares = np.random.default_rng(0).dirichlet(np.ones(contributors))
    terms = [coding.encode(np.full(10, 1e30, np.float32), share) for share in shares]
    total = np.sum(terms, axis=0, dtype=coding.dtype)
    np.testing.assert_allclose(coding.decode(total), 2.0, rtol=0.1)


def test_ranges_follow_each_block_of_the_mean():
    mean = np.concatenate([np.full(BLOCK, 1e-3), np.full(5, -0.5)]).astype(np.float32)
    ranges = first_ranges(mean.size, [4.0])
    for _ in range(40):
        ranges = next_ranges(ranges, mean, 16)
    coding = Narrow(ranges, 16, 10)
    np.testing.assert_allclose(coding.decode(coding.encode(mean, 1.0)), mean, rtol=5e-3)


def test_wide_terms_add_to_the_same_bits_in_any_order():
    terms = [Wide().encode(row) for row in np.random.default_rng(1).normal(scale=1e4, size=(20, 7))]
    totals = {Wide().decode(sum(random.Random(seed).sample(terms, 20))).tobytes() for seed in range(5)}
    assert len(totals) == 1


def test_adam_keeps_its_type_and_first_moves_by_the_sign():
    direction, memory = adam_direction(np.array([3.0, -0.002, 0.0], np.float32), {})
    np.testing.assert_allclose(direction, [1, -1, 0], atol=1e-4)
    assert {array.dtype for array in [direction, *memory.values()]} == {np.dtype("float32")}
