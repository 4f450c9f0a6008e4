"""Masks, noise and the budget, seen from an aggregator that keeps all that it is sent."""

import asyncio
import math
from collections import defaultdict
from itertools import combinations

import numpy as np
import pytest
from msgspec import structs
from prv_accountant import GaussianMechanism, PRVAccountant

from fedp2p.errors import Failure
from fedp2p.plan import Plan
from fedp2p.protocol.aggregate import contributor
from fedp2p.protocol.budget import DELTA, Budget
from fedp2p.protocol.exposure import Cover
from fedp2p.protocol.fixed_point import WIDE, decode_wide
from fedp2p.protocol.masks import Masker
from fedp2p.protocol.messages import Contribute, Refused, Term
from fedp2p.protocol.records import Announcement, Position, Seat
from fedp2p.study.simulation.world import MemoryJournal
from tests.simulated import accuracy, aggregator_of, detail, federation, others, record_terms, simulated


@pytest.fixture
def plain_and_masked(monkeypatch):
    """Fills with each announcement's terms, by member, before and after masking."""
    seen, mask = defaultdict(dict), Masker.mask

    def recording(self, term, announcement):
        plain = term.copy()
        mask(self, term, announcement)
        seen[announcement][self.member_id] = plain, term.copy()

    monkeypatch.setattr(Masker, "mask", recording)
    return seen


def isolated_terms(seen):
    """The announcements whose sum, less another's, comes within rounding of one member's term.

    The aggregator is given every term that was ever made, even one that came too late to count.
    """
    sums = {}
    for announcement, terms in seen.items():
        masked = [masked for _, masked in terms.values()]
        sums[announcement] = np.sum(masked, axis=0, dtype=masked[0].dtype)
    found = []
    for one, other in combinations(sums, 2):
        if one.task == other.task and sums[one].shape == sums[other].shape:
            for difference, terms in [
                (sums[one] - sums[other], seen[one]),
                (sums[other] - sums[one], seen[other]),
            ]:
                found += [
                    one
                    for plain, _ in terms.values()
                    if plain.any() and np.abs(difference - plain).max() <= 2
                ]
    return found


async def drop_a_late_member_in(task, world):
    """Its term reaches the aggregator, which carries on as if it had not."""
    dropped = []

    def strike(address, request, reply):
        said = request.body.announcement if isinstance(request.body, Contribute) else None
        if said and said.task == task and isinstance(reply.body, Term) and not dropped:
            dropped.append(next(host for host in world.hosts if host.address == address))
            dropped[0].crash()
            world.network.cuts.add((aggregator_of(world).address, address))

    world.network.taps.append(strike)
    await world.until(lambda: dropped)
    await world.until(lambda: world.settled)


@pytest.mark.parametrize("task", ["solve", "step", "score"])
@simulated
async def test_no_two_sums_isolate_a_term_across_drop_outs_and_retries(task, plain_and_masked):
    world = federation(*["ab"] * 5, epochs=3)
    await drop_a_late_member_in(task, world)
    assert {len(said.roster) for said in plain_and_masked} == {5, 4}
    assert not isolated_terms(plain_and_masked)
    for terms in plain_and_masked.values():
        assert all((plain != masked).mean() > 0.8 for plain, masked in terms.values())


@pytest.mark.parametrize("task", ["solve", "score"])
@simulated
async def test_the_same_attack_works_once_inputs_may_be_summed_twice(task, plain_and_masked, monkeypatch):
    monkeypatch.setattr(contributor.Contributor, "_first_time", lambda *_: True)
    await drop_a_late_member_in(task, federation(*["ab"] * 5, epochs=3))
    assert isolated_terms(plain_and_masked)


@simulated
async def test_a_failed_head_sum_is_not_repeated_and_steps_train_the_head_from_zero():
    world = federation(*["ab"] * 4)
    await drop_a_late_member_in("solve", world)
    assert (world.running[0].state.model.frame == [[0], [1]]).all()
    assert accuracy(world) > 0.7


@pytest.mark.parametrize("dtype", ["<i1", "<i2", "<i8"])
def test_masked_and_unmasked_sums_are_equal_bit_for_bit_and_only_when_whole(dtype):
    random = np.random.default_rng(0)
    maskers = [Masker(random.bytes(32)) for _ in range(10)]
    roster = tuple(Seat(masker.member_id, 0, 1, 1, 0.0) for masker in maskers)
    announcement = Announcement(maskers[0].member_id, Position(), 1, "step", roster)
    plain = random.integers(-12, 12, size=(10, 5000)).astype(dtype)
    masked, retried = plain.copy(), plain.copy()
    for row, masker in enumerate(maskers):
        masker.mask(masked[row], announcement)
        masker.mask(retried[row], structs.replace(announcement, attempt=2))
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

    last, context = terms[-1][1], aggregator.node.context
    pair = tuple(seat for seat in last.roster if context.table.is_live(seat.id))
    demand = Contribute(
        structs.replace(last, parent=context.chain.position, attempt=last.attempt + 99, roster=pair)
    )
    reply = await member.node.handle(context.courier.letter(member.node.context.table.me.id, demand))
    assert isinstance(reply.body, Refused) and "no unmasked term" in reply.body.reason


@simulated
async def test_exposure_keeps_the_worst_round_of_the_run():
    world = federation(*["ab"] * 4, epochs=20)
    watched = world.hosts[0].node.contributor
    await world.until(lambda: world.hosts[0].round >= 3)
    assert watched.exposure.masked(1) and watched.exposure.cover(1) == Cover(3, 120)
    for host in world.hosts[2:]:
        host.crash()
    await world.until(lambda: not watched.exposure.masked(1))
    for host in world.hosts[2:]:
        host.start()
    await world.until(lambda: all(host.round > 10 for host in world.hosts))
    world.hosts[0].crash()
    world.hosts[0].start()
    await world.until(lambda: world.settled)
    exposure = world.hosts[0].node.contributor.exposure
    assert exposure.masked(1) is False and exposure.cover(1) == Cover()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda said: {}, "newer state"),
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
    refused, request = member.refused_messages, Contribute(structs.replace(old, **change(old)))
    reply = await member.handle(aggregator.node.context.courier.letter(member.context.table.me.id, request))
    assert words in reply.body.reason and member.refused_messages == refused + 1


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
    noise = strict.node.context.source.budget.noise
    if masking == "auto":
        steps = [terms for said, terms in plain_and_masked.items() if said.task == "step"]
        shares = np.array([[decode_wide(plain)[0] for plain, _ in terms.values()] for terms in steps])
        assert shares.shape == (150, 5)
        assert shares.std() * math.sqrt(4) == pytest.approx(noise, rel=0.1)  # without the reader's own share
    else:
        sender = others(world, aggregator_of(world))[-1]
        own = [
            np.frombuffer(data, WIDE)
            for at, said, data in terms
            if at == sender.address and said.task == "step"
        ]
        assert decode_wide(np.array(own))[:, 0].std() == pytest.approx(
            sender.node.context.source.budget.noise, rel=0.2
        )
    assert 0.9 < strict.node.context.source.budget.epsilon_spent <= 1.0


@pytest.mark.parametrize("mode", ["aggregate", "gossip"])
@simulated
async def test_a_private_run_learns_and_stays_within_its_budget(mode):
    world = federation(*["ab"] * 4, rows=300, epsilon=3.0, epochs=30, mode=mode, start="solved")
    await world.until(lambda: world.settled)
    assert accuracy(world) > 0.65 and world.hosts[0].state.progress.metrics.rows == pytest.approx(
        1200, abs=40
    )
    assert all(2.5 < host.node.context.source.budget.epsilon_spent <= 3 for host in world.hosts)


@simulated
async def test_a_peer_whose_budget_is_spent_sends_nothing_more_and_the_run_still_ends():
    world = federation("a", "b", "b", epsilon=3.0, epochs=30)
    spender = world.hosts[0]
    await world.until(lambda: spender.round >= 5)
    budget = spender.node.context.source.budget
    while budget.charge("training", budget.noise):
        pass
    await asyncio.sleep(1)
    terms = record_terms(world)
    await world.until(lambda: world.settled)
    assert "budget is spent" in detail(spender) and spender.round < 10
    assert not [at for at, _, _ in terms if at == spender.address]
    assert budget.epsilon_spent <= 3


@simulated
async def test_nothing_is_sent_if_the_ledger_cannot_be_written():
    def refuse(account, cost):
        raise Failure("can't write the ledger")

    world = federation("ab", "ab", "ab", "ab", epsilon=3.0, epochs=5)
    world.hosts[0].journal.spend = refuse
    terms = record_terms(world)
    await world.until(lambda: "ledger" in detail(world.hosts[0]))
    await world.until(lambda: world.settled)
    assert terms and not [at for at, _, _ in terms if at == "h1:1"]
