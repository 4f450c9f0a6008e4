"""Who becomes a member, on the real mesh in virtual time."""

import asyncio

import pytest
from msgspec import structs

from fedp2p.config.plan import Plan, settle
from fedp2p.network.admission.register import Register
from fedp2p.network.admission.ways import Ways
from fedp2p.network.mesh import pipes
from tests.harness.invited import InvitedWorld
from tests.harness.world import World
from tests.simulated import live_names, simulated

LABELS = tuple("confidential-label-" + letter for letter in "ab")


def strangers(count, min_peers=99, ways=None):
    """They know each other's addresses, as by mDNS."""
    world = InvitedWorld(World(Plan(wide=0, epochs=2, rate=0.05, federation="ward"), 0, min_peers), "key")
    for number in range(count):
        world.add(LABELS).ways = ways[number] if ways else Ways()
    for host in world.hosts:
        host.start(join=world.hosts)
    return world


def pending(host):
    return sorted(one.name for one in host.member.mesh.strangers.pending)


def members(host):
    return sorted(one.name for one in host.register.members.values())


def both_accept(one, other):
    one.accept(other)
    other.accept(one)


@pytest.mark.parametrize("who_says_yes", ["nobody", "the stranger", "the member"])
@simulated
async def test_until_both_say_yes_a_peer_tells_only_its_name(who_says_yes, monkeypatch):
    world, read = strangers(3, min_peers=2), []
    member, fellow, stranger = world.hosts

    async def tapped(self, original=pipes.TlsPipe.read):
        data = await original(self)
        contexts = stranger.member.mesh.contexts
        read.append((self._tls.context in (contexts.server, contexts.client), data))
        return data

    monkeypatch.setattr(pipes.TlsPipe, "read", tapped)
    both_accept(member, fellow)
    if who_says_yes != "nobody":
        (stranger.accept(member) if who_says_yes == "the stranger" else member.accept(stranger))
    await world.until(lambda: member.state and member.state.done)
    await asyncio.sleep(3)
    told, between_members = (b"".join(data for its, data in read if its == side) for side in (True, False))
    secrets = [LABELS[0].encode(), b"ward", *([member.id.encode()] * (who_says_yes != "the member"))]
    assert all(word in between_members and word not in told for word in secrets) and b"h1" in told
    assert (members(member), members(stranger), stranger.state) == (["h1", "h2"], ["h3"], None)
    assert pending(fellow) == ([] if who_says_yes == "the member" else ["h3"])


@simulated
async def test_ten_need_one_answer_on_the_first_and_one_yes_each_to_any_member():
    world = strangers(10)
    first, second, *rest = world.hosts
    await world.until(lambda: all(len(pending(host)) == 9 for host in world.hosts), 20)
    for host in world.hosts[1:]:
        first.accept(host)
        host.accept(first if host is second else second)
    await world.until(
        lambda: all(len(live_names(host)) == 10 and not pending(host) for host in world.hosts), 30
    )
    await world.until(lambda: len({host.register.digest for host in world.hosts}) == 1, 5)
    rest[0].crash()
    rest[0].register = Register(rest[0].register.root, rest[0].register.signed_records.values(), False)
    rest[0].start(join=[])
    await world.until(lambda: len(live_names(rest[0])) == 10, 10)


@simulated
async def test_two_groups_become_one_by_one_yes_each_and_any_member_may_remove():
    world = strangers(4)
    a, b, c, d = world.hosts
    both_accept(a, b)
    both_accept(c, d)
    await world.until(lambda: all(len(live_names(host)) == 2 for host in world.hosts), 20)
    both_accept(b, c)
    await world.until(lambda: all(len(live_names(host)) == 4 for host in world.hosts), 20)
    d.remove(b)  # through which the first knows all the others
    await world.until(lambda: b.member.mesh.is_removed, 5)
    await asyncio.sleep(12)
    assert [members(host) == live_names(host) == ["h1", "h3", "h4"] for host in (a, c, d)] == [True] * 3
    assert not any(map(pending, (a, c, d)))


@simulated
async def test_a_removed_members_later_yes_admits_nobody_and_its_guest_can_still_be_accepted():
    world = strangers(3)
    member, removed, guest = world.hosts
    both_accept(member, removed)
    await world.until(lambda: len(live_names(member)) == 2, 20)
    world.separate([member])
    member.remove(removed)
    await asyncio.sleep(5)
    both_accept(removed, guest)
    await world.until(lambda: members(guest) == ["h1", "h2", "h3"], 20)
    world.network.cuts.clear()
    await world.until(lambda: removed.member.mesh.is_removed and pending(member) == ["h3"], 60)
    assert members(member) == ["h1"]
    member.accept(guest)
    await world.until(lambda: live_names(member) == live_names(guest) == ["h1", "h3"], 30)


@simulated
async def test_members_of_one_name_add_their_fingerprints_to_it():
    world = InvitedWorld(World(Plan(wide=0, epochs=1), min_peers=3), "open")
    for name in ("twin", "twin", "other"):
        host = world.add(LABELS)
        host.register.place((host.address,), host.signer, name)
        host.name = name
        host.start()
    await world.until(lambda: world.settled)
    names = sorted(["other", *(f"twin-{host.fingerprint:.4}" for host in world.hosts[:2])])
    assert sorted(one.name for one in host.state.attendance.members) == names
    assert sorted(host.register.names().values()) == names == live_names(host)


@simulated
async def test_each_side_needs_its_own_way_to_say_yes():
    key, other = Ways(key=bytes(32)), Ways(key=bytes([1]) * 32)
    world = strangers(5, ways=[key, key, other, Ways(open=True), Ways()])
    await asyncio.sleep(3)
    assert [members(host) for host in world.hosts] == [["h1", "h2"], ["h1", "h2"], ["h3"], ["h4"], ["h5"]]
    assert pending(world.hosts[3]) == [] and pending(world.hosts[0]) == ["h3", "h4", "h5"]
    world.hosts[4].accept(world.hosts[3])
    await world.until(lambda: live_names(world.hosts[3]) == ["h4", "h5"], 10)
    assert world.hosts[4].register.ways == {"yes", "open"}


@simulated
async def test_peers_that_can_not_train_together_admit_nobody_and_both_say_why():
    world = strangers(2)
    one, other = world.hosts
    other.plan = settle(structs.replace(world.plan, seed=7))
    both_accept(one, other)
    await asyncio.sleep(10)
    for host in world.hosts:
        assert members(host) == [host.name] and "seed differs" in host.member.mesh.strangers.all[0].problem


@simulated
async def test_a_changed_key_shuts_out_a_member_that_still_holds_this_peers_signature():
    world = strangers(2, ways=[Ways(key=bytes(32))] * 2)
    one, other = world.hosts
    await world.until(lambda: len(live_names(one)) == 2, 20)
    one.crash()
    records, lapsed = one.register.signed_records.values(), [one.ways.key_way]
    one.ways, one.register = Ways(key=bytes([1]) * 32), Register(one.register.root, records, False, lapsed)
    one.start(join=[])
    await world.until(lambda: pending(one) == ["h2"] and live_names(other) == ["h2"], 20)
    assert members(one) == ["h1"]


@pytest.mark.parametrize("meets", ["the original", "a third"])
@simulated
async def test_the_later_of_two_processes_with_one_key_learns_that_it_is_the_copy(meets):
    world = strangers(2, ways=[Ways(open=True)] * 2)
    third, original = world.hosts
    await world.until(lambda: len(live_names(third)) == 2, 20)
    if meets == "the original":
        third.crash()
    copy = original.new_member()
    copy.pathfinder.introduce(original.address)
    if meets == "a third":
        copy.pathfinder._introductions.clear()
    dialling = asyncio.create_task(copy.pathfinder.run())
    await world.until(lambda: copy.mesh.is_copy, 20)
    assert not original.member.mesh.is_copy and not copy.links.all
    dialling.cancel()
