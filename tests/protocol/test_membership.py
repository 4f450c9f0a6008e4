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
async def test_a_lone_peer_says_what_it_waits_for_and_may_join_itself():
    world = federation("ab")
    host = world.hosts[0]
    host.handshake.suggest(host.address)
    await asyncio.sleep(10)
    assert host.situation.phase == "waiting"
    assert "1 of 2 peers" in detail(host) and "--join" in detail(host)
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
    await world.until(lambda: "seed differs" in problems(first).get(second.address, ""), 10)


@simulated
async def test_the_dead_expire_and_a_restarted_peer_counts_once(caplog):
    world = federation("ab", "ab", "ab", min_peers=9)
    first, _, third = world.hosts
    await world.until(lambda: len(live_names(first)) == 3)
    third.crash()
    await world.until(lambda: all(live_names(host) == ["h1", "h2"] for host in world.running), 5)
    await world.until(lambda: "can't be reached" in problems(first).get(third.address, ""), 5)
    third.start()
    await world.until(lambda: all(live_names(host) == ["h1", "h2", "h3"] for host in world.hosts), 10)
    assert not problems(first) and "dial this peer back" not in caplog.text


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
async def test_a_peer_that_cannot_be_dialled_is_told_so_with_the_address_tried():
    world = federation("ab", "ab")
    hidden = world.add()
    world.network.cuts |= {(host.address, hidden.address) for host in world.hosts}
    hidden.start()
    await asyncio.sleep(20)
    assert world.network.faults["cut"]
    assert f"can't dial this peer back at {hidden.address}" in problems(hidden)["h1:1"]
    assert "--advertise" in problems(hidden)["h1:1"]
    assert "firewall" in problems(world.hosts[0])[hidden.address]
    assert live_names(hidden) == ["h3"] and hidden.state is None
    assert world.hosts[0].round > 5


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@pytest.mark.parametrize("seed", range(3))
@simulated
async def test_a_one_way_link_is_relayed_so_every_label_has_its_say(mode, seed):
    world = federation("a", "b", "c", "c", mode=mode, seed=seed)
    world.network.cuts |= {("h1:1", "h2:1"), ("h2:1", "h3:1"), ("h3:1", "h1:1")}
    await world.until(lambda: world.settled, 120)
    assert world.network.faults["cut"]
    assert world.hosts[0].state.model.labels == ("a", "b", "c")


@simulated
async def test_a_member_is_found_at_whichever_of_its_addresses_works():
    world = federation("ab", "ab", "ab", epochs=30)
    mover = world.hosts[2]
    await world.until(lambda: mover.round >= 3)
    node = world.network.nodes.pop(mover.address)
    mover.address = "elsewhere:1"
    world.network.nodes[mover.address] = node
    node.moved_to(("docker:1", "elsewhere:1"))
    await world.until(lambda: world.settled)
    assert world.hosts[0].membership.entries[node.me.id].address == "elsewhere:1"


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


@simulated
async def test_an_address_that_only_a_stranger_named_is_forgotten():
    world = federation("ab")
    handshake = world.hosts[0].handshake
    handshake.suggest("stranger:1")
    handshake.suggest("joined:1", kept=True)
    await asyncio.sleep(10)
    assert set(handshake.problems()) == {"stranger:1", "joined:1"}
    await asyncio.sleep(700)
    assert set(handshake.problems()) == {"joined:1"}
