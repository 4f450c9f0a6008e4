"""How long and how fast to train, from the plan and the federation's row count.

Schedules use only + - * / and square roots, so every machine gets the same bits.
docs/concepts/learning.md gives the reasons.
"""

import math
from dataclasses import dataclass

from fedp2p.config.plan import Plan

EPOCHS = 3
LARGE_TASK_STEPS = 1_000  # a large task gets fewer epochs, down to one
WARM_UP_SHARE = 0.1
FINAL_RATE_SHARE = 0.02
PRIVATE_STEPS = 60

SYNC_RATES = {"head": 5e-4, "lora": 3e-3, "full": 5e-5}
LOCAL_RATES = {"head": 3e-4, "lora": 1e-3, "full": 3e-5}
UNSOLVED_HEAD_RATE = 3e-3  # a head that trains alone from zero has much further to go
PRIVATE_RATE = 3.6e-2  # of PRIVATE_STEPS; noise adds up as the root of the steps, so more are shorter
MANY_WEIGHTS = 6_000  # a private head with fewer has less far to go, and takes shorter steps


@dataclass(frozen=True)
class Schedule:
    """A task's rounds of sync steps."""

    rows_per_round: int = 64
    many_rows: int = 5_000  # from here on a round is twice as large, which halves the traffic
    epochs: int = EPOCHS
    fewest_steps: int = 100  # a small task gets more epochs, to reach this many steps...
    most_epochs: int = 10  # ...but no more than these
    scores: int = 6  # validation sums after steps, of which the last ends the run


USUAL = Schedule()


def rows_per_round(plan: Plan, total_rows: int, schedule: Schedule = USUAL, founders_rows: int = 0) -> int:
    """A run's steps were counted for its founders' rounds, so those don't halve when a member is away."""
    usual = schedule.rows_per_round * (2 if max(total_rows, founders_rows) >= schedule.many_rows else 1)
    return max(1, min(plan.batch_size or usual, total_rows // 4))


def sync_steps(plan: Plan, total_rows: int, schedule: Schedule = USUAL) -> int:
    """The rows of a run don't depend on --batch-size, so a larger one always gives fewer rounds."""
    usual_round = rows_per_round(Plan(), total_rows, schedule)
    fewest = min(schedule.fewest_steps * usual_round, schedule.most_epochs * total_rows)
    most = max(LARGE_TASK_STEPS * usual_round, total_rows)
    rows = plan.epochs * total_rows if plan.epochs else max(fewest, min(schedule.epochs * total_rows, most))
    return max(1, -(-rows // rows_per_round(plan, total_rows, schedule)))


def sync_rate(plan: Plan, step: int, steps: int) -> float:
    """The shared AdamW's rate for a step counted from 0."""
    return peak_rate(plan, SYNC_RATES) * _rise_and_fall(step, steps)


def local_rounds(plan: Plan) -> int:
    return -(-(plan.epochs or EPOCHS) // plan.local_epochs)


def local_rate(plan: Plan) -> float:
    return peak_rate(plan, LOCAL_RATES)


def local_batch_size(plan: Plan) -> int:
    return plan.batch_size or 16


def private_steps(plan: Plan) -> int:
    """Each step reads every row, so a step is an epoch."""
    return plan.epochs or PRIVATE_STEPS


def private_rate(plan: Plan, steps: int, weights: int) -> float:
    """The same for every step, as their noise evens out best when each counts alike."""
    distance = math.sqrt(min(1, weights / MANY_WEIGHTS))
    return plan.rate or PRIVATE_RATE * math.sqrt(distance * PRIVATE_STEPS / steps)


def peak_rate(plan: Plan, defaults: dict[str, float]) -> float:
    unsolved_head = plan.tune == "head" and plan.start == "zero"
    return plan.rate or (UNSOLVED_HEAD_RATE if unsolved_head else defaults[plan.tune])


def _rise_and_fall(step: int, steps: int) -> float:
    """A share of the peak rate: up in a line, down in a line, then level just above zero."""
    warm_up = max(1.0, WARM_UP_SHARE * steps)
    rising = (step + 1) / warm_up
    falling = (steps - step) / max(1.0, steps - warm_up)
    return min(1.0, rising, max(falling, FINAL_RATE_SHARE))
