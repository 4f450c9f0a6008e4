"""A p2pfl node with FedAvg. The leader starts the run, once all the others have connected to it."""

import time

from p2pfl.settings import Settings

from benchmarks.race.node import keep_model, node_arguments
from benchmarks.race.trainer import Trainer

PATIENCE_S = 3600  # its default timeouts suit models a hundred times smaller


def configure() -> None:
    """Before the rest of p2pfl is imported, which would start Ray."""
    Settings.general.DISABLE_RAY = True
    Settings.ssl.USE_SSL = False
    Settings.general.GRPC_TIMEOUT = Settings.failure_detector.TIMEOUT = PATIENCE_S
    Settings.training.VOTE_TIMEOUT = Settings.training.AGGREGATION_TIMEOUT = PATIENCE_S
    Settings.gossip.EXIT_ON_X_EQUAL_ROUNDS = PATIENCE_S


def main() -> None:
    configure()
    from p2pfl.learning.dataset.p2pfl_dataset import P2PFLDataset
    from p2pfl.learning.frameworks.learner import Learner
    from p2pfl.learning.frameworks.pytorch.lightning_model import LightningModel
    from p2pfl.node import Node

    orders = node_arguments()
    leads, trainer = orders.address == orders.leader, Trainer(orders.model, orders.tune)

    class Local(Learner):
        """The same training loop as Flower's, with no test scoring."""

        trained = False
        averaged_at = None

        def fit(self):
            trainer.load(self.get_model().get_parameters())
            rows = trainer.train_epoch(orders.shard, orders.rate)
            self.set_model(trainer.weights())
            self.get_model().set_contribution([self.addr], rows)
            self.trained, self.averaged_at = True, None
            return self.get_model()

        def set_model(self, model):
            super().set_model(model)
            self.averaged_at = self.averaged_at or time.time()

        def evaluate(self):
            """p2pfl calls it before each round and after the last."""
            if leads and self.trained:
                keep_model(orders.out, self.get_model().get_parameters(), self.averaged_at)
            return {}

        def get_framework(self):
            return self.get_model().get_framework()

        def interrupt_fit(self):
            raise NotImplementedError("the race ends a node by killing it")

    node = Node(LightningModel(trainer.network), P2PFLDataset({}), orders.address, Local())
    node.start()
    if leads:
        while len(node.get_neighbors()) < orders.peers - 1:
            time.sleep(0.1)
        node.set_start_learning(rounds=orders.rounds, epochs=1, trainset_size=orders.peers)
    else:
        while not node.connect(orders.leader):
            time.sleep(0.5)
    time.sleep(PATIENCE_S * orders.rounds)  # until the race ends it


if __name__ == "__main__":
    main()
