"""Where a round's time goes: what is a usual pace, whether the network is slow, and what to do about it."""

import logging
import math
from collections import deque
from collections.abc import Sequence

from fedp2p.protocol.records import Member, Timing
from fedp2p.protocol.state.transitions import Rules
from fedp2p.strategies import recipe

log = logging.getLogger(__name__)

WATCHED_ROUNDS = 10
NOTABLE_S = 2.0  # over those rounds; with a tiny model even loopback is slower than the learner
PACING_ROUNDS = 4
SLOW_LINK_S = 0.5  # of a round; below this, timing has no say in the model
LINK_SHARE = 0.25  # of the time spent computing, that the network should take at most


def paced(
    timings: tuple[Timing, ...], timing: Timing, accumulation: int, members: Sequence[Member]
) -> tuple[int, tuple[Timing, ...]]:
    """How many steps' rows a round should take, and the timings to pass in next time.

    `timing` is of a round with this accumulation. A round's bytes are the same whatever that is. The quickest
    of a few rounds decides, so a hiccup doesn't.
    """
    timings = (*timings, Timing(timing.compute_s / accumulation, timing.link_s))
    if len(timings) < PACING_ROUNDS:
        return accumulation, timings
    link_s, step_s = min(one.link_s for one in timings), min(one.compute_s for one in timings)
    on_one_machine = all(member.on_loopback for member in members)
    if link_s < SLOW_LINK_S or on_one_machine:
        return 1, ()
    return math.ceil(link_s / max(LINK_SHARE * step_s, 1e-3)), ()


class LinkMonitor:
    def __init__(self, rules: Rules) -> None:
        self._remedy = _remedy(rules)
        self._timings: deque[Timing] = deque(maxlen=WATCHED_ROUNDS)
        self._logged = False

    @property
    def notice(self) -> str:
        link_s = sum(timing.link_s for timing in self._timings)
        compute_s = sum(timing.compute_s for timing in self._timings)
        if link_s <= max(compute_s, NOTABLE_S):
            return ""
        return (
            f"the network takes {link_s / (link_s + compute_s):.0%} of each round; "
            f"a federation whose members all have {self._remedy} needs fewer rounds"
        )

    def note(self, timing: Timing) -> None:
        self._timings.append(timing)
        if not self._logged and (notice := self.notice):
            self._logged = True
            log.warning(notice)


def _remedy(rules: Rules) -> str:
    plan = rules.plan
    if plan.private:
        return f"--epochs {max(1, recipe.private_steps(plan) // 2)}"
    if rules.strategy.trains_locally:
        return f"--local-epochs {3 * plan.local_epochs}"
    return f"--batch-size {3 * (plan.batch_size or recipe.USUAL.rows_per_round)} --bits 8"


def usual_seconds(timings: Sequence[tuple[float, int]]) -> float:
    """The median of (seconds, rows) by rows: a member is not slow for having more rows to do."""
    half, seen = sum(rows for _, rows in timings) / 2, 0
    for seconds, rows in sorted(timings):
        seen += rows
        if seen >= half:
            return seconds
    return 0.0
