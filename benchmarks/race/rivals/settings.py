"""How LoRA is federated, and the search for the best way."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from benchmarks.records import recorded

TRIALS = "race-tuning"


@dataclass(frozen=True)
class Setting:
    strategy: str
    rate: float  # of AdamW at each client, or for FedAdam of Adam at the server
    local_steps: int  # in a round
    gain: int = 3  # on the logits, since a new head must move further than the adapters
    proximal_mu: float = 0.0

    def __str__(self) -> str:
        mu = f", mu {self.proximal_mu:g}" if self.proximal_mu else ""
        return f"{self.strategy}, rate {self.rate:g}, {self.local_steps} local steps, gain {self.gain}{mu}"


BEST_SO_FAR = Setting("FedAdam", 3e-3, 2, gain=10)  # of 15 trials with the default encoder
STARTS = [
    Setting("FedAdam", 1e-2, 1),
    Setting("FedAvg", 3e-3, 4),
    Setting("FedProx", 3e-3, 4, proximal_mu=0.01),
    Setting("FedAdam", 1e-2, 4),
    Setting("FedAvg", 1e-2, 4),
    Setting("FedProx", 1e-2, 4, proximal_mu=0.01),
]
LADDERS = {
    "rate": [1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1],
    "gain": [1, 3, 10, 30],
    "local_steps": [1, 2, 4, 8, 20, 40],
    "proximal_mu": [0.001, 0.01, 0.1, 1.0],
}


def next_trial(accuracies: dict[Setting, float]) -> Setting | None:
    """Every start, then the neighbours of the best so far. None once the best has beaten them all."""
    neighbours = _neighbours(best(accuracies)) if accuracies else ()
    return next((setting for setting in (*STARTS, *neighbours) if setting not in accuracies), None)


def best(accuracies: dict[Setting, float]) -> Setting:
    return max(accuracies, key=accuracies.__getitem__)


def trial_key(course: str, setting: Setting) -> str:
    return f"{course} {json.dumps(asdict(setting))}"


def finished_trials(course: str) -> dict[Setting, float]:
    """The validation accuracy of each."""
    return {
        Setting(**json.loads(key.removeprefix(course))): accuracy
        for key, accuracy in recorded(TRIALS).items()
        if key.startswith(f"{course} {{")
    }


def _neighbours(setting: Setting) -> Iterator[Setting]:
    for name, ladder in LADDERS.items():
        if (value := getattr(setting, name)) in ladder:
            for rung in (ladder.index(value) - 1, ladder.index(value) + 1):
                if 0 <= rung < len(ladder):
                    yield replace(setting, **{name: ladder[rung]})
