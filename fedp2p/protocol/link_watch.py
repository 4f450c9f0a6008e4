"""Notices when rounds spend longer on the network than on computing."""

import logging
from collections import deque

from fedp2p import recipe
from fedp2p.protocol.records import Timing
from fedp2p.protocol.transitions import Rules

log = logging.getLogger(__name__)

WATCHED_ROUNDS = 10
NOTABLE_S = 2.0  # over those rounds; with a tiny model even loopback is slower than the learner


class LinkWatch:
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
