"""Masks, noise and the budget, seen from an aggregator that keeps all that it is sent."""

import asyncio
import math
from collections import defaultdict
from itertools import permutations
from random import Random

import numpy as np
import pytest
from msgspec import structs
from prv_accountant import GaussianMechanism, PRVAccountant

from fedp2p.config.plan import Plan
from fedp2p.errors import Failure
from fedp2p.experiment.simulation.world import MemoryJournal
from fedp2p.privacy.budget import Budget, delta_for
from fedp2p.privacy.disclosure import DELTA, Cover
from fedp2p.privacy.fixed_point import Wide
from fedp2p.privacy.masks import Masker
from fedp2p.protocol.messages import Contribute, Refused, Term
from fedp2p.protocol.records import Announcement, Position, Seat
from fedp2p.protocol.sums import source
from fedp2p.protocol.sums.kinds import checksum_size
from fedp2p.strategies.learner import Turn
from tests.harness.referee import Referee
from tests.simulated import (
    accuracy,
    aggregator_of,
    detail,
    federation,
    learnt,
    others,
    record_terms,
    simulated,
    warnings,
)


@pytest.fixture
def plain_and_masked(monkeypatch):
    """Fills with each announcement's terms, by member, before and after masking, less their checksums."""
    seen, mask = defaultdict(dict), Masker.mask

    def recording(self, term, announcement, member_ids):
        plain = term.copy()
        mask(self, term, announcement, member_ids)
        values = slice(-checksum_size(term.dtype))
        seen[announcement][self.member_id] = plain[values], term[values].copy()

    monkeypatch.setattr(Masker, "mask", recording)
    return seen


def isolated_terms(seen):
    """The announcements whose sum, less another's, comes within rounding of one member's term.

    The aggregator is given every term that was ever made, even one that came too late to count. It
    undoes the weights of a mean, and takes apart a sum of two tallies.
    """
    sums = []
    for said, terms in seen.items():
        masked = [masked for _, masked in terms.values()]
        scale = sum(seat.weight > 0 for seat in said.roster) if said.stage == "step" else 1
        total = np.sum(masked, axis=0, dtype=masked[0].dtype)
        parts = [
            scale * np.reshape(one, (1 + said.rescoring, -1)).astype(float)
            for one in (total, *(plain for plain, _ in terms.values()))
        ]
        sums += [(said, whole, plains) for whole, *plains in zip(*parts, strict=True)]
    return [
        one
        for (one, whole, plains), (other, less, _) in permutations(sums, 2)
        if one.stage == other.stage and len(one.roster) > len(other.roster)
        for plain in plains
        if plain.any() and np.abs(whole - less - plain).max() <= 40
    ]


async def drop_a_late_member_in(stage, world):
    """Its term reaches the aggregator, which carries on as if it had not."""
    dropped = []

    def strike(address, request, reply):
        said = request.message.announcement if isinstance(request.message, Contribute) else None
        if said and said.stage == stage and isinstance(reply.message, Term) and not dropped:
            dropped.append(next(host for host in world.hosts if host.address == address))
            dropped[0].crash()
            world.network.cuts.add((aggregator_of(world).address, address))

    world.network.taps.append(strike)
    await world.until(lambda: dropped)
    await world.until(lambda: world.settled)


@pytest.mark.parametrize("stage", ["solve", "step", "score"])
@simulated
async def test_no_two_sums_isolate_a_term_across_drop_outs_and_retries(stage, plain_and_masked):
    world = federation(*["ab"] * 5, epochs=3)
    await drop_a_late_member_in(stage, world)
    assert {len(said.roster) for said in plain_and_masked} == {5, 4}
    assert not isolated_terms(plain_and_masked)
    for terms in plain_and_masked.values():
        assert all((plain != masked).mean() > 0.8 for plain, masked in terms.values())


@pytest.mark.parametrize("stage", ["solve", "step", "score"])
@simulated
async def test_the_same_attack_works_once_the_same_rows_may_be_summed_twice(
    stage, plain_and_masked, monkeypatch, noiseless
):
    monkeypatch.setattr(source.TermSource, "claim", lambda *_: None)
    monkeypatch.setattr(source.TermSource, "_next_turn", lambda _, rows: Turn(0, 0, 8))
    await drop_a_late_member_in(stage, federation(*["ab"] * 5, epochs=3))
    assert isolated_terms(plain_and_masked)


@pytest.mark.parametrize("plan", [{}, {"mode": "gossip"}, {"masking": "off"}, {"robust": "clip"}], ids=str)
@simulated
async def test_the_heads_noise_comes_from_the_injected_generator_and_not_from_the_plans_seed(plan):
    async def head(noise):
        world = federation(tune="head", epochs=None, **plan)
        world.noise = Random(noise)
        for _ in range(3):
            world.add().start()
        await world.until(lambda: world.settled)
        return world.hosts[0].state.model_hash

    assert await head(1) == await head(1) != await head(2)


@simulated
async def test_a_failed_head_sum_is_repeated_with_every_row(plain_and_masked):
    world = federation(*["ab"] * 4)
    await drop_a_late_member_in("solve", world)
    solves = [
        [(seat.turn, seat.held_back) for seat in said.roster]
        for said in plain_and_masked
        if said.stage == "solve"
    ]
    assert solves == [[(40, 0)] * 4, [(40, 0)] * 3]
    assert world.running[0].state.model.feature_scaling[0].all() and learnt(world)


@pytest.mark.parametrize(
    ("sizes", "plan"),
    [([5000, 50, 50], {"masking": "required"}), ([5000, 50, 50], {}), ([40] * 8, {"fraction": 0.3})],
)
@simulated
async def test_uneven_sizes_and_a_fraction_leave_every_sum_covered(sizes, plan):
    world = federation(epochs=1 if sizes[0] > 40 else 4, **plan)
    Referee(world, sound_network=True)
    for rows in sizes:
        world.add(rows=rows).start()
    await world.until(lambda: world.settled)
    assert all(host.journal.disclosure.masked for host in world.hosts)
    assert {host.journal.disclosure.cover.members for host in world.hosts} == {2} and learnt(world)


@simulated
async def test_masking_required_waits_for_rows_to_hide_among():
    world = federation(masking="required", epochs=1)
    for rows in (500, 10, 1):
        world.add(rows=rows).start()
    terms = record_terms(world)
    await asyncio.sleep(60)
    assert not terms and all("16 training rows" in detail(host) for host in world.hosts)


@simulated
async def test_masking_required_skips_a_validation_sum_with_too_little_cover_and_says_so():
    world = federation(masking="required")
    for rows in (200, 20, 20):
        world.add(rows=rows, validation_rows=rows // 10).start()
    terms = record_terms(world)
    await world.until(lambda: world.settled)
    assert {said.stage for _, said, _ in terms} == {"solve", "refine", "step"} and learnt(world)
    assert all("skipped for lack of cover" in warnings(host) for host in world.hosts)


@simulated
async def test_only_the_aggregator_gets_a_term():
    world = federation("ab", "ab", "ab", robust="clip", call_s=0.01)
    terms = record_terms(world)
    await world.until(lambda: terms, poll_s=0.001)
    address, said, _ = terms[-1]
    giver = next(host for host in world.hosts if host.address == address)
    asker = next(host for host in others(world, aggregator_of(world)) if host is not giver)
    envelope = asker.rpc.envelope(giver.membership.me.id, Contribute(said))
    assert (await giver.node.handle(envelope)).message == Refused(
        "invalid", "only the member that adds up a sum may ask for a term"
    )


@pytest.mark.parametrize("dtype", ["<i1", "<i2", "<i8"])
def test_masked_and_unmasked_sums_are_equal_bit_for_bit_and_only_when_whole(dtype):
    random = np.random.default_rng(0)
    maskers = [Masker(random.bytes(32)) for _ in range(10)]
    seats = tuple(Seat(masker.member_id, 0, "", 1, 1, 1) for masker in maskers)
    announcement = Announcement(maskers[0].member_id, Position(), 1, "step", seats)
    ids = [seat.id for seat in seats]
    plain = random.integers(-12, 12, size=(10, 5000)).astype(dtype)
    masked, retried = plain.copy(), plain.copy()
    for row, masker in enumerate(maskers):
        masker.mask(masked[row], announcement, ids)
        masker.mask(retried[row], structs.replace(announcement, attempt=2), ids)
    assert (masked.sum(axis=0, dtype=dtype) == plain.sum(axis=0, dtype=dtype)).all()
    assert (masked[1:].sum(axis=0, dtype=dtype) == plain[1:].sum(axis=0, dtype=dtype)).mean() < 0.02
    assert (masked == retried).mean() < 0.02


@simulated
async def test_masking_required_pauses_rather_than_send_an_unmasked_term():
    world = federation("ab", "ab", "ab", masking="required")
    terms = record_terms(world)
    await world.until(lambda: world.hosts[0].round >= 3)
    aggregator = aggregator_of(world)
    member, leaver = others(world, aggregator)
    leaver.crash()
    await asyncio.sleep(30)
    assert "needs 3 ready members" in detail(member)
    assert {len(said.roster) for _, said, _ in terms} == {3}

    last = terms[-1][1]
    pair = tuple(seat for seat in last.roster if aggregator.membership.is_live(seat.id))
    demand = Contribute(
        structs.replace(last, parent=aggregator.replica.position, attempt=last.attempt + 99, roster=pair)
    )
    reply = await member.node.handle(aggregator.rpc.envelope(member.membership.me.id, demand))
    assert isinstance(reply.message, Refused) and "its sum can't hide" in reply.message.reason


@simulated
async def test_the_record_keeps_the_worst_of_all_runs_and_restarts():
    world = federation("ab", "ab")
    await world.until(lambda: world.settled)
    world.add().start()
    await world.until(lambda: world.hosts[0].state.position.run == 2 and world.settled)
    world.hosts[0].crash()
    world.hosts[0].start()
    first, _, third = (host.journal.disclosure for host in world.hosts)
    assert (first.masked, third.masked, third.cover) == (False, True, Cover(2, 80))
    assert "too few other members" in warnings(world.hosts[0])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda said: {}, "over"),
        (lambda said: {"roster": tuple(structs.replace(seat, boot=7) for seat in said.roster)}, "over"),
        (lambda said: {"attempt": said.attempt + 99}, "newer state"),
        (lambda said: {"attempt": said.attempt + 99, "roster": said.roster * 2}, "well formed"),
        (
            lambda said: {"roster": tuple(structs.replace(seat, turn=0) for seat in said.roster)},
            "no rows at all",
        ),
    ],
)
@simulated
async def test_a_replayed_or_malformed_announcement_is_refused_and_counted(change, words):
    world = federation("ab", "ab", "ab")
    terms = record_terms(world)
    await world.until(lambda: world.hosts[0].round >= 5)
    aggregator = aggregator_of(world)
    member, old = others(world, aggregator)[0].node, terms[2][1]
    refused, request = member.view().refused_messages, Contribute(structs.replace(old, **change(old)))
    reply = await member.handle(aggregator.rpc.envelope(member.me.id, request))
    assert words in reply.message.reason and member.view().refused_messages == refused + 1


@pytest.mark.parametrize("epsilon", [1.0, 3.0, 8.0])
def test_the_reported_epsilon_agrees_with_a_second_accountant(epsilon):
    budget = Budget(Plan(epsilon=epsilon), MemoryJournal())
    releases = 0
    while budget.charge("training", budget.noise):
        releases += 1
    second = PRVAccountant(
        [GaussianMechanism(budget.noise)], eps_error=0.02, delta_error=1e-8, max_self_compositions=[releases]
    )
    low, _, high = second.compute_epsilon(DELTA, [releases])
    assert releases == budget.releases and budget.releases_left == 0
    assert low <= budget.epsilon_spent <= min(high, epsilon) and budget.epsilon_spent > 0.99 * epsilon


@pytest.mark.parametrize(("rows", "delta"), [(300, 1e-5), (9_000, 1e-5), (20_000, 1e-6), (3_000_000, 1e-8)])
def test_delta_stays_under_a_tenth_of_one_in_the_rows(rows, delta):
    journal = MemoryJournal()
    budget = Budget(Plan(epsilon=3.0), journal)
    first = budget.noise
    budget.noisy_count("shard", rows, Random(0))
    while budget.charge("training", budget.noise):
        pass
    whole = GaussianMechanism(journal.spent("training") ** -0.5)
    second = PRVAccountant([whole], eps_error=0.05, delta_error=delta / 100, max_self_compositions=[1])
    assert second.compute_epsilon(delta, [1])[1] == pytest.approx(3, abs=0.05)
    assert delta_for(journal.most_rows) == delta and (budget.noise > first) == (delta < DELTA)


@pytest.mark.parametrize("masking", ["auto", "off"])
@simulated
async def test_every_sum_carries_the_noise_that_its_strictest_member_is_charged_for(
    masking, plain_and_masked
):
    world = federation(*["ab"] * 4, epsilon=3.0, epochs=150, masking=masking, call_s=0.01)
    strict = world.add(call_s=0.01)
    strict.plan = structs.replace(world.plan, epsilon=1.0)
    strict.start()
    terms = record_terms(world)
    await world.until(lambda: world.settled)

    # The toy body's gradient is zero, so its place in a term holds nothing but noise.
    noise = strict.source.budget.noise
    if masking == "auto":
        steps = [terms for said, terms in plain_and_masked.items() if said.stage == "step"]
        shares = np.array([[Wide().decode(plain)[0] for plain, _ in terms.values()] for terms in steps])
        assert shares.shape == (150, 5)
        assert shares.std() * math.sqrt(4) == pytest.approx(noise, rel=0.1)  # without the reader's own share
    else:
        sender = others(world, aggregator_of(world))[-1]
        own = [
            np.frombuffer(data, Wide.dtype)
            for at, said, data in terms
            if at == sender.address and said.stage == "step"
        ]
        assert Wide().decode(np.array(own))[:, 0].std() == pytest.approx(sender.source.budget.noise, rel=0.2)
    assert 0.9 < strict.source.budget.epsilon_spent <= 1.0


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_a_private_run_learns_and_stays_within_its_budget(mode):
    world = federation(*["ab"] * 4, rows=300, epsilon=3.0, epochs=30, mode=mode, start="solved")
    await world.until(lambda: world.settled)
    assert accuracy(world) > 0.65 and world.hosts[0].state.scores.rows == pytest.approx(1200, abs=40)
    assert all(2.5 < host.source.budget.epsilon_spent <= 3 for host in world.hosts)


@simulated
async def test_a_peer_whose_budget_is_spent_sends_nothing_more_and_the_run_still_ends():
    world = federation("a", "b", "b", epsilon=3.0, epochs=30)
    spender = world.hosts[0]
    await world.until(lambda: spender.round >= 5)
    budget = spender.source.budget
    while budget.charge("training", budget.noise):
        pass
    await asyncio.sleep(1)
    terms = record_terms(world)
    await world.until(lambda: world.settled)
    assert "budget is spent" in detail(spender) and spender.round < 10
    assert not [at for at, _, _ in terms if at == spender.address]
    assert all("budgets ran out" in warnings(host) for host in world.hosts)
    assert budget.epsilon_spent <= 3


@simulated
async def test_nothing_is_sent_if_the_ledger_cannot_be_written():
    def refuse(account, cost):
        raise Failure("can't write the ledger")

    world = federation("ab", "ab", "ab", "ab", epsilon=3.0, epochs=5)
    await asyncio.sleep(1.1)
    world.hosts[0].journal.spend = refuse
    terms = record_terms(world)
    await world.until(lambda: "ledger" in detail(world.hosts[0]))
    await world.until(lambda: world.settled)
    assert terms and not [at for at, _, _ in terms if at == "h1:1"]


@simulated
async def test_a_private_row_count_is_noisy_charged_and_drawn_once():
    world = federation(*["ab"] * 8, rows=300, epsilon=1.0, min_peers=9)
    await asyncio.sleep(3)
    counts = [host.membership.me.rows for host in world.hosts]
    host, noise = world.hosts[0], world.hosts[0].source.budget.noise
    assert np.std(counts) == pytest.approx(noise, rel=0.6) and np.mean(counts) == pytest.approx(
        300, abs=noise
    )
    host.crash()
    host.start()
    await asyncio.sleep(3)
    assert host.membership.me.rows == counts[0]
    assert host.journal.spent("training") == pytest.approx(noise**-2)


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_a_model_has_the_guarantee_of_its_weakest_contributor(mode):
    world = federation("ab", "ab", epsilon=100.0, mode=mode)
    for labels, epsilon in [("ab", 2.0), ("", 0.05)]:
        host = world.add(labels)
        host.plan = structs.replace(world.plan, epsilon=epsilon)
        host.start()
    await world.until(lambda: world.settled)
    assert {host.state.attendance.epsilon for host in world.hosts} == {100.0}
