"""No member reads a sum of a few rows, and no term goes unmasked beside a third member."""

import asyncio
from random import Random
from unittest.mock import Mock

import pytest

from fedp2p.config.plan import Plan
from fedp2p.protocol import readiness
from fedp2p.tasks.classifier import scatter
from tests.harness.referee import Referee
from tests.harness.world import World
from tests.simulated import detail, learnt, record_terms, simulated

MODES = pytest.mark.parametrize("mode", ["aggregate", "gossip"])
STARTS = 6


def watched(*sizes, seed=0, min_peers=2, **plan):
    world = World(Plan(**{"wide": 0, "epochs": 2, "rate": 0.05, **plan}), seed, min_peers)
    Referee(world, sound_network=False)
    for rows in sizes:
        world.add("ab", rows, call_s=0.1)
    return world


async def run(world):
    for host in world.hosts:
        host.start()
    await world.until(lambda: world.settled)


@MODES
@pytest.mark.parametrize(("sizes", "plan"), [((600, 20), {}), ((600, 20, 20), {"masking": "off"})])
@simulated
async def test_a_term_that_is_read_by_itself_has_16_rows(sizes, plan, mode):
    world = watched(*sizes, mode=mode, **plan)
    await run(world)
    assert min(turn.rows for turn in world.hosts[1].learner.turns) == 16 and learnt(world)


@MODES
@pytest.mark.parametrize("sizes", [(200, 15), (200, 10, 5)])
@simulated
async def test_a_member_that_is_too_small_follows_without_giving_and_is_told_why(sizes, mode):
    world = watched(*sizes, mode=mode)
    await run(world)
    await asyncio.sleep(20)
    for small in world.hosts[1:]:
        assert not small.learner.uses and "under 16 training rows" in detail(small)
        assert (small.state.heritage.version, small.situation.phase) == (1, "done")


@simulated
async def test_a_small_member_gives_its_rows_once_a_third_covers_them():
    world = watched(200, 10)
    await run(world)
    world.add("ab", 10).start()
    await world.until(lambda: world.settled and world.hosts[0].state.heritage.version == 2)
    assert all(host.learner.turns and host.journal.disclosure.masked for host in world.hosts[1:])


@simulated
async def test_a_lone_peer_trains_on_any_number_of_rows():
    world = watched(8, min_peers=1)
    await run(world)
    assert {turn.rows for turn in world.hosts[0].learner.turns} == {2}
    assert not world.hosts[0].journal.disclosure.sums


@MODES
@simulated
async def test_starts_of_three_peers_in_any_order_are_masked_throughout(mode):
    """The last to start does so while another still prepares, and need not know of it."""
    for seed in range(STARTS):
        world, random = watched(24, 24, 24, seed=seed, mode=mode, epochs=1), Random(seed)
        first, *rest = random.sample(world.hosts, 3)
        first.start()
        await asyncio.sleep(random.choice([0, 5]))
        for host in rest:
            host.prepare_s = random.uniform(1, 4)
            host.start(join=[first])
            await asyncio.sleep(random.uniform(0, 0.8))
        await world.until(lambda world=world: world.settled)
        assert all(host.journal.disclosure.masked for host in world.hosts), seed
        for host in world.hosts:
            host.crash()


@simulated
async def test_two_that_are_ready_at_once_wait_a_moment_for_a_third():
    world = watched(24, 24, 24)
    for host, pause_s in zip(world.hosts, (0, 4, 0), strict=True):
        host.prepare_s = 0
        host.start()
        await asyncio.sleep(pause_s)
    await world.until(lambda: world.settled)
    assert all(host.journal.disclosure.masked for host in world.hosts)


@MODES
@pytest.mark.parametrize("labels", ["ab", "bc"])
@simulated
async def test_two_members_wait_for_a_third_that_prepares(labels, mode):
    world = watched(60, 60, mode=mode, epochs=10)
    for host in world.hosts:
        host.start()
    await world.until(lambda: world.hosts[0].round >= 3)
    late = world.add(labels, 60)
    late.prepare_s = 30
    late.start()
    await asyncio.sleep(3)
    terms = record_terms(world)
    await asyncio.sleep(10)
    assert not terms and "h3 to finish preparing" in detail(world.hosts[0])
    await world.until(lambda: world.settled)
    assert {len(said.roster) for _, said, _ in terms} == {3}


@simulated
async def test_a_member_refuses_an_unmasked_term_whatever_its_aggregator_thinks(monkeypatch):
    monkeypatch.setattr(readiness, "could_mask", lambda *_: [])
    world = watched(60, 60, 60)
    world.hosts[2].learner.gain = float("nan")
    terms = record_terms(world)
    for host in world.hosts:
        host.start()
    await asyncio.sleep(40)
    assert world.hosts[2].node.me.trouble and {len(said.roster) for _, said, _ in terms} == {3}


@pytest.mark.parametrize(("sizes", "hiding"), [((600, 12, 12), 24), ((600, 30), 30), ((600, 5), 600)])
@simulated
async def test_refinements_go_by_the_rows_that_the_largest_member_is_left_with(sizes, hiding, monkeypatch):
    monkeypatch.setattr(scatter, "probes_allowed", allowed := Mock(wraps=scatter.probes_allowed))
    await run(watched(*sizes))
    assert {call.args[1] for call in allowed.call_args_list} == {hiding}


@simulated
async def test_a_head_that_lacks_a_member_takes_no_steps_under_tune_head():
    world = watched(200, 200, 200, 60, tune="head", epochs=None)
    world.hosts[3].learner.call_s = 30
    for host in world.hosts:
        host.start()
    await world.until(lambda: world.hosts[0].state)
    world.hosts[3].crash()
    await world.until(lambda: world.hosts[0].state.done)
    assert world.hosts[0].state.notes.lacks_rows and not any(host.learner.turns for host in world.hosts)


@simulated
async def test_each_member_has_the_caveats_of_its_own_rows_and_no_others():
    world = watched(300, 40)
    world.add("abc", 40)
    await run(world)
    assert [host.journal.disclosure.caveats for host in world.hosts] == [("dominant",), (), ("sole holder",)]
    large, small, _ = (host.journal.disclosure.sums["solve"] for host in world.hosts)
    assert (large.rows, small.rows, small.whole) == (340, 80, 380)
