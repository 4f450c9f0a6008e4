"""Short runs of Flower's strategies, with the server and every client in this one process."""

import time
from functools import partial

from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import SimpleClientManager

from benchmarks.race.rivals.classifier import Classifier
from benchmarks.race.rivals.flower_parts import Client, strategy_of
from benchmarks.race.rivals.orders import Orders, given_orders
from benchmarks.race.rivals.settings import TRIALS, Setting, finished_trials, next_trial, trial_key
from benchmarks.race.rivals.trainer import Trainer
from benchmarks.records import measured


class Trials:
    def __init__(self, orders: Orders) -> None:
        self._steps = orders.settings["steps"]
        self._classifier = Classifier(orders, remembers=True)
        self._start = self._classifier.weights()
        self._shards = [self._classifier.read(shard) for shard in orders.shards]
        self._validation = self._classifier.read(orders.test)

    def accuracy(self, setting: Setting) -> float:
        """Every setting gets the same batches, however it divides them into rounds."""
        classifier, rounds = self._classifier, max(1, self._steps // setting.local_steps)
        classifier.gain = setting.gain
        strategy = strategy_of(setting, len(self._shards), lambda done: done / rounds)
        clients = SimpleClientManager()
        for number, rows in enumerate(self._shards):
            client = Client(classifier, Trainer(classifier, rows, setting)).to_client()
            client.cid = str(number)
            clients.register(client)
        parameters = ndarrays_to_parameters(self._start)
        for number in range(1, rounds + 1):
            calls = strategy.configure_fit(number, parameters, clients)
            parameters, _ = strategy.aggregate_fit(number, [(one, one.fit(call)) for one, call in calls], [])
        classifier.load(parameters_to_ndarrays(parameters))
        return float((classifier.margins(self._validation) > 0).mean())


def main() -> None:
    orders, last_trial_s = given_orders(), 0.0
    course, trials = orders.settings["course"], Trials(orders)
    while orders.seconds + last_trial_s < orders.limit_s and (setting := next_trial(finished_trials(course))):
        began = time.time()
        measured(TRIALS, trial_key(course, setting), partial(trials.accuracy, setting))
        last_trial_s = time.time() - began


if __name__ == "__main__":
    main()
