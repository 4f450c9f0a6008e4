"""Real learners in the simulator, and a reader that has nothing but what they send."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

import numpy as np

from fedp2p.config.plan import Plan
from fedp2p.data.dataset import Dataset
from fedp2p.experiment.simulation.clock import run_in_virtual_time
from fedp2p.experiment.simulation.real import RealLearner
from fedp2p.leaks import attacks
from fedp2p.leaks.figures import Figures, figures_of
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.rows import Rows
from fedp2p.learner.settings import LearnerSettings
from fedp2p.learner.worker import worker_for
from fedp2p.model import Doubles, Floats
from fedp2p.privacy.fixed_point import Wide
from fedp2p.protocol.events import Linked, NodeEvent, TermGiven
from fedp2p.protocol.state.state import State
from fedp2p.protocol.sums.kinds import sum_for
from fedp2p.tasks.choice import built_in_task
from fedp2p.tasks.classifier import ridge, scatter
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.classifier.worker import ClassifierWorker
from tests.harness.world import Host, World


@dataclass
class Tapped:
    world: World
    workers: list[ClassifierWorker] = field(default_factory=list)
    terms: dict[object, list] = field(default_factory=lambda: defaultdict(list))  # masked, by announcement
    probes: Floats | None = None  # as they were published
    steps: list[tuple[Classifier, Floats]] = field(default_factory=list)  # a model, and its mean gradient

    @classmethod
    def run(
        cls, plan: Plan, folder: Path, cache: Path | None, shards: list[Dataset], steps: int = 0
    ) -> "Tapped":
        """Until there is a first model, and so many steps."""
        tapped = cls(world := World(plan, plan.seed, len(shards)))
        for shard in shards:
            settings, digest = LearnerSettings(cache), pretrained.digest(folder)
            worker = worker_for(built_in_task(world.plan), folder, digest, settings, SharedCounters())
            world.add_host(RealLearner(worker, worker.prepare(shard.texts, shard.labels), Random(0)))
            world.shape = worker.shape()
            tapped.workers.append(worker)
        world.observers.append(tapped._observe)

        async def until_enough() -> None:
            for host in world.hosts:
                host.start()
            await world.until(lambda: world.hosts[0].round and len(tapped.steps) >= steps, 1e4, 0.01)

        run_in_virtual_time(until_enough())
        return tapped

    @property
    def state(self) -> State:
        return self.world.hosts[0].state

    def totals(self, stage: str) -> list[Doubles]:
        """The masks cancel. Each total ends with a checksum."""
        return [Wide().decode(sum(terms))[:-1] for said, terms in self.terms.items() if said.stage == stage]

    def _observe(self, host: Host, event: NodeEvent) -> None:
        if isinstance(event, TermGiven) and event.announcement.stage in ("solve", "refine"):
            self.terms[event.announcement].append(event.term.copy())
        elif isinstance(event, Linked) and host is self.world.hosts[0]:
            self.probes = event.state.memory.get("probes", self.probes)
            if host.state and host.state.progress.stage == "step" and event.outcome.link == "sum":
                mean = sum_for(host.replica.rules, host.state).mean(event.outcome, event.payload)
                self.steps.append((host.state.model, mean))


def head_attacks(tapped: Tapped, others: Dataset) -> dict[str, Figures]:
    """For one label a text. Half of the `others` are candidates, and the rest the reader's reference."""
    state, worker = tapped.state, tapped.workers[0]
    blank = Classifier.blank(state.shape, labels := state.model.schema)
    own, width = state.shape.width, state.shape.width + state.notes.wide

    def features(rows: Rows) -> tuple[Doubles, np.ndarray]:
        blocks = [block for _, block in worker._features(blank, rows, state.notes.wide)]
        marks, _ = Truth(labels, [(label,) for label in rows.labels], [True] * len(labels)).marks()
        return np.vstack(blocks).astype(np.float64), marks

    (total,), products = tapped.totals("solve"), [one[1:] for one in tapped.totals("refine")]
    _, counts, by_label, squares, triangle = np.split(
        total, np.cumsum([1, len(labels), len(labels) * width, width])
    )
    sums = attacks.HeadSums(
        rows=counts.sum(),
        mean=by_label.reshape(-1, width).sum(axis=0) / counts.sum(),
        counts=counts,
        by_label=by_label.reshape(-1, width),
        gram=ridge.square_of(triangle),
        deviation=scatter.noise_deviation(squares[:own], total[0])
        * np.sqrt(1 + 1 / (len(tapped.workers) - 1)),
        probes=np.reshape(tapped.probes if products else [], (-1, width)).astype(np.float64),
        products=np.concatenate([*products, []]).reshape(-1, width),
    )
    worker.prepare_test(others.texts)
    parts = [features(one.training) for one in tapped.workers] + [features(Rows(worker.test, others.labels))]
    rows, marks = (np.vstack(part) for part in zip(*parts, strict=True))
    inside, asked = len(rows) - len(others.texts), len(rows) - len(others.texts) // 2
    on_gram = attacks.on_the_gram_matrix(sums, rows[asked:], rows[:asked])
    scores = dict(zip(("Gram matrix", "refinements", "both"), on_gram, strict=False))
    scores["label sums"] = attacks.on_label_sums(
        sums, rows[asked:], marks[asked:], rows[:asked], marks[:asked]
    )
    return {name: figures_of(one[:inside], one[inside:]) for name, one in scores.items()}
