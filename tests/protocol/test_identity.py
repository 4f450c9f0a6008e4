"""Federations that meet."""

import asyncio

import pytest

from fedp2p.protocol.membership.identity import are_strangers
from fedp2p.protocol.records import Lineage, Origin
from tests.simulated import federation, learnt, live_names, simulated

MODES = pytest.mark.parametrize("mode", ["aggregate", "gossip"])


def refusals(host):
    return " ".join(host.handshake.problems().values())


def two_sides(ours, theirs, **plan):
    """Two pairs that start with no link between them."""
    world = federation(ours, ours, theirs, theirs, **plan)
    world.separate(world.hosts[:2])
    return world, world.hosts[:2], world.hosts[2:]


@MODES
@pytest.mark.parametrize("labels", ["ab", "xy"])
@simulated
async def test_two_that_have_each_finished_stay_apart_and_say_how_to_join(mode, labels):
    world, ours, theirs = two_sides("ab", labels, mode=mode)
    await world.until(lambda: all(host.state and host.state.done for host in world.hosts))
    await asyncio.sleep(5)
    hashes = [host.state.model_hash for host in world.hosts]
    world.network.cuts.clear()
    theirs[0].crash()
    theirs[0].start()
    await asyncio.sleep(60)
    assert [host.state.model_hash for host in world.hosts] == hashes and hashes[0] != hashes[2]
    assert (live_names(ours[0]), live_names(theirs[0])) == (["h1", "h2"], ["h3", "h4"])
    for host in world.hosts:
        assert "another federation" in refusals(host)
        assert refusals(host).index("--state-dir") < refusals(host).index("--fresh")


@MODES
@simulated
async def test_a_newcomer_that_meets_both_joins_one_and_is_no_bridge(mode):
    world, ours, theirs = two_sides("ab", "ab", mode=mode)
    await world.until(lambda: all(host.state and host.state.done for host in world.hosts))
    origins = [host.origin for host in world.hosts]
    newcomer = world.add("abc")
    newcomer.start()
    await world.until(lambda: newcomer.state and world.settled_apart)
    assert [host.origin for host in world.hosts[:4]] == origins
    assert sorted(side[0].state.position.run for side in (ours, theirs)) == [1, 2]


@MODES
@simulated
async def test_two_first_runs_of_one_task_merge(mode):
    world, ours, theirs = two_sides("ab", "bc", mode=mode, epochs=40)
    await world.until(lambda: min(host.round for host in world.hosts) >= 5)
    assert ours[0].origin != theirs[0].origin
    world.network.cuts.clear()
    await world.until(lambda: world.settled)
    assert world.hosts[0].state.model.labels == ("a", "b", "c") and learnt(world)


@MODES
@simulated
async def test_a_run_under_way_is_not_given_up_for_a_strangers_finished_model(mode):
    world = federation("ab", "ab", mode=mode, epochs=40)
    await world.until(lambda: world.settled)
    later = [world.add(), world.add()]
    world.separate(later)
    for host in later:
        host.start()
    await world.until(lambda: min(host.round for host in later) >= 5)
    world.network.cuts.clear()
    await world.until(lambda: world.settled_apart and "another federation" in refusals(later[0]))
    assert later[0].origin != world.hosts[0].origin and world.hosts[0].state.position.run == 1


def lineage(name, tags, labels="ab", **facts):
    return Lineage(Origin(name, **facts), tuple(labels), tuple(tags))


@pytest.mark.parametrize(
    ("ours", "theirs", "strangers"),
    [
        (lineage("x", "pq", finished=True), lineage("x", "rs", finished=True), False),
        (lineage("x", "pq", finished=True), lineage("y", "qr", finished=True), True),
        (lineage("x", "pq", finished=True), lineage("y", "qr"), False),
        (lineage("x", "pq"), lineage("y", "rs", labels="cd"), True),
        (
            lineage("x", "p", finished=True, provisional=True),
            lineage("y", "pq", finished=True, provisional=True),
            False,
        ),
        (
            lineage("x", "p", finished=True, provisional=True),
            lineage("y", "q", finished=True, provisional=True),
            True,
        ),
        (lineage("x", "p", finished=True, provisional=True), lineage("y", "", provisional=True), False),
    ],
)
def test_both_sides_come_to_the_same_verdict(ours, theirs, strangers):
    assert (are_strangers(ours, theirs), are_strangers(theirs, ours)) == (strangers, strangers)
