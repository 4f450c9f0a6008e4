"""Each text has any number of tags."""

from msgspec import structs

from fedp2p.config.plan import Plan
from fedp2p.model import Doubles, Shape
from fedp2p.strategies.recipe import Schedule
from fedp2p.tasks.classifier.head import FeatureBlocks
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.task import ClassifierTask
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.tags import head
from fedp2p.tasks.tags.noisy_tally import NoisyTagTally
from fedp2p.tasks.tags.tally import TagTally

ADAPTER_RATE = 6e-3  # of steps on one gradient each


class SeveralTags(ClassifierTask):
    worker = "fedp2p.tasks.tags.worker:TagWorker"
    schedule = Schedule(fewest_steps=250)  # each tag is a task of its own, with few rows

    def strategy_plan(self) -> Plan:
        plan = self.plan
        applies = plan.rate is None and plan.tune == "lora" and plan.base_strategy in ("sync", "average")
        return structs.replace(plan, rate=ADAPTER_RATE) if applies else plan

    def blank(self, shape: Shape, schema: tuple[str, ...], seed: int) -> Classifier:
        return Classifier.blank(shape, schema, seed, multi_label=True)

    def relearns_head(self, steps: int, width: int) -> bool:
        """A tag has too few rows in a step for its weights to be learnt in time."""
        return False

    def softens_head(self, model: Classifier) -> bool:
        return True

    def statistics_size(self, width: int, labels: int) -> int:
        return head.statistics_size(width, labels)

    def statistics(self, truth: Truth, blocks: FeatureBlocks, width: int, weights: Doubles) -> Doubles:
        marked = ((features, *truth.marks(block)) for block, features in blocks)
        return head.statistics(marked, width, len(truth.labels), weights)

    def solve(self, model: Classifier, statistics: Doubles, wide: int, estimated: bool = False) -> Classifier:
        return head.solve(model, statistics, estimated)

    def classes(self, labels: int) -> int:
        return 1

    def label_sums(self, moments: Doubles, width: int, labels: int) -> tuple[Doubles, Doubles]:
        by_tag = moments[-labels * (width + 2) :].reshape(labels, -1)
        return by_tag[:, width], by_tag[:, :width]

    def tally(self, labels: tuple[str, ...]) -> TagTally:
        return TagTally(labels)

    def noisy_tally(self, labels: tuple[str, ...]) -> NoisyTagTally:
        return NoisyTagTally(labels)
