"""Whom a step waits for, and for how long. The `Pace` is part of the state, so each chair has the last one's.

A member that is slow, or whose term did not come, works apart. Nobody waits for it. Once it has a term, it
is seated in the next step, with the weight of the steps that it missed.
"""

from collections.abc import Collection, Mapping, Sequence

from fedp2p.protocol.readiness import lacking
from fedp2p.protocol.records import MOST_MISSED, Lag, Member, Pace, Seat
from fedp2p.protocol.state.task import Task
from fedp2p.protocol.timing import usual_seconds

SLOW_FACTOR = 2.5  # times the usual, both for a term and for a row of it
SLOW_MARGIN_S = 0.05
SLOW_STEPS = 3  # in a row, after which a member works apart
LIMIT_FACTOR, LIMIT_MARGIN_S = 2.0, 1.0  # for a group's terms, from the usual time of a step
COMMON_NAME = 0.05  # of all rows
STEP_DECAY = 0.8
LONGEST_STEP_S = 3600.0


def lag_of(pace: Pace, member_id: str) -> Lag:
    return pace.lags.get(member_id, Lag())


def is_slow(pace: Pace, member_id: str) -> bool:
    lag = lag_of(pace, member_id)
    return lag.slow_steps >= SLOW_STEPS and not lag.prepared


def is_overdue(pace: Pace, member_id: str) -> bool:
    """Whether it can make up for no more steps."""
    return lag_of(pace, member_id).missed == MOST_MISSED


def working_apart(task: Task, schema: Sequence[str], members: Sequence[Member], pace: Pace) -> set[str]:
    """Never most of the rows, nor the only holder of a common name, nor for long that of a rare one."""
    rows, slow = sum(member.rows for member in members), [one for one in members if is_slow(pace, one.id)]
    if 2 * sum(member.rows for member in slow) > rows:
        return set()
    apart = {member.id for member in slow}
    common = {member.id for member in slow if member.rows > COMMON_NAME * rows * len(member.schema)}
    if common and lacking(task, schema, [member for member in members if member.id not in common]):
        apart -= common
    return apart - needed(task, schema, members, pace, apart)


def needed(
    task: Task, schema: Sequence[str], members: Sequence[Member], pace: Pace, absent: Collection[str]
) -> set[str]:
    """The overdue ones, if the model would forget a name of its schema without them."""
    overdue = {member_id for member_id in absent if is_overdue(pace, member_id)}
    rest = [member for member in members if member.id not in overdue]
    return overdue if overdue and lacking(task, schema, rest) else set()


def time_limit(pace: Pace, accumulation: int, seats: Sequence[Seat]) -> float:
    """Zero is none."""
    if not pace.step_s or accumulation != pace.accumulation or any(is_slow(pace, seat.id) for seat in seats):
        return 0.0
    return LIMIT_FACTOR * pace.step_s + LIMIT_MARGIN_S


def slow_among(seats: Sequence[Seat], seconds: Mapping[str, float]) -> set[str]:
    """A member is not slow for having more rows to do."""
    timed = [(seconds[seat.id], seat) for seat in seats if seat.turn and seat.id in seconds]
    usual = usual_seconds([(took, seat.rows) for took, seat in timed])
    usual_for_a_row = usual_seconds([(took / seat.turn, seat.rows) for took, seat in timed])
    return {
        seat.id
        for took, seat in timed
        if took > SLOW_FACTOR * max(usual, usual_for_a_row * seat.turn) + SLOW_MARGIN_S
    }


def lags_after(
    pace: Pace,
    roster: Sequence[Seat],
    summed: Collection[str],
    slow: Collection[str],
    at_fault: Collection[str],
    prepared: Mapping[str, int],
) -> dict[str, Lag]:
    lags = {}
    for seat in roster:
        lag = lag_of(pace, seat.id)
        if seat.id not in summed:
            lag = Lag(
                slow_steps=SLOW_STEPS if seat.id in at_fault else lag.slow_steps,
                missed=min(lag.missed + 1, MOST_MISSED),
                prepared=prepared.get(seat.id, 0),
            )
        elif seat.id in slow:
            lag = Lag(slow_steps=min(lag.slow_steps + 1, SLOW_STEPS))
        elif seat.turn:  # one that comes back is on probation
            lag = Lag(slow_steps=SLOW_STEPS - 1 if lag.slow_steps >= SLOW_STEPS else 0)
        if lag != Lag():
            lags[seat.id] = lag
    return lags


def step_seconds(pace: Pace, took_s: float, seconds: Mapping[str, float], slow: Collection[str]) -> float:
    """It covers every member that is not slow, even one whose term was ready beforehand."""
    longest = max((took for one, took in seconds.items() if one not in slow), default=0.0)
    return min(LONGEST_STEP_S, max(took_s, longest, STEP_DECAY * pace.step_s))
