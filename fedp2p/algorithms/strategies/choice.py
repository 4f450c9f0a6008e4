"""Strategies by name."""

from fedp2p.algorithms.strategies.fedadam import FedAdam
from fedp2p.algorithms.strategies.fedprox import FedProx
from fedp2p.algorithms.strategies.scaffold import Scaffold
from fedp2p.algorithms.strategies.strategy import Strategy
from fedp2p.algorithms.strategies.sync import Sync
from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput

# `average` steps like `sync`, but on a peer's own gradient: only the weights are then gossiped.
BY_MODE: dict[str, dict[str, type[Strategy]]] = {
    "aggregate": {
        "sync": Sync,
        "fedavg": Strategy,
        "fedprox": FedProx,
        "fedadam": FedAdam,
        "scaffold": Scaffold,
    },
    "gossip": {"sync": Sync, "fedavg": Strategy, "average": Sync},
}


def built_in_strategy(plan: Plan) -> Strategy:
    known = BY_MODE[plan.mode]
    if plan.strategy_name not in known:
        raise BadInput(
            f"--mode {plan.mode} has no strategy {plan.strategy_name!r}: choose from {', '.join(known)}"
        )
    return known[plan.strategy_name](plan)
