"""Strategies by name."""

from fedp2p.algorithms.strategies.average import Average
from fedp2p.algorithms.strategies.fedadam import FedAdam
from fedp2p.algorithms.strategies.fedprox import FedProx
from fedp2p.algorithms.strategies.scaffold import Scaffold
from fedp2p.algorithms.strategies.strategy import Strategy
from fedp2p.algorithms.strategies.sync import Sync
from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput

BUILT_IN: dict[str, type[Strategy]] = {
    "sync": Sync,
    "average": Average,
    "fedavg": Strategy,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "scaffold": Scaffold,
}


def built_in_strategy(plan: Plan) -> Strategy:
    if plan.strategy_name not in BUILT_IN:
        raise BadInput(f"there is no strategy {plan.strategy_name!r}: choose from {', '.join(BUILT_IN)}")
    return BUILT_IN[plan.strategy_name](plan)
