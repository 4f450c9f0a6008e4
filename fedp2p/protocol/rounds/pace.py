"""Who is slow, and what is done about it. The `Pace` is part of the state, so every aggregator has it.

A member is slow once its terms have taken too long in three steps running. Its rows keep their weight.
In a step of groups it then works apart: nobody waits for it, and once it has a term it is seated in the next
step, with the weight of the steps that it missed. Any other step needs every term, so there it is waited
for and given fewer rows.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec import structs

from fedp2p.protocol.readiness import lacking
from fedp2p.protocol.records import (
    LEAST_EFFORT,
    MOST_MISSED,
    Announcement,
    Fault,
    Lag,
    Member,
    Pace,
    Seat,
    Timing,
)
from fedp2p.protocol.state.state import Progress, State
from fedp2p.protocol.state.task import Task
from fedp2p.protocol.timing import paced, usual_seconds

SLOW_STEPS = 3
APART_FACTOR, APART_MARGIN_S = 2.5, 0.05  # from the usual time, both of a term and of a row of it
FEWER_ROWS_FACTOR, FEWER_ROWS_DELAY_S = 3.0, 2.0
LIMIT_FACTOR, LIMIT_MARGIN_S = 2.0, 1.0  # for a group's terms, from the usual time of a step
COMMON_NAME = 0.05  # of all rows
STEP_DECAY = 0.8
LONGEST_STEP_S = 3600.0


@dataclass(frozen=True)
class StepReport:
    announcement: Announcement
    seconds: Mapping[str, float]  # that each term in its sum took
    faults: Sequence[Fault]
    prepared: Mapping[str, int]  # the rows of each term that a member which works apart has ready
    took_s: float


def tolerated_s(in_groups: bool, usual_s: float, usual_for_its_rows_s: float) -> float:
    """Fewer rows make a term noisier, so it takes a longer delay to get them than to work apart."""
    if in_groups:
        return APART_FACTOR * max(usual_s, usual_for_its_rows_s) + APART_MARGIN_S
    return max(FEWER_ROWS_FACTOR * usual_s, usual_s + FEWER_ROWS_DELAY_S)


def after(step: StepReport, progress: Progress, members: Sequence[Member]) -> tuple[int, Pace]:
    """The accumulation and the pace that a step leaves for the next."""
    before, seconds, roster = progress.pace, step.seconds, step.announcement.roster
    timed = [(seconds[seat.id], seat) for seat in roster if seat.turn and seat.id in seconds]
    usual_s = usual_seconds([(took, seat.turn) for took, seat in timed])
    row_s = usual_seconds([(took / seat.turn, seat.turn) for took, seat in timed])
    in_groups, blamed = step.announcement.in_groups, at_fault(step.faults)
    slow = {seat.id for took, seat in timed if took > tolerated_s(in_groups, usual_s, row_s * seat.turn)}

    lags = {member.id: before.lag_of(member.id) for member in members}
    for took, seat in timed:
        lags[seat.id] = _after_a_term(lags[seat.id], in_groups, seat.id in slow, quick=took <= usual_s)
    for absent in lags.keys() - seconds.keys() if in_groups else ():
        lags[absent] = _after_none(lags[absent], absent in blamed, step.prepared.get(absent, 0))

    # A prepared term can be late only by its link, and then the limit has to grow.
    limit_was_short = any(seat.prepared and seat.id in blamed for seat in roster)
    took_s = step.took_s if limit_was_short or not step.faults else before.step_s
    # The usual step covers every member that is not slow, even one whose term was ready beforehand.
    longest_s = max((took for one, took in seconds.items() if one not in slow), default=0.0)
    pace = structs.replace(
        before,
        step_s=min(LONGEST_STEP_S, max(took_s, longest_s, STEP_DECAY * before.step_s)),
        accumulation=progress.accumulation,
        lags={member_id: lag for member_id, lag in lags.items() if lag != Lag()},
    )
    if step.faults:
        return progress.accumulation, pace
    # All that the slowest learner does not explain is put down to the network.
    compute_s = max((seconds[seat.id] for seat in roster if not seat.prepared), default=0.0)
    timing = Timing(compute_s, max(0.0, step.took_s - compute_s))
    accumulation, timings = paced(before.timings, timing, progress.accumulation, members)
    return accumulation, structs.replace(pace, timing=timing, timings=timings)


def at_fault(faults: Sequence[Fault]) -> set[str]:
    return {fault.id for fault in faults if fault.kind != "garbled"}


def working_apart(task: Task, state: State, members: Sequence[Member]) -> set[str]:
    """Never most of the rows, nor the only holder of a common name, nor for long that of a rare one."""
    rows = sum(member.rows for member in members)
    slow = [member for member in members if _holds_up(state.progress.pace, member.id)]
    if 2 * sum(member.rows for member in slow) > rows:
        return set()
    apart = {member.id for member in slow}
    common = {member.id for member in slow if member.rows > COMMON_NAME * rows * len(member.schema)}
    if common and lacking(task, state.model.schema, [one for one in members if one.id not in common]):
        apart -= common
    return apart - needed(task, state, members, apart)


def needed(task: Task, state: State, members: Sequence[Member], absent: Collection[str]) -> set[str]:
    """The overdue ones, if the model would forget a name of its schema without them."""
    overdue = {member_id for member_id in absent if _is_overdue(state.progress.pace, member_id)}
    rest = [member for member in members if member.id not in overdue]
    return overdue if overdue and lacking(task, state.model.schema, rest) else set()


def skips_a_score(progress: Progress, members: Sequence[Member]) -> bool:
    """One in mid-run is not worth the wait for an overdue member."""
    is_optional = progress.stage == "score" and progress.step < progress.steps
    return is_optional and any(_is_overdue(progress.pace, member.id) for member in members)


def time_limit_s(progress: Progress, seats: Sequence[Seat]) -> float:
    """For a group's terms. Zero is none."""
    pace = progress.pace
    is_known = pace.step_s and progress.accumulation == pace.accumulation
    if not is_known or any(_holds_up(pace, seat.id) for seat in seats):
        return 0.0
    return LIMIT_FACTOR * pace.step_s + LIMIT_MARGIN_S


def unfit_to_lead(pace: Pace, live: Sequence[Member]) -> dict[str, int]:
    """The higher, the less fit to carry others' sums."""
    slow = {one: 1 for one, lag in pace.lags.items() if lag.slow_steps >= SLOW_STEPS}
    return slow | {member.id: 2 for member in live if member.relayed}


def _after_a_term(lag: Lag, in_groups: bool, slow: bool, quick: bool) -> Lag:
    if not slow:
        on_probation = in_groups and lag.slow_steps >= SLOW_STEPS
        return Lag(SLOW_STEPS - 1 if on_probation else 0, effort=min(1.0, lag.effort * (2 if quick else 1)))
    slow_steps = min(lag.slow_steps + 1, SLOW_STEPS)
    gets_fewer_rows = slow_steps == SLOW_STEPS and not in_groups
    return Lag(slow_steps, effort=max(LEAST_EFFORT, lag.effort / (2 if gets_fewer_rows else 1)))


def _after_none(lag: Lag, is_at_fault: bool, prepared: int) -> Lag:
    return Lag(SLOW_STEPS if is_at_fault else lag.slow_steps, min(lag.missed + 1, MOST_MISSED), prepared)


def _holds_up(pace: Pace, member_id: str) -> bool:
    lag = pace.lag_of(member_id)
    return lag.slow_steps >= SLOW_STEPS and not lag.prepared


def _is_overdue(pace: Pace, member_id: str) -> bool:
    """Whether it can make up for no more steps."""
    return pace.lag_of(member_id).missed == MOST_MISSED
