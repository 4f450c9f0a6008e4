import asyncio

import pytest
from msgspec import structs

from fedp2p.config.plan import Plan, settle
from fedp2p.protocol.records import Rumour
from tests.harness.network import Conditions
from tests.simulated import detail, federation, live_names, simulated


def problems(host):
    return host.handshake.problems()


@simulated
async def test_one_reachable_member_is_enough_to_learn_the_rest():
    world = federation(min_peers=99)
    for _ in range(12):
        world.add().start(join=world.hosts[-2:-1])
    await world.until(lambda: all(len(live_names(host)) == 12 for host in world.hosts), 15)


@simulated
async def test_a_lone_peer_says_what_it_waits_for():
    world = federation("ab")
    host = world.hosts[0]
    await asyncio.sleep(10)
    assert host.situation.phase == "waiting"
    assert "1 of 2 peers" in detail(host)
    assert live_names(host) == ["h1"] and not problems(host)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 7}, ["seed differs", "0", "7"]),
        ({"mode": "gossip"}, ["mode differs", "aggregate", "gossip"]),
        ({"federation": "ward"}, ["federation differs", "default", "ward"]),
        ({"epsilon": 3.0}, ["epsilon differs", "set", "unset"]),
    ],
)
@simulated
async def test_peers_whose_plans_differ_both_name_the_field(change, words):
    world = federation("ab")
    odd = world.add()
    odd.plan = settle(structs.replace(world.plan, **change))
    odd.start()
    await asyncio.sleep(10)
    for host in world.hosts:
        assert live_names(host) == [host.name]
        assert all(word in "".join(problems(host).values()) for word in words)


@simulated
async def test_a_member_that_restarts_with_another_plan_stops_being_one():
    world = federation("ab", "ab", min_peers=9)
    first, second = world.hosts
    await world.until(lambda: len(live_names(first)) == 2)
    second.crash()
    second.plan = settle(Plan(seed=1, wide=0))
    second.start()
    await world.until(lambda: live_names(first) == ["h1"], 10)
    await world.until(lambda: "seed differs" in problems(first).get(second.id, ""), 10)


@simulated
async def test_the_dead_expire_and_a_restarted_peer_counts_once():
    world = federation("ab", "ab", "ab", min_peers=9)
    first, _, third = world.hosts
    await world.until(lambda: len(live_names(first)) == 3)
    third.crash()
    await world.until(lambda: all(live_names(host) == ["h1", "h2"] for host in world.running), 5)
    await world.until(lambda: "can't be reached" in problems(first).get(third.id, ""), 5)
    third.start()
    await world.until(lambda: all(live_names(host) == ["h1", "h2", "h3"] for host in world.hosts), 10)
    assert not problems(first)


@simulated
async def test_a_peer_that_leaves_is_gone_at_once_and_is_no_problem():
    world = federation("ab", "ab", min_peers=9)
    first, second = world.hosts
    await world.until(lambda: len(live_names(first)) == len(live_names(second)) == 2)
    await second.node.leave()
    second.crash()
    assert live_names(first) == ["h1"]
    await asyncio.sleep(20)
    assert not problems(first)
    second.start(join=[])
    await world.until(lambda: len(live_names(first)) == 2, 10)


@simulated
async def test_each_of_many_probes_only_a_few_and_all_learn_of_a_death():
    world = federation(*[""] * 24)
    await world.until(lambda: all(len(live_names(host)) == 24 for host in world.hosts))
    await world.until(lambda: not any(host.membership.has_news for host in world.hosts))
    first, probed = world.hosts[0], []
    world.network.taps.append(
        lambda address, request, _: request.sender == first.id and probed.append(address)
    )
    await asyncio.sleep(20)
    assert 19 <= len(probed) <= 21 and len(set(probed)) == 5
    first.crash()
    await world.until(lambda: all(len(live_names(host)) == 23 for host in world.running), 12)


@simulated
async def test_a_first_run_waits_for_as_many_as_any_member_expects():
    world = federation("ab", "ab")
    world.hosts[1].node.expect(3)
    await asyncio.sleep(20)
    assert all("2 of 3 peers" in detail(host) for host in world.hosts)
    world.hosts[1].node.expect(0)
    await world.until(lambda: world.settled)


@simulated
async def test_two_members_never_show_the_same_name():
    world = federation(min_peers=9)
    for _ in range(3):
        host = world.add()
        host.name = "laptop-data"
        host.start()
    await world.until(lambda: all(len(live_names(host)) == 3 for host in world.hosts))
    views = [host.membership.names() for host in world.hosts]
    assert views[0] == views[1] == views[2] and len(set(views[0].values())) == 3


@simulated
async def test_a_lossy_network_causes_no_false_death(caplog):
    world = federation(*["ab"] * 6, min_peers=9)
    await world.until(lambda: all(len(live_names(host)) == 6 for host in world.hosts))
    world.network.conditions = Conditions(loss=0.2, duplication=0.1, delay_s=0.2)
    with caplog.at_level("INFO"):
        await asyncio.sleep(60)
        assert world.network.faults["loss"] > 50 and "stopped answering" not in caplog.text
        world.hosts[0].crash()
        await world.until(lambda: "h1 stopped answering" in caplog.text, 15)


@pytest.mark.parametrize(("delay_s", "is_given_up"), [(0.01, True), (1.0, False)])
@simulated
async def test_a_silence_of_eight_seconds_is_a_death_only_where_answers_are_quick(
    delay_s, is_given_up, caplog
):
    caplog.set_level("INFO")
    world = federation("", "", "")
    await world.until(lambda: all(len(live_names(host)) == 3 for host in world.hosts))
    world.network.conditions = Conditions(delay_s=delay_s)
    await asyncio.sleep(10)
    world.separate(world.hosts[:1])
    await asyncio.sleep(8)
    assert world.network.faults["cut"] and ("stopped answering" in caplog.text) == is_given_up


@simulated
async def test_a_record_that_could_never_be_refuted_is_ignored():
    world = federation("ab", "ab", min_peers=9)
    first, second = (host.membership for host in world.hosts)
    await world.until(lambda: first.is_live(second.me.id))
    first.hear(Rumour(structs.replace(second.me, incarnation=2**62, left=True)))
    assert first.is_live(second.me.id)
    first.hear(Rumour(structs.replace(second.me, incarnation=2**40, left=True)))
    assert not first.is_live(second.me.id)
    await world.until(lambda: first.is_live(second.me.id), 30)
