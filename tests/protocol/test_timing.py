import asyncio

import pytest

from tests.harness.network import Conditions
from tests.simulated import aggregator_of, federation, learnt, others, simulated, warnings


async def notices(delay_s, call_s=0.1, **plan):
    world = federation("ab", "ab", "ab", call_s=call_s, epochs=20, **plan)
    world.network.conditions = Conditions(delay_s=delay_s)
    await world.until(lambda: min(host.round for host in world.hosts) > 15)
    return [host.node._link.notice for host in world.hosts]


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_every_peer_names_a_slow_link_and_its_remedy_once(mode, caplog):
    assert all("--batch-size 192 --bits 8" in notice for notice in await notices(0.4, mode=mode))
    assert caplog.text.count("the network takes") == 3


@simulated
async def test_under_local_training_the_remedy_is_more_local_epochs():
    assert all("--local-epochs" in notice for notice in await notices(0.4, strategy="fedavg"))


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@pytest.mark.parametrize(("delay_s", "call_s"), [(0.01, 0.001), (0.4, 3.0)])
@simulated
async def test_a_quick_link_or_a_slower_learner_draws_no_notice(mode, delay_s, call_s):
    assert await notices(delay_s, call_s, mode=mode) == ["", "", ""]


@simulated
async def test_rounds_take_more_rows_on_slow_links_and_the_run_still_learns_from_all_of_them():
    world = federation("ab", "ab", "ab", call_s=0.1, epochs=32)
    world.network.conditions = Conditions(delay_s=1.2)
    await world.until(lambda: world.settled, 1000)
    progress = world.hosts[0].state.progress
    assert progress.step == progress.steps == 128 and progress.accumulation == 3 and progress.round < 55
    assert sum(turn.rows for host in world.hosts for turn in host.learner.turns) >= 32 * 120
    assert (
        learnt(world)
        and len(world.hosts[0].state.scoring.history) == 7
        and "part of the rows" not in warnings(world.hosts[0])
    )


@pytest.mark.parametrize(("delay_s", "plan"), [(0.05, {}), (1.2, {"batch_size": 30})])
@simulated
async def test_a_quick_link_or_a_given_batch_size_keeps_the_rounds_as_they_are(delay_s, plan):
    world = federation("ab", "ab", "ab", call_s=0.1, epochs=32, **plan)
    world.network.conditions = Conditions(delay_s=delay_s)
    await world.until(lambda: world.hosts[0].round > 16)
    assert world.hosts[0].state.progress.step < world.hosts[0].round


@simulated
async def test_a_member_that_is_long_fetching_the_last_result_is_not_taken_for_hung(caplog):
    world = federation("ab", "ab", "ab")
    await world.until(lambda: world.hosts[0].round >= 3)
    slow, delayed = others(world, aggregator_of(world))[0], []

    async def extend(*link, extend=slow.replica.extend):
        delayed.append(link)
        await asyncio.sleep(40 * (len(delayed) == 1))
        await extend(*link)

    slow.replica.extend = extend
    await world.until(lambda: world.settled)
    assert delayed and "thrown away" not in caplog.text
