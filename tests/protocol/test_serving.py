"""Which scored model is served, and what a run that falls short says."""

import asyncio
from dataclasses import replace

import pytest
from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.errors import Failure
from fedp2p.protocol.messages import Contribute
from fedp2p.protocol.records import Participants
from fedp2p.protocol.state.scores import Scoring
from fedp2p.protocol.state.serving import ValidationResult, judged, tuning_is_futile
from fedp2p.protocol.state.task import Scored
from fedp2p.strategies.sync import Sync
from fedp2p.tasks.classifier.scores.metrics import Margins
from tests.harness.states import changed
from tests.harness.world import World
from tests.simulated import accuracy, aggregator_of, detail, federation, others, simulated, warnings
from tests.storage.made_up import checkpoint

MODES = ["aggregate", "gossip"]


def served_after(scores, first_step=1, rows=250, steps=100, margins=None):
    """Which of the models is served once each has had its (loss, accuracy, macro-F1)."""
    state = changed(replace(checkpoint(1).state, served=None), served=None, steps=steps)
    models = []
    for step, (loss, right, macro_f1) in enumerate(scores, first_step):
        models.append(state.model.with_values(state.model.values + 1))
        metrics = structs.replace(
            state.scoring.latest, loss=loss, accuracy=right, macro_f1=macro_f1, rows=rows, margins=margins
        )
        state = changed(replace(state, model=models[-1]), step=step)
        state = judged(
            state,
            ValidationResult(
                Scored(metrics, state.model), None, Participants(1, ("tag",)), noisy=bool(margins)
            ),
        )
    return models.index(state.served)


@pytest.mark.parametrize(
    ("later_scores", "served"),
    [
        pytest.param([(0.39, 0.85, 0.79)], 1, id="within the noise"),
        pytest.param([(0.50, 0.85, 0.81)], 0, id="clearly worse in loss"),
        pytest.param([(0.40, 0.85, 0.65)], 0, id="clearly worse in macro-F1"),
        pytest.param([(0.50, 0.85, 0.83)], 1, id="worse in loss alone"),
        pytest.param([(0.36, 0.85, 0.70)], 1, id="worse in macro-F1 alone"),
        pytest.param([(0.30, 0.75, 0.70)], 0, id="less sure, and clearly more often wrong"),
        pytest.param([(0.38, 0.85, 0.79), (0.39, 0.85, 0.76)], 1, id="small falls that add up"),
        pytest.param([(0.60, 0.60, 0.45), (0.35, 0.85, 0.83)], 2, id="a recovery"),
    ],
)
def test_the_newest_model_is_served_unless_it_is_clearly_worse(later_scores, served):
    assert served_after([(0.37, 0.85, 0.82), *later_scores]) == served


def test_a_model_is_judged_against_the_served_one_and_not_only_the_one_of_lowest_loss():
    assert served_after([(0.50, 0.80, 0.70), (0.53, 0.88, 0.88), (1.5, 0.85, 0.71)], rows=1000) == 1


def test_noisy_scores_choose_no_model():
    assert served_after([(0.37, 0.85, 0.82), (0.9, 0.5, 0.4)], margins=Margins(rows=100)) == 1


def test_a_gain_in_macro_f1_does_not_excuse_a_collapse_in_accuracy():
    assert served_after([(1.0, 0.94, 0.64), (0.9, 0.70, 0.67)]) == 0


def test_fewer_rows_need_a_wider_gap():
    scores = [(0.37, 0.85, 0.82), (0.45, 0.85, 0.81)]
    assert (served_after(scores), served_after(scores, rows=60)) == (0, 1)


def test_tuning_is_kept_only_while_it_is_no_worse_than_the_solved_head():
    solved, lower, higher = (1.58, 0.75, 0.67), (1.15, 0.74, 0.66), (1.15, 0.76, 0.68)
    assert served_after([solved, lower], first_step=0) == 0
    assert served_after([solved, higher, lower], first_step=0) == 1


@pytest.mark.parametrize(("rows", "served"), [(218, 1), (20_000, 0)])
def test_the_last_model_replaces_a_solved_head_that_may_lead_by_chance(rows, served):
    scores = [(0.33, 0.86, 0.82), (0.33, 0.85, 0.80)]
    assert served_after(scores, first_step=0, rows=rows, steps=1) == served


@pytest.mark.parametrize(
    ("tuned", "rows", "futile"),
    [
        ((0.38, 0.85, 0.80), 218, False),
        ((0.38, 0.85, 0.80), 20_000, True),
        ((0.38, 0.80, 0.74), 218, True),
        ((0.30, 0.80, 0.74), 218, False),
    ],
)
def test_tuning_is_given_up_only_if_it_is_worse_by_more_than_chance(tuned, rows, futile):
    state = checkpoint(1).state
    history = tuple(
        structs.replace(state.scoring.latest, round=number, loss=loss, accuracy=right, macro_f1=f1, rows=rows)
        for number, (loss, right, f1) in enumerate([(0.33, 0.86, 0.82), tuned], start=1)
    )
    assert tuning_is_futile(Scoring(served=history[0], history=history)) == futile


def spoil_updates(world):
    for host in world.hosts:
        host.learner.head_gain = -20


@pytest.mark.parametrize("mode", MODES)
@simulated
async def test_a_far_worse_model_is_not_served_after_a_scorer_leaves(mode):
    world = federation(*["ab"] * 4, mode=mode, rate=1.0)
    spoil_updates(world)
    await world.until(lambda: world.hosts[0].round >= 3)
    world.hosts.pop().crash()
    await world.until(lambda: world.settled)
    assert world.hosts[0].state.scoring.latest.accuracy < 0.6 < 0.7 < accuracy(world)


@simulated
async def test_scores_of_part_of_the_validation_rows_come_with_a_warning():
    world = federation(*["ab"] * 4)
    killed = []

    def strike(address, request, reply):
        last = isinstance(request.message, Contribute) and world.running[0].round == 33
        if last and request.message.announcement.stage == "score" and not killed:
            killed.append(aggregator_of(world))
            killed[0].crash()

    world.network.taps.append(strike)
    await world.until(lambda: killed and world.settled)
    assert world.running[0].state.scores.rows < 160
    assert all("only part of the members' validation rows" in warnings(host) for host in world.running)


@simulated
async def test_a_run_that_lost_a_member_names_it_and_an_undisturbed_one_warns_of_nothing():
    world = federation(*["ab"] * 4)
    await world.until(lambda: world.settled)
    assert [warnings(host) for host in world.hosts] == [""] * 4
    world = federation(*["ab"] * 4)
    await world.until(lambda: world.hosts[0].round >= 5)
    leaver = others(world, aggregator_of(world))[0]
    leaver.crash()
    await world.until(lambda: world.settled)
    assert all(f"only part of the rows of {leaver.name} (" in warnings(host) for host in world.running)


@pytest.mark.parametrize("mode", MODES)
@simulated
async def test_a_member_that_sat_out_the_whole_run_is_named(mode):
    world = federation(*["ab"] * 4, mode=mode)
    await asyncio.sleep(1.1)
    world.hosts[0].learner.gain = float("nan")
    world.hosts[0].source.fail("its learner died")
    await world.until(lambda: world.settled)
    assert all("none of the rows of h1" in warnings(host) for host in world.hosts)


@simulated
async def test_a_gossip_peer_too_slow_to_make_up_for_its_steps_is_not_credited_with_them():
    world = federation(*["ab"] * 4, mode="gossip", start="zero", epochs=30)
    world.hosts[0].learner.call_s = 6
    await world.until(lambda: world.hosts[1].state and world.hosts[1].state.done)
    assert "only part of the rows of h1" in warnings(world.hosts[1])


@simulated
async def test_a_failed_run_is_not_tried_again_by_a_member_that_only_seems_mended():
    async def refuse(*_):
        raise Failure("no memory for the head's sum")

    world = federation("a", "b", "b")
    world.hosts[0].learner.statistics = refuse
    await asyncio.sleep(600)
    assert {(host.situation.phase, host.state.position.run) for host in world.hosts} == {("failed", 1)}


class BadApply(Sync):
    broken = True

    def apply(self, *arguments):
        if self.broken:
            raise ValueError("no such layer")
        return super().apply(*arguments)


class BadUpdate(Sync):
    broken = True

    async def update(self, learner, assignment):
        if self.broken:
            raise KeyError("no such layer")
        return await super().update(learner, assignment)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("strategy", [BadApply, BadUpdate])
@simulated
async def test_a_run_that_cannot_succeed_fails_on_every_member_until_one_restarts(
    mode, strategy, monkeypatch
):
    world = World(Plan(mode=mode, rate=0.05, epochs=80, wide=0))
    world.strategy_for = strategy
    for labels in ("ab", "ab", "ab", ""):
        world.add(labels).start()

    def phases():
        return {host.situation.phase for host in world.hosts}

    await world.until(lambda: phases() == {"failed"})
    await asyncio.sleep(100)
    assert phases() == {"failed"}
    assert all("no such layer" in detail(host) and host.state.served for host in world.hosts)

    monkeypatch.setattr(strategy, "broken", False)
    world.hosts[0].crash()
    world.hosts[0].start()
    await world.until(lambda: phases() == {"done"}, 600)
    assert accuracy(world) > 0.9
