"""The real mesh and protocol, over wires in virtual time."""

import asyncio

import msgspec
import pytest
from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.network.admission.certificates import Signer
from fedp2p.network.admission.register import Register, RegisterEntry
from fedp2p.network.admission.signed_records import SignedRecord
from fedp2p.network.mesh import channels, frames, pathfinder, pipes
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.environment import Unreachable
from fedp2p.protocol.messages import Chunk, Envelope, Nudge, Ping
from fedp2p.protocol.records import Position, Rumour
from tests.harness import invited
from tests.harness.invited import InvitedWorld
from tests.harness.network import Conditions
from tests.harness.storm import simulate
from tests.harness.world import World
from tests.simulated import aggregator_of, live_names, simulated

STORM_SEED = 5  # one that has every kind of mishap
LABELS = tuple("confidential-label-" + letter for letter in "ab")


def mesh_of(reachable, hidden, data_on_relays=True, started=True, seed=0, way="invitation", **plan):
    world = InvitedWorld(
        World(Plan(**{"wide": 0, "epochs": 8, "rate": 0.05, **plan}), seed, min_peers=3), way
    )
    for number in range(reachable + hidden):
        host = world.add(LABELS if data_on_relays or number >= reachable else "")
        host.dialable = number < reachable
    for host in world.hosts if started else ():
        host.start()
    return world


async def all_met(world):
    await world.until(lambda: all(len(host.membership.live) == len(world.hosts) for host in world.hosts), 20)


async def longest_stall(world, hosts, rounds=12):
    target, stalls = max(host.round for host in hosts) + rounds, []
    while (reached := min(host.round for host in hosts)) < target:
        stalls.append(await world.until(lambda: min(host.round for host in hosts) > reached, 60, 0.05))
    return max(stalls)


@pytest.mark.parametrize(("mode", "way"), list(zip(["aggregate", "gossip"] * 2, invited.WAYS, strict=True)))
@simulated
async def test_members_that_only_dial_out_train_through_a_relay_that_reads_nothing(mode, way, monkeypatch):
    relayed, decrypted = [], []
    for kind, seen in ((channels.Channel, relayed), (pipes.TlsPipe, decrypted)):

        async def tapped(self, read=kind.read, seen=seen):
            seen.append(await read(self))
            return seen[-1]

        monkeypatch.setattr(kind, "read", tapped)
    world = mesh_of(1, 3, data_on_relays=False, way=way, mode=mode, epochs=4)
    relay, one, other, _ = world.hosts
    await world.until(lambda: world.settled)
    assert relay.round > 12 and (one.path_to(relay), one.path_to(other)) == ("direct", relay.name)
    assert all(host.journal.disclosure.masked for host in world.hosts[1:])
    assert {host.member.links.sole_relay(host.id) for host in world.hosts} == {relay.id}
    label = LABELS[0].encode()
    assert label in b"".join(decrypted) and len(relayed) > 100 and label not in b"".join(relayed)


@simulated
async def test_a_member_that_can_be_dialled_aggregates_and_a_direct_path_replaces_a_relay():
    world = mesh_of(1, 3, seed=2)
    await world.until(lambda: world.hosts[0].round > 2)
    assert aggregator_of(world) is world.hosts[0] and world.hosts[0].id != min(h.id for h in world.hosts)
    _, one, other, _ = world.hosts
    one.dialable = True
    await world.until(lambda: other.path_to(one) == "direct", 30)
    await world.until(lambda: all(link.is_direct for link in other.member.links.of(one.id)), 90)


@pytest.mark.parametrize("silently", [False, True])
@simulated
async def test_a_second_relay_takes_over_and_nobody_else_is_lost(silently, caplog):
    caplog.set_level("INFO")
    world = mesh_of(2, 3, data_on_relays=False, epochs=30)
    hidden = world.hosts[2:]
    await world.until(lambda: hidden[0].round > 3)
    assert hidden[0].member.links.sole_relay(hidden[0].id) is None
    aggregator = aggregator_of(world)
    in_use = next(aggregator.path_to(host) for host in hidden if host is not aggregator)
    relay = next(host for host in world.hosts if host.name == in_use)
    if silently:
        relay.lose_connections()
        relay.dialable = False
    relay.crash()
    assert await longest_stall(world, hidden) < 10
    assert not any(f"{host.name} stopped answering" in caplog.text for host in hidden)


@simulated
async def test_a_killed_member_is_given_up_at_once_though_a_relayed_link_to_it_was_the_last_to_end():
    world = mesh_of(4, 0, epochs=60, seed=2, way="key")
    await world.until(lambda: world.hosts[0].round > 10)
    (killed := aggregator_of(world)).crash()
    await world.until(lambda: not any(host.membership.is_live(killed.id) for host in world.running), 2)
    assert any(host.member.links.routes[killed.id].relay_id for host in world.running)


@simulated
async def test_a_member_whose_connections_vanish_is_back_before_it_is_given_up(caplog):
    caplog.set_level("INFO")
    world = mesh_of(1, 2, epochs=30)
    await world.until(lambda: world.hosts[0].round > 3)
    world.hosts[1].lose_connections()
    assert 1 < await longest_stall(world, world.hosts) < 10
    assert "stopped answering" not in caplog.text


@simulated
async def test_a_removal_cuts_live_connections_and_reaches_a_member_that_was_apart():
    world = mesh_of(2, 2, epochs=16)
    founder, removed, apart, *rest = world.hosts
    await world.until(lambda: founder.round > 2)
    world.network.cuts |= {(apart.address, founder.address), (apart.address, removed.address)}
    founder.remove(removed)
    assert await world.until(lambda: all(removed.name not in live_names(h) for h in [founder, *rest])) < 1
    assert await world.until(lambda: removed.member.mesh.is_removed) < 5
    assert removed.id not in apart.register.removed
    world.network.cuts.clear()
    await world.until(lambda: removed.id in apart.register.removed, 20)

    removed.crash()
    removed.register = Register(founder.register.root, founder.register.proof_of_admission(removed.id))
    removed.register.merge(signed_record for signed_record, _ in founder.register.whereabouts.values())
    removed.start()  # as from a backup, which knows of no removal
    await world.until(lambda: removed.member.mesh.is_removed, 20)
    await world.until(lambda: all(host.state.done for host in [founder, apart, *rest]))
    assert removed.state.model_hash != founder.state.model_hash == apart.state.model_hash


@simulated
async def test_a_call_that_arrives_just_before_its_callers_removal_is_not_heard(monkeypatch):
    world = mesh_of(3, 0, epochs=60)
    founder, removed, _ = world.hosts
    await all_met(world)

    async def receive_then_remove(self, receive=channels.Channel.receive):
        frame = await receive(self)
        streams = [link.channels.urgent for link in founder.member.links.of(removed.id)]
        if self in streams and isinstance(frame, frames.Call):
            asyncio.get_running_loop().call_soon(founder.remove, removed)
        return frame

    monkeypatch.setattr(channels.Channel, "receive", receive_then_remove)
    await world.until(lambda: removed.member.mesh.is_removed, 20)
    assert not world.errors


@simulated
async def test_the_removal_of_the_only_relay_still_gets_through_it():
    world = mesh_of(1, 2)
    relay, admin, other = world.hosts
    relay.register.promote(admin.id, relay.signer)
    await all_met(world)
    admin.remove(relay)
    await world.until(lambda: all(relay.id in host.register.removed for host in world.hosts), 5)
    await world.until(lambda: not other.member.links.all, 5)


@simulated
async def test_a_member_can_not_speak_as_another():
    world = mesh_of(3, 0, epochs=60)
    listener, liar, victim = world.hosts
    await all_met(world)
    heard = []
    world.network.taps.append(
        lambda address, request, _: address == listener.address and heard.append(request)
    )
    own, theirs = liar.node.me, structs.replace(victim.node.me, incarnation=2**40, left=True)
    with pytest.raises(Unreachable):
        await liar.call(listener.id, lie := Envelope(victim.id, listener.id, Position(), Nudge()), 5)
    invented = structs.replace(own, id="0" * 64, name="invented")
    renamed = structs.replace(own, name=victim.name, incarnation=2**40)
    forged = [
        Rumour(structs.replace(one, signature=liar.signer.key.sign(one.signed_part)))
        for one in (theirs, invented, renamed)
    ]
    await liar.call(listener.id, rumour := liar.rpc.envelope(listener.id, Ping(own, 0, tuple(forged))), 5)
    assert rumour in heard and lie not in heard
    assert live_names(listener) == ["h1", "h2", "h3"]
    assert listener.membership.entries[victim.id].member.incarnation < 2**40


@simulated
async def test_a_certificate_from_a_member_without_the_right_opens_no_link():
    world = mesh_of(2, 0, started=False)
    founder, member = world.hosts
    known = list(founder.register.signed_records.values())
    guest = world.add(LABELS)
    founder.register = Register(founder.register.root, known)  # it admitted no guest
    key = guest.signer.key
    guest.signer = Signer(
        member.signer.certify("guest", guest.id, key.public_key().public_bytes_raw(), "yes"), key
    )
    guest.register = Register(founder.register.root, known)
    guest.register._enter(RegisterEntry(SignedRecord(guest.signer.certificate.der), guest.signer.certificate))
    for host in world.hosts:
        host.start()
    await world.until(lambda: "does not know" in guest.member.pathfinder.problem_with(founder.id), 20)
    assert not guest.member.links.all and guest.id not in founder.register.certificates


@pytest.mark.parametrize("is_relayed", [False, True])
@pytest.mark.parametrize("kilobits", [128, 1000])
@simulated
async def test_on_a_slow_link_heartbeats_pass_long_messages_and_nobody_is_given_up(
    kilobits, is_relayed, caplog
):
    caplog.set_level("INFO")
    world = mesh_of(*((1, 4) if is_relayed else (5, 0)), started=False)
    world.min_peers, world.network.conditions = 99, Conditions(bytes_per_s=125 * kilobits)
    for host in world.hosts:
        host.start()
    await all_met(world)
    await asyncio.sleep(15)
    _, sender, *others = world.hosts
    chunk, began = Chunk(bytes(400 * kilobits)), now()
    calls = (sender.call(one.id, sender.rpc.envelope(one.id, chunk), 30) for one in others)
    assert all(reply.message.kind == "invalid" for reply in await asyncio.gather(*calls))
    assert 9 < now() - began < 45 and "stopped answering" not in caplog.text


@simulated
async def test_idle_links_end_and_a_lone_hidden_member_is_still_found_through_a_hub(monkeypatch):
    monkeypatch.setattr(pathfinder, "IDLE_S", 12)
    world = mesh_of(13, 1, data_on_relays=False)
    *reachable, hidden = world.hosts
    await all_met(world)
    await asyncio.sleep(2 * pathfinder.IDLE_S)
    apart = [host for host in reachable if not host.path_to(hidden)]
    assert apart
    await apart[0].call(hidden.id, apart[0].rpc.envelope(hidden.id, Nudge()), 5)
    assert apart[0].path_to(hidden) not in (None, "direct")


def piece(data, channel=channels.URGENT):
    return channels.HEADER.pack(channel, len(data)) + data


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (channels.HEADER.pack(channels.BULK, 2**31), "piece that is too long"),
        (piece(channels.LENGTH.pack(2**31), channels.BULK), "frame that is too long"),
        (piece(channels.LENGTH.pack(1) + b"\xc1"), "can't be read"),
        (
            piece(channels.LENGTH.pack(11) + msgspec.msgpack.encode(frames.Rejection("used"))[:11]),
            "can't be read",
        ),
        (b"".join(piece(b"x", 5 + 2 * number) for number in range(channels.MAX_CHANNELS)), "too many"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@simulated
async def test_a_bad_piece_ends_its_link_and_nothing_else(data, problem):
    world = mesh_of(1, 1)
    relay, member = world.hosts
    await all_met(world)
    await member.member.links.best(relay.id).channels._tls.write(data)
    await world.until(lambda: problem in relay.member.mesh.problems.get(member.id, ""), 5, poll_s=0.005)
    await world.until(lambda: relay.path_to(member), 5)


def test_a_storm_has_hidden_members_dying_relays_and_removals():
    assert set(+simulate(STORM_SEED, "aggregate", invited=True).faults) >= set(invited.FAULTS)


@simulated
async def test_a_relay_that_publishes_a_wrong_address_is_still_found_where_it_was():
    world = mesh_of(1, 1)
    relay, member = world.hosts
    await all_met(world)
    relay.register.place((), relay.signer)
    relay.member.mesh.register_changed()
    await world.until(lambda: not member.register.addresses_of(relay.id))
    (link,) = member.member.links.all
    member.lose_connections()
    await world.until(lambda: member.member.links.best(relay.id) not in (None, link), 20)


@simulated
async def test_a_restored_member_learns_of_a_removal_and_outbids_its_own_later_starts():
    world = mesh_of(4, 0, epochs=1)
    founder, restored, _, removed = world.hosts
    await world.until(lambda: world.settled)
    backup = list(restored.register.signed_records.values()), restored.checkpoint, restored.boots
    for _ in range(2):
        restored.crash()
        restored.start()
        await world.until(lambda: world.settled)
    restored.crash()
    founder.remove(removed)
    await world.until(lambda: removed.member.mesh.is_removed)
    world.hosts.remove(removed)
    signed_records, restored.checkpoint, restored.boots = backup
    restored.register = Register(founder.register.root, signed_records)
    assert removed.id in restored.register.members
    restored.start()
    await all_met(world)
    await world.until(lambda: founder.membership.entries[restored.id].member == restored.node.me, 20)
    assert removed.id in restored.register.removed and removed.name not in live_names(restored)
