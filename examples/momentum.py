"""FedAvgM (Hsu, Qi and Brown, 2019): FedAvg with momentum on the mean change.

fedp2p demo --strategy examples/momentum.py
"""

from fedp2p.strategy import Strategy

MOMENTUM = 0.5


class Momentum(Strategy):
    def apply(self, values, mean, shared, step, steps):
        velocity = MOMENTUM * shared.get("velocity", 0) + mean
        return values + velocity, {"velocity": velocity}
