"""Terms and sums that are damaged on their way, in both modes."""

from collections import defaultdict

import numpy as np
import pytest
from msgspec import structs

from fedp2p.protocol.messages import Gathered, Term
from fedp2p.protocol.records import Announcement, Position
from fedp2p.protocol.sums.kinds import append_checksum, is_sound
from tests.simulated import aggregator_of, learnt, others, record_steps, refereed, simulated


@pytest.mark.parametrize("dtype", ["<i1", "<i2", "<i4", "<i8"])
def test_a_checksum_survives_adding_and_shows_a_changed_missing_or_stale_term(dtype):
    announcement = Announcement("a" * 64, Position(), 1, "step", ())
    terms = np.random.default_rng(0).integers(-(2**63), 2**63, (3, 101)).astype(dtype)
    first, second, third = (append_checksum(term.copy(), announcement) for term in terms)
    stale = append_checksum(terms[2].copy(), structs.replace(announcement, attempt=0))
    assert is_sound(first + second + third, announcement, 3) and not is_sound(first + second, announcement, 3)
    assert not is_sound(first + second + stale, announcement, 3)
    third[17] ^= 1
    assert not is_sound(first + second + third, announcement, 3)


def spoil_one(world, kind, spoil, stage="step"):
    """The next such answer that crosses the network is changed. Fills with that answer."""
    spoilt, earlier = [], defaultdict(list)
    for host in world.hosts:

        async def call(address, envelope, timeout_s, call=host.call):
            reply = await call(address, envelope, timeout_s)
            if isinstance(reply.message, kind) and envelope.message.announcement.stage == stage:
                earlier[address].append(reply.message)
                if not spoilt and len(earlier[address]) > (6 if stage == "step" else 0):
                    spoilt.append(spoil(reply.message, earlier[address][-2:][0]))
                    return structs.replace(reply, message=spoilt[0])
            return reply

        host.call = call
    return spoilt


def with_bytes(message, data):
    return structs.replace(message, blob=structs.replace(message.blob, first=data, size=len(data)))


FLAWS = {
    "short": lambda message, _: with_bytes(message, message.blob.first[:-2]),
    "flipped": lambda message, _: with_bytes(
        message, bytes([message.blob.first[0] ^ 4]) + message.blob.first[1:]
    ),
    "stale": lambda message, earlier: with_bytes(message, earlier.blob.first),
}


@pytest.mark.parametrize(
    ("kind", "spoil"),
    [
        *((kind, flaw) for kind in (Term, Gathered) for flaw in FLAWS.values()),
        (Gathered, lambda message, _: structs.replace(message, seconds={"f" * 64: 0.0})),
    ],
)
@simulated
async def test_a_bad_term_or_sum_costs_one_groups_step_and_is_counted(kind, spoil):
    world = refereed(*["ab"] * 8, epochs=16)
    steps, spoilt = record_steps(world), spoil_one(world, kind, spoil)
    await world.until(lambda: spoilt)
    count = len(steps)
    await world.until(lambda: len(steps) > count + 6)
    present = [len(participants.shard_ids) for _, participants in steps]
    assert present.count(4) == 1 and present[-1] == 8
    assert sum(host.node.view().refused_messages for host in world.hosts) == 1


@pytest.mark.parametrize("spoil", FLAWS.values())
@pytest.mark.parametrize("robust", ["off", "median"])
@simulated
async def test_in_aggregate_mode_a_bad_term_costs_one_attempt_and_is_counted(robust, spoil, caplog):
    world = refereed(*["ab"] * 4, mode="aggregate", robust=robust, epochs=16)
    spoilt = spoil_one(world, Term, spoil)
    await world.until(lambda: world.settled)
    assert spoilt and caplog.text.count("thrown away") == 1 and learnt(world)
    assert sum(host.node.view().refused_messages for host in world.hosts) == 1


@pytest.mark.parametrize("robust", ["off", "median"])
@simulated
async def test_a_member_whose_updates_all_arrive_damaged_is_named_only_if_terms_are_kept_apart(
    robust, caplog
):
    world = refereed(*["ab"] * 4, mode="aggregate", robust=robust, epochs=16)
    await world.until(lambda: world.hosts[0].round >= 2)
    broken = others(world, aggregator_of(world))[0]
    answer = broken.contributor.answer

    async def damaged(sender, request):
        reply = await answer(sender, request)
        is_update = isinstance(reply, Term) and request.announcement.stage == "step"
        return FLAWS["flipped"](reply, None) if is_update else reply

    broken.contributor.answer = damaged
    await world.until(lambda: world.settled, 900)
    named = f"because of {broken.name}: its term has the wrong checksum" in caplog.text
    failed = "checksum is wrong" in broken.state.progress.failure
    assert (named, failed) == (robust == "median", robust == "off")


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_a_damaged_term_of_the_heads_sum_is_asked_for_again(mode, noiseless):
    calm = refereed(*"aabbccab", mode=mode, tune="head", epochs=None)
    await calm.until(lambda: calm.settled)
    world = refereed(*"aabbccab", mode=mode, tune="head", epochs=None)
    spoilt = spoil_one(world, Term, FLAWS["flipped"], "solve")
    await world.until(lambda: world.settled)
    assert spoilt and world.hosts[0].state.model_hash == calm.hosts[0].state.model_hash
    assert sum(host.node.view().refused_messages for host in world.hosts) == 1
