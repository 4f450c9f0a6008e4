import pytest

from fedp2p.config.plan import Plan
from fedp2p.strategies import recipe
from fedp2p.tasks.labels.task import OneLabel


def epochs(plan, rows):
    return recipe.sync_steps(plan, rows) * recipe.rows_per_round(plan, rows) / rows


@pytest.mark.parametrize(("rows", "expected"), [(1, 1), (7, 1), (100, 25), (4_000, 64), (10_000, 128)])
def test_a_round_takes_at_most_a_quarter_of_the_rows(rows, expected):
    assert recipe.rows_per_round(Plan(), rows) == expected


def test_small_tasks_get_more_epochs_and_large_ones_fewer_down_to_one():
    assert epochs(Plan(), 200) > epochs(Plan(), 5_000) > epochs(Plan(), 200_000) >= 1


@pytest.mark.parametrize("rows", [2_000, 20_000, 200_000])
def test_a_larger_batch_gives_fewer_rounds_over_the_same_rows(rows):
    larger = Plan(batch_size=3 * recipe.rows_per_round(Plan(), rows))
    assert recipe.sync_steps(larger, rows) == -(-recipe.sync_steps(Plan(), rows) // 3)


def test_explicit_epochs_are_never_capped():
    assert epochs(Plan(epochs=50), 640_000) == 50
    assert epochs(Plan(epochs=1), 200) == 1
    assert recipe.private_steps(Plan(epochs=500, epsilon=3)) == 500


@pytest.mark.parametrize(
    ("plan", "steps", "width", "relearns"),
    [
        (Plan(), 100, 768, True),
        (Plan(), 35, 768, True),
        (Plan(), 10, 768, False),
        (Plan(), 100, 32, False),
        (Plan(rate=1e-4), 100, 768, False),
        (Plan(tune="head"), 2_000, 768, False),
        (Plan(strategy="fedavg"), 100, 768, False),
    ],
)
def test_the_head_is_learnt_anew_only_by_sync_adapters_that_have_the_time(plan, steps, width, relearns):
    assert OneLabel(plan).relearns_head(steps, width) == relearns


def test_local_rounds_cover_the_epochs():
    assert recipe.local_rounds(Plan()) == 3
    assert recipe.local_rounds(Plan(epochs=5, local_epochs=2)) == 3
    assert recipe.local_rounds(Plan(local_epochs=10)) == 1


@pytest.mark.parametrize("steps", [1, 2, 60, 3_000])
def test_rates_peak_at_the_plans_and_stay_positive_past_the_end(steps):
    rates = [recipe.sync_rate(Plan(rate=0.5), step, steps) for step in range(2 * steps + 5)]
    assert max(rates) == 0.5
    assert min(rates) > 0
    assert rates[-1] < 0.05
