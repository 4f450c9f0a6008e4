"""Flower's own strategies with a falling rate, and its client. The race and the tuning share them."""

from collections.abc import Callable

import numpy as np
from flwr.client import NumPyClient
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server.strategy import FedAdam, FedAvg, FedProx

from benchmarks.race.rivals.orders import rate_share
from benchmarks.race.rivals.settings import Setting


class Client(NumPyClient):
    def __init__(self, classifier, trainer) -> None:
        self._classifier = classifier
        self._trainer = trainer

    def get_parameters(self, config):
        return self._classifier.weights()

    def fit(self, parameters, config):
        return self._trainer.train(parameters, config["rate_share"]), self._trainer.rows, {}


class ScheduledFedAdam(FedAdam):
    def __init__(self, rate: float, **options) -> None:
        # With no arrays to start from, the server asks a client for them.
        super().__init__(initial_parameters=ndarrays_to_parameters([]), **options)
        self.initial_parameters, self._rate = None, rate

    def configure_fit(self, server_round, parameters, client_manager):
        self.current_weights = parameters_to_ndarrays(parameters)
        self.eta = self._rate * self.on_fit_config_fn(server_round)["rate_share"]
        return super().configure_fit(server_round, parameters, client_manager)

    def aggregate_fit(self, server_round, results, failures):
        """It would send float64, and so twice the bytes."""
        _, metrics = super().aggregate_fit(server_round, results, failures)
        return ndarrays_to_parameters([one.astype(np.float32) for one in self.current_weights]), metrics


def strategy_of(setting: Setting, clients: int, progress: Callable[[int], float], **options) -> FedAvg:
    """`progress` is the share of the run that is over after so many rounds."""
    options |= {
        "fraction_evaluate": 0,
        "min_fit_clients": clients,
        "min_available_clients": clients,
        "on_fit_config_fn": lambda server_round: {"rate_share": rate_share(progress(server_round - 1))},
    }
    if setting.strategy == "FedAdam":
        return ScheduledFedAdam(setting.rate, **options)
    if setting.strategy == "FedProx":
        return FedProx(proximal_mu=setting.proximal_mu, **options)
    return FedAvg(**options)
