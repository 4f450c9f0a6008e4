"""Strategies by name."""

from fedp2p.config.plan import Plan
from fedp2p.errors import BadInput
from fedp2p.strategies.average import Average
from fedp2p.strategies.fedadam import FedAdam
from fedp2p.strategies.fedprox import FedProx
from fedp2p.strategies.scaffold import Scaffold
from fedp2p.strategies.strategy import Strategy
from fedp2p.strategies.sync import Sync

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
