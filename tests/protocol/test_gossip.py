import asyncio
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from msgspec import structs

from fedp2p.privacy.cover import covers
from fedp2p.privacy.fixed_point import SMALLEST_RANGE
from fedp2p.protocol.concurrency import now
from fedp2p.protocol.messages import Contribute, Gather, Prepare, Refused, Term
from fedp2p.protocol.records import Announcement, Participants, Position, Seat
from fedp2p.protocol.rounds import groups
from tests.harness.states import changed
from tests.simulated import (
    accuracy,
    aggregator_of,
    federation,
    learnt,
    record_steps,
    record_terms,
    refereed,
    simulated,
    warnings,
)


def bystander(world):
    """The member that was the aggregator before last, so its turn is far off."""
    by_id = sorted(world.hosts, key=lambda host: host.node.me.id)
    return by_id[by_id.index(aggregator_of(world)) - 2]


def seats_of(rows, turn=1):
    return [Seat(f"{number:064x}", 0, f"t{number}", count, turn, count) for number, count in enumerate(rows)]


@pytest.mark.parametrize("seed", range(20))
def test_every_member_is_dealt_once_into_a_group_with_cover_and_keeps_its_weight(seed):
    random = Random(seed)
    seats = seats_of([20, 20, 20, *random.choices([1, 2, 9, 500], k=random.randrange(60))])
    hands = groups.dealt(seats, seed, hiding=True)
    assert sorted((seat.id, seat.weight) for hand in hands for seat in hand) == [
        (seat.id, seat.weight) for seat in seats
    ]
    assert all(covers([min(seat.turn, seat.rows) for seat in hand]) for hand in hands)


@pytest.mark.parametrize("seed", range(10))
def test_no_large_member_is_left_in_a_group_of_small_ones(seed):
    for hand in groups.dealt(seats_of([2000] * 4 + [20] * 8), seed, hiding=True):
        assert sum(seat.rows == 2000 for seat in hand) != 1


@pytest.mark.parametrize(("members", "levels"), [(2, 1), (7, 1), (8, 2), (23, 2), (24, 3), (1024, 5)])
def test_groups_stay_small_and_the_tree_shallow(members, levels):
    hands = groups.dealt(seats_of([100] * members, turn=8), 0, hiding=members > 2)
    assert max(map(len, hands)) < 8 and groups.depth(groups.as_tree(hands, hands[0][0].id, {})) == levels


def test_groups_grow_before_their_members_are_asked_for_more_rows():
    hands = groups.dealt(seats_of([100] * 20, turn=3), 0, hiding=True)
    assert sorted(map(len, hands)) == [8, 12] and {seat.turn for hand in hands for seat in hand} == {3}


@pytest.mark.parametrize("absent", [0, 1, 9])
def test_an_abridged_list_of_participants_names_the_same_members(absent):
    known = [f"t{number}" for number in range(10)]
    participants = Participants(5, tuple(sorted([*known[absent:], "new"])))
    short = participants.abridged(known)
    assert short.spelt_out(known) == participants and len(short.shard_ids) + len(short.all_but or ()) <= 2


@simulated
async def test_ten_peers_are_masked_in_changing_groups_under_changing_aggregators():
    world = refereed(*"aaaaabbbcc", masking="required")
    terms = record_terms(world)
    await world.until(lambda: world.settled)
    world.referee.check_rows()
    steps = [announcement for _, announcement, _ in terms if announcement.stage == "step"]
    rosters = {frozenset(seat.id for seat in step.roster) for step in steps}
    assert {len(roster) for roster in rosters} == {5} and len(rosters) > 40
    aggregators = Counter(step.aggregator for step in steps)
    assert len(aggregators) == 10 and max(aggregators.values()) < 0.2 * len(steps)
    for host in world.hosts:
        view, sent = host.node.view(), host.journal.disclosure
        assert sent.masked and sent.cover.members == 4 and not host.situation.warnings
        assert view.aggregator is None and len(view.gossip.partners) in (1, 4) and view.gossip.exchanges > 30
    assert learnt(world)


@simulated
async def test_two_peers_train_unmasked():
    world = refereed("ab", "ab", epochs=16)
    await world.until(lambda: world.settled)
    assert learnt(world) and not any(host.journal.disclosure.masked for host in world.hosts)


@pytest.mark.parametrize(
    "plan",
    [{"tune": "head", "epochs": None}, {"strategy": "fedavg"}, {"fraction": 0.5}, {"batch_size": 90}],
    ids=str,
)
@simulated
async def test_gossip_gives_the_very_model_of_aggregate_mode_if_no_group_needs_more_rows(plan):
    worlds = [refereed(*"aaabbbccc", mode=mode, **{"epochs": 2, **plan}) for mode in ("aggregate", "gossip")]
    await worlds[0].until(lambda: worlds[0].settled)
    await worlds[1].until(lambda: worlds[1].settled)
    assert len({world.hosts[0].state.model_hash for world in worlds}) == 1


@pytest.mark.parametrize("strategy", ["sync", "average", "fedavg"])
@simulated
async def test_each_strategy_ends_with_one_model_and_the_federations_metrics(strategy):
    world = federation(*["abc"] * 5, mode="gossip", strategy=strategy, start="zero")
    await world.until(lambda: world.settled)
    metrics = world.hosts[0].state.scores
    assert (
        metrics.rows == 200 and metrics.accuracy == pytest.approx(accuracy(world)) and accuracy(world) > 0.6
    )


async def final_loss(world):
    for host in world.hosts:
        host.learner.sharpening = 0  # or the loss would follow the body, which every strategy moves alike
    await world.until(lambda: world.settled, 600)
    return world.hosts[0].state.scoring.latest.loss


@simulated
async def test_a_slow_peer_holds_nobody_up_and_the_labels_keep_their_weights_in_each_step():
    plan = {"start": "zero", "epochs": 16}
    aggregated = await final_loss(federation(*"aaaaaabbb", **plan))
    world = refereed(*"aaaaaabbb", **plan)
    slow, steps = world.hosts[-1], record_steps(world)
    slow.learner.call_s = 1.5
    assert await final_loss(world) < 1.05 * aggregated
    world.referee.check_rows()
    assert len(slow.learner.turns) < len(steps) / 3
    assert np.median(np.diff([at for at, _ in steps])) < 0.4 and not warnings(slow)
    assert [one.weights.summed / one.weights.due for _, one in steps] == pytest.approx(
        [1] * len(steps), abs=1e-3
    )


@pytest.mark.parametrize(("rows", "waited_for"), [(40, True), (12, False)])
@simulated
async def test_the_slow_and_only_holder_of_a_label_is_waited_for_or_makes_up_for_its_steps(rows, waited_for):
    world = refereed(*"aaaabbbb", epochs=10)
    world.add("c", rows, 1.5).start()
    steps = record_steps(world)
    await world.until(lambda: world.settled)
    assert all(len(participants.shard_ids) == 9 for _, participants in steps) == waited_for
    assert np.mean([one.weights.summed / one.weights.due for _, one in steps]) == pytest.approx(1, abs=0.01)


@simulated
async def test_a_member_with_many_more_rows_is_not_taken_for_slow():
    world = refereed(*["ab"] * 8, call_s=0.01, epochs=2)
    world.add("ab", 200, 0.01).start()
    for host in world.hosts:
        host.learner.row_s = 0.05
    steps = record_steps(world)
    await world.until(lambda: world.settled)
    assert len(steps) > 10 and all(len(participants.shard_ids) == 9 for _, participants in steps)


@pytest.mark.parametrize("fault", ["crash", "freeze", "hang"])
@simulated
async def test_a_lost_peer_costs_one_step_of_its_own_group_which_makes_up_for_it(fault):
    world = refereed(*["ab"] * 12, epochs=18, batch_size=96)
    steps = record_steps(world)
    await world.until(lambda: len(steps) == 17, poll_s=0.01)
    lost = bystander(world)
    {
        "crash": lost.crash,
        "freeze": lambda: world.separate([lost]),
        "hang": lambda: setattr(lost.learner, "hung", True),
    }[fault]()
    await world.until(lambda: len(steps) >= 24)
    present = [len(participants.shard_ids) for _, participants in steps[17:24]]
    assert present.count(8) == 1 and present[-1] == 11 and set(present) <= {12, 8, 11}
    assert list(steps[18 + present.index(8)][1].made_up.values()) == [1, 1, 1]
    assert max(np.diff([at for at, _ in steps[17:24]])) < 3


@simulated
async def test_a_member_whose_link_turns_slow_still_has_its_say():
    world = refereed(*["ab"] * 9, epochs=24)
    steps = record_steps(world)
    await world.until(lambda: len(steps) >= 3)
    far = bystander(world)
    for host in world.hosts:

        async def call(member_id, envelope, timeout_s, call=host.call):
            reply = await call(member_id, envelope, timeout_s)
            if member_id == far.id and isinstance(reply.message, Term):
                await asyncio.sleep(3)
            return reply

        host.call = call
    await world.until(lambda: world.settled, 600)
    assert any(far.shard_id not in participants.shard_ids for _, participants in steps)
    assert not warnings(far) and far.state.position.run == 1


@simulated
async def test_a_member_that_keeps_failing_is_backed_off_for_longer_each_time():
    world = refereed(*["ab"] * 5, epochs=60)
    await world.until(lambda: world.hosts[0].round >= 3)
    refusals = []

    async def refuse(*_):
        refusals.append(now())
        return Refused("unable")

    world.hosts[0].contributor.answer = refuse
    await asyncio.sleep(20)
    assert np.diff(refusals) == pytest.approx([1, 2, 4, 8], abs=0.5)


@simulated
async def test_a_peer_that_stays_hung_holds_up_no_score_in_mid_run():
    world = refereed(*["ab"] * 8, epochs=24)
    steps = record_steps(world)
    await world.until(lambda: len(steps) >= 3)
    world.hosts[0].learner.hung = True
    await world.until(lambda: len(steps) >= 45)
    assert max(np.diff([at for at, _ in steps])) < 3 and len(steps[-1][1].shard_ids) == 7


@simulated
async def test_a_step_is_taken_again_soon_after_its_aggregator_dies():
    world = refereed(*["ab"] * 8, epochs=12)
    steps = record_steps(world)
    await world.until(lambda: len(steps) >= 3)
    await asyncio.sleep(0.1)
    aggregator_of(world).crash()
    await world.until(lambda: world.settled)
    assert 1 < max(np.diff([at for at, _ in steps])) < 4 and learnt(world)


@simulated
async def test_steps_pause_for_the_only_holder_of_a_label_once_it_has_missed_too_many():
    world = refereed(*"aaaabbbbc", epochs=40)
    await world.until(lambda: world.hosts[0].round >= 2)
    world.hosts[-1].learner.hung = True
    await asyncio.sleep(100)
    assert 12 < world.hosts[0].round < 20
    world.hosts[-1].learner.hung = False
    await world.until(lambda: world.hosts[0].round >= 25)


@simulated
async def test_the_groups_below_a_dead_leader_are_asked_directly():
    world = refereed(*["ab"] * 24, rows=40, epochs=6, batch_size=192)
    steps, answer = record_steps(world), {}
    await world.until(lambda: len(steps) >= 2)

    def die_as_an_inner_leader(host):
        async def answer_or_die(sender, request):
            if len(request.groups) > 1 and request.announcement.in_groups and len(world.running) == 24:
                host.crash()
            return await answer[host](sender, request)

        answer[host], host.node._leader.answer = host.node._leader.answer, answer_or_die

    for host in world.hosts:
        die_as_an_inner_leader(host)
    await world.until(lambda: len(steps) >= 6)
    assert len(world.running) == 23 and min(len(participants.shard_ids) for _, participants in steps) == 20


@simulated
async def test_forged_requests_are_refused_and_spoil_no_later_step():
    world = refereed(*["ab"] * 4, epochs=16)
    await world.until(lambda: world.hosts[0].round >= 3)
    asker, asked = (host.node for host in world.hosts[:2])
    ids = tuple(host.node.me.id for host in world.hosts)
    roster = tuple(
        Seat(one.id, 0, one.shard_id, one.rows, 8, 8) for one in (host.node.me for host in world.hosts)
    )
    step = Announcement(ids[0], asked.state.position, 2**40, "step", roster, step_seats=4, step_weight=32)
    forged = [
        Gather(step, (ids,), 8.0),
        Gather(step, ((), ids[1:]), 8.0),
        Gather(step, (ids[1:], ids[2:]), 8.0),
        Gather(step, ((ids[1], "f" * 64),), 8.0),
        Gather(structs.replace(step, parent=Position()), (ids[1:],), 8.0),
        Contribute(structs.replace(step, roster=roster[1:])),
        Contribute(structs.replace(step, stage="score")),
        Prepare(10**6),
    ]
    for message in forged:
        assert isinstance((await asked.handle(asker._rpc.envelope(ids[1], message))).message, Refused)
    assert asked.view().refused_messages == len(forged)
    await world.until(lambda: world.settled)
    assert learnt(world)


@simulated
async def test_a_run_saved_while_each_peer_had_a_model_of_its_own_goes_on():
    """As wire version 3 and earlier left it: one hash for all steps, no aggregator, and no ranges."""
    world = federation("ab", "ab", "ab", mode="gossip", epochs=30)
    await world.until(
        lambda: all(host.checkpoint and host.checkpoint.progress.step > 5 for host in world.hosts)
    )
    state = world.hosts[0].checkpoint
    for number, host in enumerate(world.hosts):
        host.crash()
        model = state.model.with_values(state.model.values + np.float32(0.01 * number))
        ranges = np.full_like(state.ranges, SMALLEST_RANGE)
        host.checkpoint = changed(replace(state, model=model, ranges=ranges), aggregator=None)
    for host in world.hosts:
        host.start()
    await world.until(lambda: world.settled)
    assert learnt(world) and world.hosts[0].state.position.run == 1
