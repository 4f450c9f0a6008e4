"""Flower's server on the last host, and a client on each of the others."""

import flwr

from benchmarks.race.rivals.flower_parts import Client, strategy_of
from benchmarks.race.rivals.orders import Orders, given_orders, keep_model
from benchmarks.race.rivals.settings import Setting


def serve(orders: Orders, setting: Setting) -> None:
    def keep(server_round, weights, config):
        if server_round:
            keep_model(orders, weights, server_round, orders.seconds)

    flwr.server.start_server(
        server_address=orders.addresses[-1],
        config=flwr.server.ServerConfig(num_rounds=orders.rounds),
        strategy=strategy_of(setting, len(orders.shards), orders.progress, evaluate_fn=keep),
    )


def train(orders: Orders, setting: Setting) -> None:
    from benchmarks.race.rivals.classifier import Classifier  # the server is spared torch
    from benchmarks.race.rivals.trainer import Trainer

    classifier = Classifier(orders, setting.gain)
    trainer = Trainer(classifier, classifier.read(orders.shards[orders.host]), setting)
    client = Client(classifier, trainer).to_client()
    flwr.client.start_client(server_address=orders.addresses[-1], client=client)


if __name__ == "__main__":
    given = given_orders()
    (train if given.host < len(given.shards) else serve)(given, Setting(**given.settings))
