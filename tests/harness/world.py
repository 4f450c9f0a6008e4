"""A simulation of peers with toy learners."""

from collections.abc import Sequence

from fedp2p.config.plan import Plan
from fedp2p.experiment.simulation.world import Host, Simulation
from fedp2p.model import Shape
from tests.harness.toy import WIDTH, ToyLearner


class World(Simulation):
    def __init__(self, plan: Plan, seed: int = 0, min_peers: int = 2, body: int = 1) -> None:
        super().__init__(plan, seed, min_peers)
        self.shape = Shape(body, WIDTH)

    def add(
        self, labels: Sequence[str] = "ab", rows: int = 40, call_s: float = 0.3, validation_rows: int = 0
    ) -> Host:
        """With no labels, a peer that has no data."""
        number = len(self.hosts) + 1
        if not labels:
            return self.add_host(None)
        body, tagged = self.shape.body, self.plan.multi_label
        return self.add_host(ToyLearner(labels, rows, number, call_s, body, validation_rows, tagged))

    def separate(self, side: Sequence[Host]) -> None:
        for one in side:
            for other in self.hosts:
                if other not in side:
                    self.network.cuts |= {(one.address, other.address), (other.address, one.address)}
