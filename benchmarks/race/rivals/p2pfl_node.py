"""A p2pfl node with FedAvg. The leader starts the run, once all the others have connected to it."""

import time

import torch
from p2pfl.settings import Settings

from benchmarks.race.rivals.classifier import Classifier
from benchmarks.race.rivals.orders import given_orders, keep_model, rate_share
from benchmarks.race.rivals.settings import Setting
from benchmarks.race.rivals.trainer import Trainer

PATIENCE_S = 3600  # its default timeouts take nodes that share cores for dead


def configure() -> None:
    """Before the rest of p2pfl is imported, which would start Ray."""
    Settings.general.DISABLE_RAY = True
    Settings.ssl.USE_SSL = False
    Settings.general.GRPC_TIMEOUT = Settings.heartbeat.TIMEOUT = PATIENCE_S
    Settings.training.VOTE_TIMEOUT = Settings.training.AGGREGATION_TIMEOUT = PATIENCE_S
    Settings.gossip.EXIT_ON_X_EQUAL_ROUNDS = PATIENCE_S


def main() -> None:
    configure()
    from p2pfl.learning.dataset.p2pfl_dataset import P2PFLDataset
    from p2pfl.learning.frameworks.learner import Learner
    from p2pfl.learning.frameworks.pytorch.lightning_model import LightningModel
    from p2pfl.node import Node

    orders = given_orders()
    address, leader, setting = orders.addresses[orders.host], orders.addresses[-1], Setting(**orders.settings)
    classifier = Classifier(orders, setting.gain)
    trainer = Trainer(classifier, classifier.read(orders.shards[orders.host]), setting)

    class Local(Learner):
        """The same training loop as Flower's, with no test scoring."""

        rounds_done = 0
        averaged_at = None

        def fit(self):
            share = rate_share(orders.progress(self.rounds_done))
            self.set_model(trainer.train(self.get_model().get_parameters(), share))
            self.get_model().set_contribution([self.addr], trainer.rows)
            self.rounds_done, self.averaged_at = self.rounds_done + 1, None
            return self.get_model()

        def set_model(self, model):
            super().set_model(model)
            self.averaged_at = self.averaged_at or orders.seconds

        def evaluate(self):
            """p2pfl calls it before each round and after the last."""
            if address == leader and self.rounds_done:
                keep_model(orders, self.get_model().get_parameters(), self.rounds_done, self.averaged_at)
            return {}

        def get_framework(self):
            return self.get_model().get_framework()

        def interrupt_fit(self):
            raise NotImplementedError("the race ends a node by killing it")

    # p2pfl sends a module whole, so it gets one of only the trained weights.
    shared = torch.nn.ParameterList(torch.from_numpy(array) for array in classifier.weights())
    node = Node(LightningModel(shared), P2PFLDataset({}), address, Local())
    node.start()
    if address == leader:
        while len(node.get_neighbors()) < len(orders.shards) - 1:
            time.sleep(0.1)
        node.set_start_learning(rounds=orders.rounds, epochs=1, trainset_size=len(orders.shards))
    else:
        while not node.connect(leader):
            time.sleep(0.5)
    time.sleep(orders.limit_s)  # until the race ends it


if __name__ == "__main__":
    main()
