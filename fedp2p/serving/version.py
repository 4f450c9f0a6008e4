"""A state folder's model, run on torch in this process."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from threading import Lock
from typing import Any, TypeVar

from fedp2p.answers import Predictions
from fedp2p.config.plan import Plan
from fedp2p.learner.backbone import Backbone
from fedp2p.learner.batching import BATCH_TOKENS, BatchLoader
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.pretrained import RecordedEncoder
from fedp2p.learner.encoder.tokens import Tokens, in_batches
from fedp2p.learner.process.channel import SharedCounters
from fedp2p.learner.settings import LearnerSettings
from fedp2p.model import Floats
from fedp2p.serving.finder import Finder
from fedp2p.serving.machine import Machine
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.served import Servable
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.network import ClassifierNetwork
from fedp2p.tasks.entities.model import Tagger
from fedp2p.tasks.entities.network import TaggerNetwork
from fedp2p.tasks.entities.pieces import cut, tagged
from fedp2p.tasks.entities.tagged import Tagged

N = TypeVar("N", bound=Backbone)


def open_network(machine: Machine, kind: type[N], plan: Plan, encoder: RecordedEncoder) -> N:
    folder = pretrained.locate_same(machine.encoder or plan.model, *encoder)
    return kind(plan, folder, None, machine.torch_device(), encoder.weights)


def open_runner(machine: Machine, servable: Servable[Any]) -> "VersionRunner | TaggerRunner":
    if servable.about.entities:
        return TaggerRunner(open_network(machine, TaggerNetwork, servable.plan, servable.encoder), servable)
    return VersionRunner(open_network(machine, ClassifierNetwork, servable.plan, servable.encoder), servable)


class VersionRunner:
    def __init__(self, backbone: ClassifierNetwork, servable: Servable[Classifier]) -> None:
        self.backbone, self.model, self._about = backbone, servable.model, servable.about
        self._parameters = backbone.parameters(servable.model)
        self._lock = Lock()  # on the general path, a pass swaps weights into a shared module

    def predictor(self) -> Predictor:
        return Predictor(self._about, self.probabilities)

    def probabilities(self, texts: Sequence[str]) -> Floats:
        rows = [self.backbone.reader.tokens(text) for text in texts]
        with self._lock:
            return in_batches(rows, BATCH_TOKENS[self.backbone.device.type], self._run)

    def _run(self, rows: list[Tokens]) -> Floats:
        features = self.backbone.features(self._parameters, rows, afresh=True)
        return self._parameters.scores(features).cpu().numpy()


class TaggerRunner:
    def __init__(
        self, backbone: TaggerNetwork, servable: Servable[Tagger], tick: Callable[[], object] = int
    ) -> None:
        self.backbone, self.model, self._about, self._tick = backbone, servable.model, servable.about, tick
        self._parameters, self._lock = backbone.parameters(servable.model), Lock()

    def predictor(self) -> Finder:
        return Finder(self._about, self.tagged)

    def tagged(self, texts: Sequence[str]) -> list[Tagged]:
        cuts = [cut(self.backbone.reader, text) for text in texts]
        with self._lock:
            return tagged(cuts, BATCH_TOKENS[self.backbone.device.type], self._run)

    def _run(self, pieces: list[Tokens]) -> Floats:
        self._tick()  # a text is read whole, so one may take long
        return self.backbone.chances(self._parameters, pieces, afresh=True)


class ServingWorker:
    """The inside of a peer's `ServingProcess`."""

    def __init__(self, settings: LearnerSettings, shared: SharedCounters) -> None:
        machine, self._shared = Machine(settings.device, settings.threads), shared
        # Two, since a trial of a new plan's version alternates with answers from the served one.
        self._networks: Callable[..., Any] = lru_cache(maxsize=2)(partial(open_network, machine))

    def load(self, servable: Servable[Classifier]) -> None:
        network = self._networks(ClassifierNetwork, servable.plan, servable.encoder)
        self._predictor = VersionRunner(network, servable).predictor()

    def load_tagger(self, servable: Servable[Tagger]) -> None:
        network = self._networks(TaggerNetwork, servable.plan, servable.encoder)
        self._predictor = TaggerRunner(
            network, servable, BatchLoader(self._shared, network.device).tick
        ).predictor()

    def scores(self, texts: list[str]) -> Predictions:
        return self._predictor.scores(texts)
