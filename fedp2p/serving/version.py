"""A state folder's model, run on torch in this process."""

from collections.abc import Sequence
from functools import lru_cache, partial
from threading import Lock

from fedp2p.answers import Predictions
from fedp2p.config.plan import Plan
from fedp2p.learner.batching import BATCH_TOKENS
from fedp2p.learner.encoder import pretrained
from fedp2p.learner.encoder.pretrained import RecordedEncoder
from fedp2p.learner.encoder.tokens import Tokens, in_batches
from fedp2p.learner.settings import LearnerSettings
from fedp2p.model import Floats
from fedp2p.serving.machine import Machine
from fedp2p.serving.predictor import Predictor
from fedp2p.serving.served import Servable
from fedp2p.tasks.classifier.network import ClassifierNetwork


def open_network(machine: Machine, plan: Plan, encoder: RecordedEncoder) -> ClassifierNetwork:
    folder = pretrained.locate_same(machine.encoder or plan.model, *encoder)
    return ClassifierNetwork(plan, folder, None, machine.torch_device(), encoder.weights)


class VersionRunner:
    def __init__(self, backbone: ClassifierNetwork, servable: Servable) -> None:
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


class ServingWorker:
    """The inside of a peer's `ServingProcess`."""

    def __init__(self, settings: LearnerSettings) -> None:
        machine = Machine(settings.device, settings.threads)
        # Two, since a trial of a new plan's version alternates with answers from the served one.
        self._networks = lru_cache(maxsize=2)(partial(open_network, machine))

    def load(self, servable: Servable) -> None:
        network = self._networks(servable.plan, servable.encoder)
        self._predictor = VersionRunner(network, servable).predictor()

    def scores(self, texts: list[str]) -> Predictions:
        return self._predictor.scores(texts)
