import asyncio

import numpy as np
import pytest
from msgspec import structs

from fedp2p.algorithms.strategies.adam import adam_direction
from fedp2p.protocol.gossip.exchange import SLICE
from fedp2p.protocol.gossip.moments import Moments
from fedp2p.protocol.gossip.packing import pack
from fedp2p.protocol.messages import Refused, Swap, Swapped
from fedp2p.protocol.records import Packed
from fedp2p.protocol.tasks import now
from fedp2p.simulation.averaging import idle_federation, open_pools, weighted_mean
from fedp2p.simulation.network import Conditions
from tests.simulated import accuracy, federation, learnt, simulated

ROWS = [5, 40, 500, 17, 60, 2000, 33, 8]


async def mix_all(world, pools, exchanges):
    mixers = [host.gossiper.mixer for host in world.hosts]
    await asyncio.gather(
        *(mixer.mix(pool, exchanges, lag=1) for mixer, pool in zip(mixers, pools, strict=True))
    )


@pytest.mark.parametrize(("seed", "bits"), [(0, 8), (1, 16), (2, 32)])
@simulated
async def test_the_average_reaches_the_exact_mean_by_rows_through_loss_and_repeats(seed, bits):
    world = await idle_federation(ROWS, seed)
    pools = open_pools(world, size=20, bits=bits)
    exact = weighted_mean(pools)
    world.network.conditions = Conditions(loss=0.2, duplication=0.2, delay_s=0.1)
    for _ in range(8):
        await mix_all(world, pools, 10)
        await asyncio.sleep(35)  # an exchange whose reply vanished is repeated only after a long timeout
    await asyncio.sleep(60)
    assert world.network.faults["loss"] > 100 and world.network.faults["duplicate"] > 100
    np.testing.assert_allclose(weighted_mean(pools), exact, atol=2e-6)
    for pool in pools:  # narrower values leave each peer within their own rounding of it
        np.testing.assert_allclose(pool.values, exact, atol={8: 2e-2, 16: 1e-4, 32: 1e-5}[bits])


@simulated
async def test_an_exchange_that_is_cut_half_way_is_completed_after_the_partition():
    world = await idle_federation([10, 30], seed=0)
    pools = open_pools(world, size=4, bits=32)
    exact, before = weighted_mean(pools), pools[0].values.copy()
    world.network.taps.append(
        lambda _, request, reply: isinstance(reply.message, Swapped) and world.separate(world.hosts[:1])
    )
    await world.hosts[0].gossiper.mixer.mix(pools[0], 1, lag=1)
    await asyncio.sleep(60)
    assert (pools[0].values == before).all() and not np.allclose(weighted_mean(pools), exact)
    world.network.taps.clear()
    world.network.cuts.clear()
    await asyncio.sleep(20)
    np.testing.assert_allclose([pool.values for pool in pools], [exact, exact], atol=1e-6)


@simulated
async def test_a_death_loses_only_what_that_peer_held():
    world = await idle_federation(ROWS, seed=1)
    pools = open_pools(world, size=4, bits=32)
    await mix_all(world, pools, 1)
    world.hosts.pop(2).crash()
    del pools[2]
    exact = weighted_mean(pools)
    await mix_all(world, pools, 30)
    np.testing.assert_allclose(pools[0].values, exact, atol=1e-4)


@simulated
async def test_a_pool_larger_than_a_message_is_averaged_in_slices():
    world = await idle_federation([10, 30], seed=0)
    pools = open_pools(world, size=SLICE + 7, bits=16)
    exact = weighted_mean(pools)
    await world.hosts[0].gossiper.mixer.mix(pools[0], 1, lag=1)
    np.testing.assert_allclose(pools[0].values, exact, atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        {"values": pack(np.ones(5, np.float32), 16)},
        {"values": Packed(32, b"", np.array([0, 0, np.nan, 0], "<f4").tobytes())},
        {"values": Packed(8, np.array([np.inf], "<f4").tobytes(), b"\1\1\1\1")},
        {"values": Packed(32, b"", np.full(4, 3e38, "<f4").tobytes())},
        {"offset": 1},
        {"offset": SLICE},
        {"pool": "model of another run"},
        {"pool": "nonsense"},
        {"serial": 4},
    ],
)
@simulated
async def test_a_bad_exchange_is_refused_and_counted_and_changes_nothing(change):
    world = await idle_federation([10, 30], seed=0)
    pool = open_pools(world, size=4, bits=32)[1]
    asker, partner = (host.node for host in world.hosts)
    good = Swap(pool.name, 5, 0, 10, 0.0, pack(np.ones(4, np.float32), 32))
    envelope = asker._rpc.envelope(partner.me.id, good)
    assert isinstance((await partner.handle(envelope)).message, Swapped)
    before, refused = pool.values.copy(), partner.view().refused_messages

    bad = structs.replace(good, **{"serial": 6, **change})
    assert isinstance((await partner.handle(structs.replace(envelope, message=bad))).message, Refused)
    assert (pool.values == before).all() and partner.view().refused_messages == refused + 1


@pytest.mark.parametrize("strategy", ["sync", "average", "fedavg"])
@simulated
async def test_each_strategy_ends_with_one_model_and_the_federations_metrics(strategy):
    world = federation(*["abc"] * 5, mode="gossip", strategy=strategy)
    await world.until(lambda: world.settled)
    progress = world.hosts[0].state.progress
    assert progress.aggregator is None and len(progress.history) >= 5
    assert progress.metrics.rows == pytest.approx(200, abs=3)
    assert progress.metrics.accuracy == pytest.approx(accuracy(world), abs=0.02)


@pytest.mark.parametrize("seed", range(3))
@simulated
async def test_quick_peers_do_not_agree_without_a_late_one(seed):
    world = await idle_federation([10, 20, 30, 40, 100], seed)
    pools = open_pools(world, size=20, bits=32)
    exact, gossipers = weighted_mean(pools), [host.gossiper for host in world.hosts]
    gossipers[-1].mixer.exchanger.close_all()

    async def agreed(gossiper, pool, delay_s):
        await asyncio.sleep(delay_s)
        await gossiper.mixer.agree(gossiper.mixer.exchanger.open(pool))
        return pool.values.copy()

    for values in await asyncio.gather(*map(agreed, gossipers, pools, [0, 0, 0, 0, 10])):
        np.testing.assert_allclose(values, exact, atol=0.02)


def test_each_adam_takes_on_the_moments_of_its_pools_whatever_partners_did_to_them():
    random = np.random.default_rng(0)
    memory = adam_direction(np.ones(3, np.float32), {})[1]
    moments = Moments(memory, 3, "", 1, 32)
    for _ in range(5):
        moments.add(random.normal(size=3).astype(np.float32))
        moments.momentum.values += random.normal(size=3)  # an exchange
        moments.scale.values += random.random(3)
        momentum, scale = moments.momentum.values.copy(), moments.scale.values.copy()
        gradient, memory = moments.take(memory)
        np.testing.assert_allclose(memory["second"] / (1 - memory["powers"][1]), scale**2, rtol=1e-4)
        moments.give_back(memory := adam_direction(gradient, memory)[1])
        np.testing.assert_allclose(memory["first"], 0.1 * momentum, rtol=1e-4)
        np.testing.assert_allclose(
            moments.scale.values**2, memory["second"] / (1 - memory["powers"][1]), rtol=1e-4
        )


async def final_loss(world):
    for host in world.hosts:
        host.learner.sharpening = 0  # or the loss would follow the body, which every strategy moves alike
    await world.until(lambda: world.settled, 600)
    return world.hosts[0].state.progress.latest.loss


@simulated
async def test_one_class_peers_learn_as_well_as_under_an_aggregator():
    plan = {"start": "zero", "epochs": 12}
    aggregated = await final_loss(federation(*"aaaaabbbcc", **plan))
    assert await final_loss(federation(*"aaaaabbbcc", mode="gossip", **plan)) < aggregated * 1.1


@pytest.mark.parametrize(("rows", "call_s"), [(40, 3.0), (4000, 0.3)], ids=["slower", "larger"])
@simulated
async def test_an_uneven_peer_neither_stalls_nor_skews_the_rest(rows, call_s):
    losses = {}
    for mode, odd_call_s in [("aggregate", 0.3), ("gossip", call_s)]:
        world = federation("a", "a", "b", "b", mode=mode, start="zero", epochs=30 if rows == 40 else 2)
        world.add("c" if rows == 40 else "abc", rows, odd_call_s).start()
        began = now()
        losses[mode] = await final_loss(world)
        steps = world.hosts[0].state.progress.steps
        assert now() - began < 0.6 * steps + 20
    assert losses["gossip"] < losses["aggregate"] * 1.15


@pytest.mark.parametrize("victim", range(3))
@simulated
async def test_killing_any_one_peer_does_not_stop_the_rest(victim):
    world = federation("ab", "ab", "ab", mode="gossip")
    await world.until(lambda: world.hosts[0].round >= 10)
    world.hosts[victim].crash()
    await world.until(lambda: world.settled, 30)
    assert learnt(world)
