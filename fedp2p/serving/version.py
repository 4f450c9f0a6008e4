"""A state folder's model, run on torch in this process."""

from collections.abc import Sequence
from threading import Lock

import numpy as np

from fedp2p.learner.batching import BATCH_TOKENS
from fedp2p.learner.encoder.tokens import batches_by_length
from fedp2p.model import Floats
from fedp2p.tasks.classifier.model import Classifier
from fedp2p.tasks.classifier.network import ClassifierNetwork


class VersionRunner:
    def __init__(self, backbone: ClassifierNetwork, model: Classifier) -> None:
        self.backbone, self.model = backbone, model
        self._parameters = backbone.parameters(model)
        self._lock = Lock()  # on the general path, a pass swaps weights into a shared module

    def probabilities(self, texts: Sequence[str]) -> Floats:
        backbone, parameters = self.backbone, self._parameters
        rows = [backbone.reader.tokens(text) for text in texts]
        outputs = np.empty((len(rows), len(self.model.labels) + 1), np.float32)
        batches = batches_by_length([len(row) for row in rows], BATCH_TOKENS[backbone.device.type])
        with self._lock:
            for positions in batches:
                features = backbone.features(parameters, [rows[at] for at in positions], afresh=True)
                outputs[positions] = backbone.outputs(parameters, features).cpu().numpy()
        return self.model.calibration.scores(outputs)
