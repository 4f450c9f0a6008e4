"""FedProx (Li et al., 2020): local steps are pulled towards the shared model, which limits drift."""

from dataclasses import replace

from fedp2p.strategies.learner import LocalTraining, Turn
from fedp2p.strategies.strategy import Strategy

PULL = 0.01  # the paper's mu


class FedProx(Strategy):
    def local_training(self, turn: Turn) -> LocalTraining:
        return replace(super().local_training(turn), proximal=PULL)
