"""Flower's FedAvg: the server if there is no shard, and else a client."""

import argparse

import flwr
from flwr.common import parameters_to_ndarrays

from benchmarks.race.node import keep_model, node_arguments

MAX_MESSAGE_BYTES = 2**30


class Recording(flwr.server.strategy.FedAvg):
    def __init__(self, peers: int, folder: str) -> None:
        super().__init__(fraction_evaluate=0, min_fit_clients=peers, min_available_clients=peers)
        self._folder = folder

    def aggregate_fit(self, server_round, results, failures):
        assert not failures, failures
        parameters, metrics = super().aggregate_fit(server_round, results, failures)
        keep_model(self._folder, parameters_to_ndarrays(parameters))
        return parameters, metrics


class Client(flwr.client.NumPyClient):
    def __init__(self, arguments: argparse.Namespace) -> None:
        from benchmarks.race.trainer import Trainer  # the server is spared torch

        self._arguments = arguments
        self._trainer = Trainer(arguments.model, arguments.tune)

    def get_parameters(self, config):
        return self._trainer.weights()

    def fit(self, parameters, config):
        self._trainer.load(parameters)
        rows = self._trainer.train_epoch(self._arguments.shard, self._arguments.rate)
        return self._trainer.weights(), rows, {}


if __name__ == "__main__":
    orders = node_arguments()
    if orders.shard:
        flwr.client.start_client(
            server_address=orders.leader,
            client=Client(orders).to_client(),
            grpc_max_message_length=MAX_MESSAGE_BYTES,
        )
    else:
        flwr.server.start_server(
            server_address=orders.address,
            config=flwr.server.ServerConfig(num_rounds=orders.rounds),
            strategy=Recording(orders.peers, orders.out),
            grpc_max_message_length=MAX_MESSAGE_BYTES,
        )
