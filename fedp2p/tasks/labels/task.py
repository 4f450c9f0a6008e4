"""Each text has one label."""

from fedp2p.model import Doubles, Shape
from fedp2p.tasks.classifier import ridge
from fedp2p.tasks.classifier.head import FeatureBlocks
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.task import ClassifierTask
from fedp2p.tasks.classifier.truth import Truth
from fedp2p.tasks.labels.tally import LabelTally, NoisyLabelTally


class OneLabel(ClassifierTask):
    worker = "fedp2p.tasks.labels.worker:LabelWorker"

    def blank(self, shape: Shape, schema: tuple[str, ...], seed: int) -> Classifier:
        return Classifier.blank(shape, schema, seed)

    def statistics_size(self, width: int, labels: int) -> int:
        return ridge.statistics_size(width, labels)

    def statistics(self, truth: Truth, blocks: FeatureBlocks, width: int, weights: Doubles) -> Doubles:
        answered = ((features, truth.answers(block)) for block, features in blocks)
        return ridge.statistics(answered, width, len(truth.labels), weights)

    def solve(self, model: Classifier, statistics: Doubles, wide: int, estimated: bool = False) -> Classifier:
        return ridge.solve(model, statistics, wide, estimated)

    def classes(self, labels: int) -> int:
        return labels

    def label_sums(self, moments: Doubles, width: int, labels: int) -> tuple[Doubles, Doubles]:
        return moments[1 : 1 + labels], moments[1 + labels :].reshape(labels, width)

    def tally(self, labels: tuple[str, ...]) -> LabelTally:
        return LabelTally(labels)

    def noisy_tally(self, labels: tuple[str, ...]) -> NoisyLabelTally:
        return NoisyLabelTally(labels)
