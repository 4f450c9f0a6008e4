"""Where a round's time goes: what is a usual pace, and whether the network takes longer than computing."""

import logging
from collections import deque
from collections.abc import Sequence

from fedp2p.algorithms import recipe
from fedp2p.protocol.records import Timing
from fedp2p.protocol.state.transitions import Rules

log = logging.getLogger(__name__)

WATCHED_ROUNDS = 10
NOTABLE_S = 2.0  # over those rounds; with a tiny model even loopback is slower than the learner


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
    return f"--batch-size {3 * (plan.batch_size or recipe.ROWS_PER_ROUND)} --bits 8"


def usual_seconds(timings: Sequence[tuple[float, int]]) -> float:
    """The median of (seconds, rows) by rows: a member is not slow for having more rows to do."""
    half, seen = sum(rows for _, rows in timings) / 2, 0
    for seconds, rows in sorted(timings):
        seen += rows
        if seen >= half:
            return seconds
    return 0.0
